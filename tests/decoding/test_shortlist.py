"""A search with a shortlist against the plain search of a model that can say nothing else."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import MODEL, PHRASES, SMALL, log_softmax, randomize, small_model
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.translator import shortlists

BOS, EOS = 2, 3
IDS = {"bos_id": BOS, "eos_id": EOS, "max_length": 6}
SOURCE = np.array([[40, 5, 1, 90, 5, 3], [7, 3, 0, 0, 0, 0], [1, 11, 3, 0, 0, 0]])
DATES = ["May 4, 2026", "March 14, 2027"]
CHINESE_DATES = ["2026年5月4日", "2027年3月14日"]


def silenced(model, shortlist):
    """A copy of `model` whose output bias rules out every other token."""
    copy = type(model).from_config(model.get_config())
    copy.build()
    copy.set_weights(model.get_weights())
    bias = copy.output_projection.bias
    bias.assign(np.where(np.isin(range(bias.shape[0]), [*shortlist, EOS]), bias.numpy(), -1e4))
    return copy


def assert_as_if_silenced(model, shortlist, **options):
    found = kt.generate_n_best(model, SOURCE, **IDS | options, shortlist=shortlist)
    options.pop("jit_compile", None)
    expected = kt.generate_n_best(silenced(model, shortlist), SOURCE, **IDS | options)
    np.testing.assert_array_equal(found.ids, expected.ids)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 3, "n_best": 2, "suppress_ids": [7, 8], "min_length": 3},
        {"beam_size": 2, "use_cache": False, "no_repeat_ngram_size": 1},
        {"jit_compile": True, "repetition_penalty": 1.5},
        {"sample": True, "seed": 4, "top_p": 0.9, "bos_id": 0},
    ],
)
@pytest.mark.slow
def test_a_shortlist_gives_the_result_of_a_model_without_the_other_tokens(options):
    model = small_model(vocab=4000, tie_embeddings="all", output_bias=True)
    assert_as_if_silenced(model, range(1, 4000, 2), **options)


@pytest.mark.parametrize("dtype", ["float64", "mixed_bfloat16"])
@pytest.mark.slow
def test_a_shortlist_in_another_precision(dtype):
    assert_as_if_silenced(small_model(vocab=100, output_bias=True, dtype=dtype), [5, 9, 60, 61])


def test_a_shortlist_keeps_a_subclass_s_own_logits():
    class PrefersNine(kt.Transformer):
        def project(self, x):
            return super().project(x) + 5 * tf.one_hot(9, 100)

    model = PrefersNine(1, 16, 2, 24, 100, 100, output_bias=True)
    model.build()
    assert_as_if_silenced(randomize(model), [5, 9, 60, 61])


@settings(max_examples=4)
@given(st.sets(st.integers(4, 99), min_size=1))
def test_greedy_search_takes_the_best_token_of_any_shortlist(shortlist):
    model = small_model(vocab=100)
    [ids], [score] = kt.generate(model, SOURCE[:1], **IDS, min_length=0, shortlist=shortlist)
    ids, allowed = ids.numpy(), np.isin(range(100), [*shortlist, EOS])
    logits = model((SOURCE[:1], np.array([[BOS, *ids[:-1]]])))[0]
    log_p = log_softmax(np.where(allowed, logits, -np.inf))
    np.testing.assert_array_equal(ids, log_p.argmax(-1))
    assert float(score) == pytest.approx(log_p.max(-1).mean(), abs=1e-5)


@pytest.mark.parametrize("options", [{"beam_size": 1}, {"sample": True, "seed": 1}])
def test_a_search_without_scores_never_takes_a_spare_place(translator, options):
    """They hold the rows of padding and the start token, which here outweigh all the others."""
    tokenizer = translator.tokenizer
    model = small_model(vocab=tokenizer.vocab_size, tie_embeddings="none", output_bias=False)
    matrix = model.output_projection.matrix.numpy()
    matrix[0], matrix[BOS] = 100 * matrix[9], -100 * matrix[9]
    model.output_projection.matrix.assign(matrix)
    loud = kt.Translator(model, tokenizer, shortlist=frozenset(range(260, 290)))
    options = options | {"min_length": 5, "max_length": 5}
    expected = [best.text for [best] in loud.translate_n_best(PHRASES[:4], 1, **options)]
    assert all(expected) and loud.translate(PHRASES[:4], **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shortlist": []}, "empty"),
        ({"shortlist": [5, 100]}, "ids from 0 to 99"),
        ({"shortlist": "train.de"}, "make_shortlist"),
        ({"shortlist": [5], "prefix_ids": [[5]] * 3}, "prefix"),
    ],
)
def test_a_senseless_shortlist_is_refused(options, message):
    with pytest.raises(kt.InputError, match=message):
        kt.generate(small_model(vocab=100), SOURCE, **IDS, **options)


def test_any_iterable_of_ids_is_a_shortlist():
    for ids in (tf.constant([5, 9]), np.array([9, 5, 5]), iter([5, 9])):
        assert kt.DecodingOptions(shortlist=ids).shortlist == {5, 9}


def test_a_fault_in_a_long_text_is_given_its_place(translator):
    with pytest.raises(TypeError, match="Text 5001 "):
        translator.make_shortlist(["a"] * 5000 + [None])


@pytest.mark.slow
def test_the_commands_read_a_shortlist_from_text(translator, cli, refused, tmp_path):
    source, known, blank = (tmp_path / name for name in ("new.en", "known.zh", "blank.zh"))
    texts = [*DATES, *PHRASES[:4]]
    source.write_text("\n".join(texts), "utf-8")
    known.write_bytes("\r\n".join(CHINESE_DATES).encode("utf-8-sig"))
    blank.write_text("\n \n")
    expected = translator.translate(texts, shortlist=translator.make_shortlist(iter(CHINESE_DATES)))
    assert expected[:2] == CHINESE_DATES and expected != translator.translate(texts)
    assert set("".join(expected)) <= set(" ".join(CHINESE_DATES))

    flags = ["--shortlist", known]
    assert cli("translate", MODEL, "--input", source, *flags)[1].splitlines() == expected
    (tmp_path / "new.zh").write_text("\n".join(expected), "utf-8")
    scores = cli("evaluate", MODEL, "--source", source, "--target", tmp_path / "new.zh", *flags)[1]
    assert "chrF 100.00" in scores
    assert cli("export", MODEL, tmp_path / "export", *flags)[0] == 0
    served = tf.saved_model.load(str(tmp_path / "export"))(tf.constant(texts))["translation"]
    assert [text.decode() for text in served.numpy()] == expected

    assert "blank.zh has no text" in refused(
        "translate", MODEL, "--input", source, "--shortlist", blank
    )
    assert "--prefix" in refused("translate", MODEL, "--input", source, "--prefix=a", *flags)
    refused("translate", MODEL, "--input", source, "--output", known, *flags)
    assert known.read_text("utf-8-sig").splitlines() == CHINESE_DATES


def test_a_models_own_shortlist_is_saved_and_gives_way_to_a_prefix_and_to_another(
    translator, tmp_path
):
    no_four = translator.make_shortlist(CHINESE_DATES[:1]) - translator.make_shortlist(["4"])
    kt.Translator(translator.model, translator.tokenizer, shortlist=no_four).save(tmp_path / "own")
    own, whole = kt.Translator.load(tmp_path / "own"), translator.translate(DATES)
    assert own.translate(DATES) == translator.translate(DATES, shortlist=no_four) != whole
    assert own.attention(DATES[0]).translation == own.translate(DATES)[0]
    assert own.translate(DATES, shortlist=range(own.tokenizer.vocab_size)) == whole
    assert own.translate(DATES, prefixes=CHINESE_DATES) == whole
    own.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")(tf.constant(DATES))["translation"]
    assert [text.decode() for text in served.numpy()] == own.translate(DATES)

    (tmp_path / "own" / "shortlist.json").write_text("[5, 6")
    with pytest.raises(kt.InputError, match=r"shortlist\.json is damaged"):
        kt.Translator.load(tmp_path / "own")


@pytest.mark.slow
def test_train_leaves_out_the_sources_words_and_fine_tuning_adds_those_it_needs(
    tmp_path, monkeypatch
):
    pairs = list(kt.demo_pairs(300))
    sources, targets = zip(*pairs, strict=True)
    options = {"steps": 1, "valid_pairs": [("May 4", "5月4日")]}  # so that no pair is held out
    assert kt.train(pairs, tmp_path / "few", **options, **SMALL).shortlist is None
    monkeypatch.setattr(shortlists, "_WORTH_LEAVING_OUT", 5)
    trained = kt.train(pairs, tmp_path / "run", **options, **SMALL)
    [word] = trained.make_shortlist(["September"])
    assert word not in trained.shortlist
    assert trained.shortlist > trained.make_shortlist([*targets, "Zoë 🙂"])
    backwards = list(zip(targets, sources, strict=True))
    tuned = kt.train(backwards, tmp_path / "tuned", init=tmp_path / "run", **options)
    assert tuned.shortlist >= trained.shortlist | {word}
