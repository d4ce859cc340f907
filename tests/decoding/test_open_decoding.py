"""A user's rule and several end tokens, against searches written out in NumPy."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import log_softmax, randomize, small_model

import keras_transformer as kt

BOS, LIMIT = 2, 4
SOURCE = np.array([[4, 5, 1, 4, 5, 3], [5, 3, 0, 0, 0, 0], [1, 6, 3, 0, 0, 0]], "int32")


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(3)
    return small_model(vocab=7, max_seq_len=30, tie_embeddings="none", output_bias=True)


def rule(ids, logits):
    """No token twice in a row, no 4 anywhere after a 1, and a 6 grows likelier with the length."""
    logits += 0.7 * tf.one_hot(6, 7) * tf.cast(tf.shape(ids)[1], tf.float32)
    after_one = tf.reduce_any(ids == 1, axis=1, keepdims=True)
    banned = (tf.range(7) == ids[:, -1:]) | (after_one & (tf.range(7) == 4))
    return tf.where(banned, -np.inf, logits)


def by_the_rule(so_far, logits):
    """The same in NumPy, for one hypothesis: log-probabilities."""
    logits = np.array(logits)
    logits[6] += 0.7 * len(so_far)
    logits[[so_far[-1], *[4] * (1 in so_far)]] = -np.inf
    return log_softmax(logits)


def plainly(so_far, logits):
    return log_softmax(logits)


def exhaustive(logits_of, ends, distribution, start=(BOS,)):
    """Every possible output and its score, best first."""
    words = [token for token in (1, 3, 4, 5, 6) if token not in ends]
    outputs = list(itertools.product(words, repeat=LIMIT))
    for count, end in itertools.product(range(1, LIMIT), ends):
        outputs += [(*some, end) for some in itertools.product(words, repeat=count)]
    read = np.array([[*start, *output, *[1] * (LIMIT - len(output))] for output in outputs])
    scored = []
    for output, steps in zip(outputs, np.array(logits_of(read))[:, len(start) - 1 :], strict=True):
        each = [distribution((*start, *output[:t]), steps[t])[x] for t, x in enumerate(output)]
        scored.append((np.mean(each), output))
    return sorted(scored, reverse=True)


def given_source(model, source):
    return lambda ids: model((np.tile(source, (len(ids), 1)), ids))


def rows(ids):
    return [tuple(int(token) for token in row if token) for row in np.asarray(ids)]


def assert_best(ids, scores, ranking):
    expected_scores, expected = zip(*ranking[: len(ids)], strict=True)
    assert rows(ids) == list(expected)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


@pytest.mark.parametrize(
    ("ends", "processor", "options"),
    [
        ([3], rule, {}),
        ([3, 5], rule, {"use_cache": False}),
        ([5, 3, 6], None, {}),
        ([3, 5], rule, {"exported": True}),
    ],
)
def test_a_wide_beam_is_exhaustive(model, ends, processor, options, tmp_path):
    options |= {"beam_size": 260, "n_best": 6, "max_length": LIMIT, "logits_processor": processor}
    if options.pop("exported", False):
        kt.export_generator(model, tmp_path, BOS, ends, **options)
        served = tf.saved_model.load(tmp_path).signatures["serving_default"](source=SOURCE)
        found = served["ids"], served["score"]
    else:
        found = kt.generate_n_best(model, SOURCE, BOS, ends, **options)
    for source, ids, scores in zip(SOURCE, *found, strict=True):
        distribution = by_the_rule if processor else plainly
        assert_best(ids, scores, exhaustive(given_source(model, source), ends, distribution))


def test_a_narrow_beam_stays_full_however_many_of_its_candidates_end():
    model = small_model(vocab=7, output_bias=True)

    def table(ids, logits):  # three ends outrank both words, but one word leads to certainty
        first = tf.math.log([0, 0.12, 0, 0.25, 0.24, 0.23, 0.16])
        return tf.where(ids[:, -1:] == 1, tf.math.log([0, 1.0, 0, 0, 0, 0, 0]), first)

    options = {"logits_processor": table, "min_length": 0, "max_length": 9}
    assert rows(kt.generate(model, SOURCE[:1], BOS, [3, 4, 5], 2, **options).ids) == [(1,) * 9]


@pytest.mark.parametrize("exported", [False, True])
def test_greedy_search_takes_the_rules_best_token(model, exported, tmp_path):
    options = {"bos_id": BOS, "eos_id": [3, 5], "logits_processor": rule, "min_length": 3}
    if exported:
        kt.export_generator(model, tmp_path, **options)
        served = tf.saved_model.load(tmp_path)(SOURCE)
        ids, scores = served["ids"], served["score"]
    else:
        ids, scores = kt.generate(model, SOURCE, **options)
    for source, output, score in zip(SOURCE, rows(ids), scores, strict=True):
        read = (BOS, *output[:-1])
        steps = model((source[None], np.array([read])))[0]
        log_p = np.array([by_the_rule(read[: t + 1], x) for t, x in enumerate(steps)])
        assert float(score) == pytest.approx(log_p[range(len(output)), output].mean(), abs=1e-5)
        log_p[:, [0, BOS]] = log_p[:3, [3, 5]] = -np.inf
        assert tuple(log_p.argmax(-1)) == output and not {3, 5} & {*output[:-1]}


def test_samples_have_the_rules_frequencies(model):
    def distribution(so_far, banned):
        p = np.exp(by_the_rule(so_far, model((SOURCE[:1], np.array([so_far])))[0, -1]))
        p[banned] = 0
        return p / p.sum()

    options = {"sample": True, "seed": 1, "max_length": 2, "min_length": 0}
    source = np.tile(SOURCE[:1], (4000, 1))
    counts = collections.Counter(
        rows(kt.generate(model, source, BOS, [3, 5], logits_processor=rule, **options).ids)
    )
    first = distribution([BOS], [0, BOS])
    expected = {(end,): first[end] for end in (3, 5)}
    for a in (1, 4, 6):
        expected |= {(a, b): first[a] * p for b, p in enumerate(distribution([BOS, a], [0, BOS]))}
    assert counts.keys() <= expected.keys()
    for output, p in expected.items():
        assert abs(counts[output] - 4000 * p) <= 4 * np.sqrt(4000 * p * (1 - p))


def test_a_rule_sees_each_prompt_as_if_it_were_alone_and_cannot_change_it():
    model = kt.LanguageModel(1, 16, 2, 24, 7, 12, tie_embeddings="none")
    model.build()
    prompts = [[BOS, 4, 4, 5, 6], [BOS, 1], [BOS]]  # the first breaks the rule
    options = {"beam_size": 260, "n_best": 3, "max_length": LIMIT, "logits_processor": rule}
    found = kt.generate_n_best(randomize(model), prompts, BOS, 3, **options)
    for prompt, ids, scores in zip(prompts, *found, strict=True):
        assert_best(ids, scores, exhaustive(model, [3], by_the_rule, prompt))


def test_a_prefix_overrules_a_rule(model):
    options = {"prefix_ids": [[4, 4, 1, 4]] * 3, "logits_processor": rule, "min_length": 8}
    for output in rows(kt.generate(model, SOURCE, BOS, 3, **options).ids):
        assert output[:4] == (4, 4, 1, 4) and 4 not in output[4:]


def test_with_a_shortlist_a_rule_still_gets_ids_and_the_whole_vocabulary(model):
    def without_four(ids, logits):
        return rule(ids, tf.where(np.isin(range(7), [0, BOS, 4]), -np.inf, logits))

    options = {"bos_id": BOS, "eos_id": [3, 5], "beam_size": 3, "n_best": 3, "min_length": 3}
    short = kt.generate_n_best(model, SOURCE, **options, logits_processor=rule, shortlist=[1, 6])
    whole = kt.generate_n_best(model, SOURCE, **options, logits_processor=without_four)
    np.testing.assert_array_equal(short.ids, whole.ids)
    np.testing.assert_allclose(short.scores, whole.scores, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"sample": True}])
def test_a_rule_that_leaves_no_token_gives_no_result(model, options):
    def dead_end(ids, logits):
        return tf.where(tf.shape(ids)[1] > 2, -np.inf, logits)

    options = options | {"logits_processor": dead_end, "min_length": 4}
    ids, scores = kt.generate(model, SOURCE, BOS, 3, **options)
    assert ids.shape == (3, 0) and np.isneginf(scores).all()


def test_a_rule_may_branch_on_tensors_or_call_python_and_holds_in_a_stream(model):
    def branching(ids, logits):
        if tf.shape(ids)[1] < 3:
            return logits + 99 * tf.one_hot(6, 7)
        return logits + 99 * tf.one_hot(5, 7)

    def in_python(ids, logits):
        def boost(ids, logits):
            return logits + 99 * np.eye(7, dtype="float32")[6 if ids.shape[1] < 3 else 5]

        return tf.numpy_function(boost, [ids, logits], tf.float32)

    for processor in (branching, in_python):
        tokens = kt.stream(model, SOURCE[:1], BOS, [3, 5], logits_processor=processor)
        assert list(tokens) == [6, 6, 5]


def test_a_rule_is_traced_again_only_when_what_it_reads_has_changed(model):
    banned, traces = [1, 4, 5], collections.deque()

    def words():
        def ban(ids, logits):  # a new function each time
            traces.append(1)
            return tf.where(np.isin(range(7), banned), -np.inf, logits)

        found = kt.generate(model, SOURCE, BOS, 3, logits_processor=ban, min_length=5, max_length=5)
        return set(np.ravel(found.ids)), len(traces)

    first = words()
    assert first[0] == {6} and words() == first
    banned[0] = 6
    assert words()[0] == {1}


def test_an_export_holds_the_variables_and_tables_that_a_rule_reads(model, tmp_path):
    boost = tf.Variable(99.0)
    follows = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([2, 6], [6, 1]), 3)

    def chain(ids, logits):
        return logits + boost * tf.one_hot(follows.lookup(ids[:, -1]), 7)

    kt.export_generator(model, tmp_path, BOS, 3, logits_processor=chain)
    assert rows(tf.saved_model.load(tmp_path)(SOURCE)["ids"]) == [(6, 1, 3)] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logits_processor": "ban"}, "must be a function"),
        ({"logits_processor": lambda ids, logits: None}, r"returns a tensor \[hypotheses, 7\]"),
        ({"logits_processor": lambda ids, logits: logits[:, 1:]}, "returns a tensor"),
        ({"logits_processor": lambda ids, logits: logits.numpy()}, "tf.numpy_function"),
        ({"logits_processor": rule, "jit_compile": True}, "takes no logits_processor"),
        ({"eos_id": [3, 7]}, "outside the vocabulary"),
        ({"eos_id": "</s>"}, "a token id or a list"),
    ],
)
def test_senseless_rules_and_ends_are_refused(model, options, message):
    with pytest.raises(kt.InputError, match=message):
        kt.generate(model, SOURCE, BOS, **options)


def translator_options(translator):
    """A further end token, and a rule that bans every piece with Tom's name."""
    pieces = translator.tokenizer.vocabulary
    banned = np.array(["汤" in piece for piece in pieces])
    return pieces.index("年"), lambda ids, logits: tf.where(banned, -np.inf, logits)


@pytest.mark.slow
def test_a_translator_and_its_export_take_a_rule_and_further_ends(translator, tmp_path):
    (year, ban), texts = translator_options(translator), ["Tom will sing on Friday.", "May 4, 2026"]
    options = {"logits_processor": ban, "eos_id": year, "prepare": False}
    found = translator.translate(texts, **options)
    assert "汤" in translator.translate(texts)[0] and "汤" not in found[0]
    assert found[1] == "2026年"
    translator.export(tmp_path, **options)
    served = tf.saved_model.load(tmp_path)(tf.constant(texts))["translation"]
    assert [text.decode() for text in served.numpy()] == found


@pytest.mark.peers
def test_ctranslate2_takes_further_ends_and_refuses_a_rule(translator, tmp_path):
    year, ban = translator_options(translator)
    translator.export(tmp_path, "ctranslate2")
    exported = kt.Translator.load(tmp_path)
    assert exported.translate(["May 4, 2026"], eos_id=[year], prepare=False) == ["2026年"]
    with pytest.raises(kt.InputError, match="does not take logits_processor"):
        exported.translate(["May 4, 2026"], logits_processor=ban)
    with pytest.raises(kt.InputError, match="does not take logits_processor"):
        translator.export(tmp_path / "other", "ctranslate2", logits_processor=ban)
