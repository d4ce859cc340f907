"""Several corpora with weights, several validation sets, and adapters."""

import collections
import itertools
import re

import click
import numpy as np
import pytest
from helpers import MODEL, random_batch, small_model, write_parallel
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.cli import corpora as flags
from keras_transformer.cli import options
from keras_transformer.corpora.pairs import Pairs
from keras_transformer.corpora.survey import Survey
from keras_transformer.data import encoded_corpus
from keras_transformer.data.batching import Buckets
from keras_transformer.serialization.paths import parts_by_path
from keras_transformer.text import patterns
from keras_transformer.text.cleaning import normalize
from keras_transformer.text.preparation import from_corpus
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.words import split_words
from keras_transformer.training import adapters, mixture, recipe, validation
from keras_transformer.training.budget import Budget, RunState
from keras_transformer.training.validation_pairs import ValidationSet

OLD = kt.demo_pairs(300)
NEW = [(source, target.replace("。", "？")) for source, target in kt.demo_pairs(40, seed=4)]


def write_table(path, pairs, header=("en", "zh")):
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [header, *pairs]), "utf-8")
    return str(path)


@given(st.lists(st.tuples(st.integers(1, 10**8), st.floats(1e-3, 1e3)), min_size=2, max_size=5))
def test_each_corpus_gets_its_share_of_an_epoch_of_bounded_size(sizes_and_weights):
    sizes, weights = map(np.array, zip(*sizes_and_weights, strict=True))
    corpora = [mixture.SurveyedCorpus(None, None, False, Survey(int(n), "", [], [])) for n in sizes]
    mixture.weigh(corpora, mixture.checked_weights(weights, len(sizes)))
    pairs = sizes * [corpus.times for corpus in corpora]
    np.testing.assert_allclose(pairs / pairs.sum(), weights / weights.sum(), atol=1e-4)
    limit = max(10 * sizes.sum(), 10**6)
    assert pairs.sum() == pytest.approx(min(limit, max(sizes / weights) * weights.sum()), 1e-4)


def test_a_weighted_epoch_is_mixed_and_resumes_at_any_step(translator, monkeypatch):
    monkeypatch.setattr(encoded_corpus, "PAIRS_IN_A_SHARD", 200)
    tokenizer = translator.tokenizer
    corpus = encoded_corpus.EncodedCorpus(
        OLD, tokenizer, Buckets(400, 99), expected_pairs=600, seed=0
    )
    assert corpus.add(NEW, 7.5).in_an_epoch == 300
    batches = list(itertools.islice(corpus.batches(), 2 * corpus.steps_per_epoch))
    epoch = [
        list(zip(tokenizer.decode(source), tokenizer.decode(labels), strict=True))
        for (source, _), labels in batches[: corpus.steps_per_epoch]
    ]
    counts = collections.Counter(itertools.chain(*epoch))
    new = set(NEW) - set(OLD)
    assert {counts[pair] for pair in new} == {7, 8} and counts.total() == 600
    assert {counts[pair] for pair in set(OLD) - set(NEW)} == {1}
    assert sum(0 < len(new & set(batch)) < len(set(batch)) for batch in epoch) > len(epoch) / 2
    for step, batch in enumerate(batches):
        np.testing.assert_array_equal(next(corpus.batches(step))[1], batch[1])


def test_one_corpus_is_told_from_several():
    for one in (OLD, tuple(OLD), [list(pair) for pair in OLD], iter(OLD), dict.fromkeys(OLD)):
        assert [list(x) for x in mixture.as_corpora(one, "pairs")] == [OLD]
    assert [list(x) for x in mixture.as_corpora([iter(NEW), OLD], "pairs")] == [NEW, OLD]
    held_out, named = mixture.as_corpora({"new": None, "old": OLD}, "pairs")
    assert held_out is None and named.name == "old" and list(named) == OLD


def test_the_languages_are_noted_where_the_corpora_agree():
    def languages(*sides):
        return list(mixture.languages([Pairs("", list, sides=x) for x in sides]).values())

    assert languages(["EN-us", "de"], [], ["source", "target"], ["en", "de-CH"]) == ["en", "de"]
    assert languages(["en", "de"], ["en", "fr"]) == languages(["src", "tgt"]) == []


def test_corpora_keep_the_order_and_the_columns_that_were_typed(tmp_path):
    @click.command(cls=flags.OrderedCommand)
    @options.group(*flags.TRAINING_FLAGS, *flags.LAYOUT_FLAGS, *flags.VALIDATION_FLAGS)
    def command(**values):
        return flags.Corpora(values)

    def parse(*arguments):
        return command.main(arguments, standalone_mode=False)

    a = write_table(tmp_path / "a.tsv", NEW)
    b = write_table(tmp_path / "b.tsv", [pair[::-1] for pair in OLD[:9]], ("zh", "en"))
    found = parse("--pairs", a, *write_parallel(tmp_path, OLD), "--dataset=demo", f"--pairs={b}")
    assert found.training.pop(2) == "demo"
    assert list(map(list, found.training)) == [NEW, OLD, OLD[:9]]
    found = parse("--pairs", a, "--columns=2,1", "--valid-pairs", b, "--columns=1,2")
    assert [next(iter(x))[::-1] for x in found.training + found.validation] == [NEW[0], OLD[0]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--pairs a --pairs a --weights 1", "one number for each corpus: 2"),
        ("--pairs a --pairs a --weights 1,0", "above 0"),
        ("--pairs a --pairs a --weights 1,nan", "above 0"),
        ("--pairs a --pairs a --weights 1:3", "as in 1,3"),
        ("--source a --source a --target a", "one --target for each --source"),
        ("--columns 1,2 --columns 2,1 --pairs a", "once after each --pairs"),
        ("--pairs a --lora-rank 4", "--init"),
        (f"--pairs a --lora-rank 0 --init {MODEL}", "at least 1"),
        ("--source a --target a --clean", "--clean leaves no pair (41 with equal sides)"),
    ],
)
def test_bad_flags_get_one_line(refused, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "a", NEW)
    assert cause in refused("train", *arguments.split(), "--output", "new")
    assert not (tmp_path / "new").exists()


def test_the_best_model_is_the_best_over_all_sets(translator, tmp_path, monkeypatch):
    figures = [10, 40, 30, 38, 35, 20]  # the third step gains a little, and forgets a lot

    def evaluate(*_, **__):
        scores = dict.fromkeys(("bleu", "chrf"), figures.pop(0))
        return scores | {"accuracy": 0, "perplexity": 2, "translations": []}

    monkeypatch.setattr(validation, "evaluate", evaluate)
    sets = [ValidationSet("/home/me/new.po", NEW, True), ValidationSet("a/b.en and a/b.zh", OLD)]
    for step in range(3):  # each as if it were resumed
        validator = validation.Validator(translator, sets, tmp_path, "bleu")
        validator.validate(translator.model.get_weights(), RunState(step), "Step")
    metadata = kt.Translator.load(tmp_path).metadata
    found = [
        (x["name"], x["before"]["chrf"], x["scores"]["chrf"]) for x in metadata["validation_sets"]
    ]
    assert found == [("new.po (held out)", 10, 30), ("b.en and b.zh", 40, 38)]
    assert metadata["step"] == 1


@pytest.mark.slow
def test_old_pairs_are_mixed_in_and_each_set_is_shown_before_and_after(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "FINE_TUNING_STEPS", 2)
    monkeypatch.setattr(recipe, "FINE_TUNING_EPOCHS", 0.01)
    new = write_table(tmp_path / "new.tsv", [*NEW, NEW[0], ("Anna", "Anna")])
    start = kt.Translator.load(MODEL)
    start.metadata["target_language"] = "de"
    start.save(init := tmp_path / "init")
    command = ["train", "--init", init, "--output", tmp_path / "run", "--clean", "--pairs", new]
    command += [
        *write_parallel(tmp_path, OLD),
        "--valid-pairs",
        write_table(tmp_path / "v", OLD[:6]),
    ]
    status, output, error = cli(*command, "--weights=2,6")
    assert status == 0 and "Fine-tuning for 2 steps" in error
    assert "42 pairs read, 38 kept, 4 dropped" in error and "1 repeating an earlier pair" in error
    shares = re.findall(r"([\d.]+)% of an epoch", error)
    assert list(map(float, shares)) == pytest.approx([25, 75], abs=1)
    assert "6 also in the validation pairs" in error and "new.tsv (held out), 2 pairs" in output
    before, after = re.search(r"\nv, 6 pairs: BLEU .*chrF ([\d.]+) -> ([\d.]+)", output).groups()
    for folder, printed in ((MODEL, before), (tmp_path / "run", after)):
        scores = kt.evaluate(kt.Translator.load(folder), *zip(*OLD[:6], strict=True), beam_size=1)
        assert scores["chrf"] == pytest.approx(float(printed), abs=0.051)
    assert kt.Translator.load(tmp_path / "run").metadata["target_language"] == "zh"
    assert "--weights was 0.25,0.75, not 0.5,0.5" in cli(*command, "--weights=1,1")[2]


def test_merged_adapters_give_the_adapted_models_logits_unrounded():
    plain, exact, model = small_model(), small_model(), small_model(dtype="mixed_bfloat16")
    for adapted in (exact, model):
        adapted.encoder.trainable = False
        adapters.add_adapters(adapted, 2)
    assert {weight.name for weight in model.trainable_weights} == {"lora_kernel_a", "lora_kernel_b"}
    assert not model.encoder.trainable_weights
    rng = np.random.default_rng(0)
    exact.set_weights([w + rng.normal(0, 0.1, w.shape) for w in exact.get_weights()])
    plain.set_weights(adapters.weights_for(plain, model, exact.get_weights()))
    np.testing.assert_allclose(plain(random_batch()[0]), exact(random_batch()[0]), atol=1e-4)


@pytest.mark.slow
def test_adapters_survive_a_resume_and_are_merged(tmp_path, translator, monkeypatch):
    losses = itertools.count(100, -1)  # so that the last model is the best
    scores = {"bleu": 0, "chrf": 0, "accuracy": 0, "translations": []}
    monkeypatch.setattr(
        validation, "evaluate", lambda *_, **__: scores | {"perplexity": next(losses)}
    )
    options = {"init": MODEL, "lora_rank": 2, "steps": 2, "batch_tokens": 200}
    unbroken = kt.train(NEW, tmp_path / "unbroken", **options).model
    rate = Budget.learning_rate
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Budget, "learning_rate", lambda b, s: rate(b, s) + 0 / (s.step - 1))
        kt.train(NEW, tmp_path / "broken", **options)
    with pytest.raises(kt.InputError, match="--lora-rank was 2, not 3"):
        kt.train(NEW, tmp_path / "broken", **options | {"lora_rank": 3})
    resumed = kt.train(NEW, tmp_path / "broken", **options).model
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())

    assert resumed.count_params() == translator.model.count_params()
    assert not resumed.non_trainable_weights
    for before, after in zip(translator.model.weights, resumed.weights, strict=True):
        rank = np.linalg.matrix_rank(np.atleast_2d(after.numpy() - before.numpy()), tol=1e-5)
        assert rank in ((1, 2) if before.name == "kernel" else (0,)), before.path
    assert not any("lora" in path for path in parts_by_path(resumed))


ODD = "aZ7_ .'\t\xad\xa0\u200b\u200c\u2028\x85\x00éße\u0301жא٣学のー한ก\u0e31²Ⅳ👍"


@given(st.text(ODD) | st.text(st.characters(max_codepoint=0x52F)) | st.text("aB1_ -"))
def test_the_quick_paths_for_a_corpus_give_the_rules_results(text):
    assert split_words(text) == list(PYTHON.split(text, patterns.WORD))
    for nfc in (True, False):
        seen, _ = from_corpus.as_seen((text, ""), kt.Preparation(nfc=nfc))
        assert seen == normalize(PYTHON, text, nfc).strip()


def test_only_so_many_pairs_of_a_large_corpus_are_searched_for_spans(monkeypatch):
    pairs = [(f"See\xa0%s {i}", f"Siehe %s {i}") for i in range(1000)]
    rules = kt.Preparation(reserved_tokens=True)
    for limit, least, most in ((2000, 1000, 1000), (100, 50, 100)):
        monkeypatch.setattr(from_corpus, "MAX_PAIRS_WITH_TOKENS", limit)
        seen = list(map(from_corpus.rewriter(rules, pairs, len(pairs)), pairs))
        assert least <= sum("%s" not in source for source, _ in seen) <= most
        assert all(source.startswith("See ") for source, _ in seen)
