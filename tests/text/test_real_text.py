"""A translator on the text that people write: spans, glossaries, long lines, and their training."""

import itertools
import json
import re
import types
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import FIXTURES, MODEL, PHRASES, log_softmax, small_model, write_parallel

import keras_transformer as kt
from keras_transformer.generation import graphs
from keras_transformer.generation.planning import plan_translation
from keras_transformer.training.budget import RunState
from keras_transformer.training.validation import Validator
from keras_transformer.training.validation_pairs import ValidationSet
from keras_transformer.translator.evaluation import bleu_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::keras_transformer.FailedCheckWarning")

PAIRS = kt.demo_pairs(600)
TEXTS = [
    "Tom will read %d books to %s in <b>the <i>park</i></b>.",
    "  Anna will sing at https://example.org/a or {name} 👍 ",
    "WE WILL WORK IN PARIS",
    "Read " + " and ".join(f"{{n{i}}}" for i in range(14)),
    "May 4, 2026",
    "7",
]
SPAN = r"%\w|</?\w>|https[!-~]+|{\w+}|👍|巴里"


@pytest.fixture(scope="module")
def untrained():
    """It has the reserved tokens, and no idea what they are for."""
    tokenizer = kt.Tokenizer.train(itertools.chain(*PAIRS), 700, reserved_tokens=True)
    model = small_model(tokenizer.vocab_size, max_seq_len=128, rotary=True, output_bias=True)
    return kt.Translator(model, tokenizer)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {"beam_size": 3, "n_best": 3},
        {"sample": True, "seed": 1, "n_best": 2},
        {"beam_size": 2, "shortlist": range(300, 400), "max_length": 7},
        {"beam_size": 1, "jit_compile": True},
    ],
)
@pytest.mark.parametrize("eagerness", [-20, 20])
@pytest.mark.slow
def test_the_search_writes_each_required_token_once_and_no_other(untrained, options, eagerness):
    tokenizer, bias = untrained.tokenizer, untrained.model.output_projection.bias
    reserved, before = tokenizer.reserved_ids, bias.numpy()
    wanted = [[reserved[i] for i in row] for row in ([0, 1, 12, 13, 18, 19, 20], [0], [])]
    source = np.int32([[400, *row, 3] + [0] * (7 - len(row)) for row in wanted])
    search = plan_translation(untrained.model, tokenizer, kt.DecodingOptions(**options))
    bias.assign(np.isin(range(len(before)), reserved) * eagerness)
    inputs = {"source": source}
    if options.get("sample"):
        inputs |= {"seed": tf.constant(1), "rows": tf.range(3)}
    found = graphs.run(untrained.model, search, inputs).ids.numpy()
    bias.assign(before)
    for hypotheses, required in zip(found, wanted, strict=True):
        for ids in hypotheses:
            written = [token for token in ids if token in reserved]
            assert sorted(written) == required
            for family in (reserved[12:18], reserved[18:]):
                assert [x for x in written if x in family] == [x for x in required if x in family]


def test_a_wide_beam_finds_the_best_result_that_has_the_token():
    tokenizer = kt.Tokenizer.train(["a"], 400, reserved_tokens=True)
    model, token = small_model(tokenizer.vocab_size, output_bias=True), tokenizer.reserved_ids[0]
    model.output_projection.bias.assign(-9.0 * (np.arange(tokenizer.vocab_size) == 3))
    options = kt.DecodingOptions(beam_size=30, max_length=3, shortlist=[50, 60])
    source = np.int32([[50, token, 3]])
    ids, scores = graphs.run(model, plan_translation(model, tokenizer, options), {"source": source})
    outputs = np.array(
        [x for x in itertools.product([50, 60, token], repeat=3) if x.count(token) == 1]
    )
    logits = model((source.repeat(len(outputs), 0), np.insert(outputs[:, :-1], 0, 2, 1))).numpy()
    listed = np.isin(range(tokenizer.vocab_size), [3, 50, 60, *tokenizer.reserved_ids])
    log_p = log_softmax(np.where(listed, logits, -np.inf))
    totals = np.take_along_axis(log_p, outputs[..., None], -1).mean((1, 2))
    assert ids.numpy()[0, 0].tolist() == outputs[totals.argmax()].tolist()
    assert float(scores[0, 0]) == pytest.approx(totals.max(), abs=1e-4)


@pytest.mark.parametrize("kind", ["with tokens", "of the first release"])
@pytest.mark.slow
def test_the_live_model_and_the_saved_model_keep_every_span(kind, untrained, translator, tmp_path):
    live = untrained if kind == "with tokens" else translator
    options = {"glossary": {"Paris": "巴里"}, "beam_size": 2, "max_length": 20}
    found = live.translate(TEXTS, **options)
    for text, translation in zip(TEXTS, found, strict=True):
        expected = re.findall(SPAN, text.replace("PARIS", "巴里"))
        assert sorted(re.findall(SPAN, translation)) == sorted(expected)
    assert re.findall("</?[bi]>", found[0]) == ["<b>", "<i>", "</i>", "</b>"] and found[-1] == "7"
    live.export(tmp_path, **options)
    served = tf.saved_model.load(str(tmp_path))
    assert [text.decode() for text in served(TEXTS)["translation"].numpy()] == found
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 1 is not UTF-8"):
        served([b"fine", b"caf\xe9"])


@pytest.mark.slow
def test_a_new_name_comes_out_once_live_exported_and_after_a_prefix(untrained, tmp_path):
    rules = kt.Preparation(words=("Tom",), from_corpus=True, reserved_tokens=True, names=True)
    live = kt.Translator(untrained.model, untrained.tokenizer, preparation=rules)
    texts, options = ["Tom will visit Thabo Mbeki today.", "Tom will sing."], {"max_length": 20}
    found = live.translate(texts, 1, **options)
    assert [text.count("Thabo Mbeki") for text in found] == [1, 0]
    live.export(tmp_path, beam_size=1, **options)
    served = tf.saved_model.load(str(tmp_path))
    assert [text.decode() for text in served(texts)["translation"].numpy()] == found
    continued = live.translate(texts[:1] * 2, 1, prefixes=["Thabo Mbeki", ""], **options)
    assert [text.count("Thabo Mbeki") for text in continued] == [1, 1]


def test_a_stored_model_gets_the_rules(translator):
    plain = "They will play football at home on Saturday."
    rough = [plain.upper(), plain.title(), plain.replace("ball ", "\xadball\xa0 "), f"  {plain} "]
    [expected] = translator.translate([plain])
    assert translator.translate(rough) == [expected] * 3 + [f"  {expected} "]
    assert translator.translate(rough[:1], prepare=False) != [expected]


@pytest.mark.parametrize("language", [None, "en"])
def test_splitting_cuts_no_span_and_knows_no_language_token(language, monkeypatch):
    translator = kt.Translator.load(FIXTURES / "v1" / "run")  # it reads no tokens for spans
    seen, encode = [], translator.tokenizer.encode
    monkeypatch.setattr(translator.tokenizer, "encode", lambda t, **o: seen.extend(t) or encode(t))
    texts = [">>Komm her<< sagte er. Dann ging er.", " Run `A. Then B` now. Stop. "]
    found = translator.translate(texts, 1, language=language)
    assert seen[:4] == ["Komm her sagte er.", "Dann ging er.", "Run now.", "Stop."]
    assert "`A. Then B`" in found[1] and found[1][0] == found[1][-1] == " "
    seen.clear()
    texts = ["Open a <i>window.</i>", "<b>Run.</b> Stop."]
    found = translator.translate(texts, 1, language=language)
    assert seen[:3] == ["Open a window.", "Run.", "Stop."] and not any(" </" in x for x in found)


@pytest.mark.parametrize("long", ["in " * 300, "xxxx-" * 180, "in Paris, " * 90 + "<b>at %s</b>"])
def test_too_long_lines(long, translator, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(kt.Translator, "load", lambda _: translator)
    monkeypatch.setattr("keras_transformer.cli.streams._LINES_IN_A_CHUNK", 3)
    (tmp_path / "in").write_text("\n".join(["May 1", long, "May 2", "May 3", long]))
    command = ["translate", MODEL, "--input", tmp_path / "in", "--beam-size=1"]
    status, output, error = cli(*command)
    assert (status, output.count("\n")) == (1, 1)
    assert "line 2:" in error and "line 5." in error and "--too-long" in error
    for how in ("copy", "split"):
        status, output, error = cli(*command, "--too-long", how)
        lines = output.splitlines()
        assert status == 0 and len(lines) == 5 and "line 2." in error and "line 5." in error
        assert (lines[1] == long) == (how == "copy") and lines[1].strip()
        assert re.findall(SPAN, lines[1]).count("%s") == long.count("%s")


def test_the_flags(translator, cli, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(kt.Translator, "load", lambda _: translator)
    (tmp_path / "in").write_text("Tom will sing SKU-7 in Paris.\n")
    (tmp_path / "terms.tsv").write_text("Paris\t巴里\n", "utf-8")
    command = ["translate", MODEL, "--input", tmp_path / "in"]
    _, output, _ = cli(*command, "--glossary", tmp_path / "terms.tsv", "--protect", r"SKU-\d")
    assert output.count("巴里") == output.count("SKU-7") == 1
    assert "RE2" in refused(*command, "--protect", "(?=x)")
    assert "off" in refused(*command, "--no-prepare", "--glossary", tmp_path / "terms.tsv")

    command = ["evaluate", MODEL, *write_parallel(tmp_path, PAIRS[:12]), "--robustness", "--json"]
    on, off = (json.loads(cli(*command, *more)[1])["robustness"] for more in ([], ["--no-prepare"]))
    assert all(value == 100 for name, value in on.items() if "Kept" in name or "soft" in name)
    assert (
        off["Kept exactly once: URLs"] == 0 and off["chrF against the plain text's: capitals"] < 80
    )


@pytest.mark.parametrize("text", ["สุนัขวิ่งบนชายหาด", "ໝາແລ່ນ", "ឆ្កែរត់", "ခွေးပြေးသည်"])
def test_bleu_counts_characters_where_words_have_no_spaces(text):
    assert bleu_tokenizer([text]) == "char" and bleu_tokenizer(["개가 달린다"]) == "13a"


def test_with_short_targets_the_right_model_beats_a_babbling_one(translator, tmp_path, monkeypatch):
    pairs = [(phrase, f"word{i} it") for i, phrase in enumerate(PHRASES[:5])]
    validator, state = (
        Validator(translator, [ValidationSet("", pairs)], tmp_path, "bleu"),
        RunState(),
    )
    for state.step, ending in enumerate([" it it it it", "", " it it it"]):
        texts = [target + ending for _, target in pairs]
        monkeypatch.setattr(translator, "translate", lambda *_, texts=texts, **__: texts)
        validator.validate(translator.model.get_weights(), state, "Step")
    kept = json.loads((tmp_path / "translator.json").read_text())["metadata"]
    assert kept["step"] == 1 and kept["validation"]["bleu"] == pytest.approx(100)


def test_robustness_gives_no_credit_to_a_translator_that_loses_every_span():
    forgetful = types.SimpleNamespace(
        translate=lambda texts, **_: ["Hund"] * len(texts),
        preparation=types.SimpleNamespace(enabled=True),
    )
    results = kt.robustness(forgetful, ["A dog runs.", "Dogs, too", "Run"] * 9, ["Hund"] * 27)
    kept = {name: share for name, share in results.items() if name.startswith("Kept")}
    assert len(kept) == 8
    assert kept == dict.fromkeys(kept, 0)


@pytest.mark.parametrize("source", ["The red hen", "Le café"])
def test_robustness_tries_decomposed_accents_even_on_text_that_has_no_accents(source):
    def share(read):
        echo = types.SimpleNamespace(
            translate=lambda texts, **_: [read(text) for text in texts],
            preparation=types.SimpleNamespace(enabled=False),
        )
        results = kt.robustness(echo, [source], [source])
        return results["chrF against the plain text's: decomposed accents"]

    assert share(lambda text: unicodedata.normalize("NFC", text)) == pytest.approx(100)
    assert share(lambda text: "?" if "\u0301" in text else text) == 0
