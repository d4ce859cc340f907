"""`generate` against searches written out in NumPy over the model's plain forward pass."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import log_softmax, randomize, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.options import DecodingOptions, Numbers
from keras_transformer.decoding.problem import Constraints, Problem, SpecialTokens, State
from keras_transformer.decoding.selection import row_logsumexp, top_k

BOS, EOS, WORDS = 2, 3, (1, 4, 5)
IDS = {"bos_id": BOS, "eos_id": EOS}
SOURCE = np.array([[4, 5, 1, 4, 5, 3], [5, 3, 0, 0, 0, 0], [1, 1, 3, 0, 0, 0]])


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(3)
    return small_model(vocab=6, max_seq_len=30, tie_embeddings="none", output_bias=True)


def rows(ids):
    return [tuple(int(token) for token in row if token) for row in np.asarray(ids)]


def exhaustive(model, source, limit=4, alpha=1.0, keep=lambda _: True, penalty=1.0):
    """Every possible output and its score, best first."""
    outputs = [
        (*words, EOS) for n in range(1, limit) for words in itertools.product(WORDS, repeat=n)
    ]
    outputs = list(filter(keep, outputs + list(itertools.product(WORDS, repeat=limit))))
    target = np.array([[BOS, *output, *[0] * (limit - len(output))] for output in outputs])
    logits = model((np.tile(source, (len(outputs), 1)), target[:, :-1])).numpy()
    scored = []
    for output, steps in zip(outputs, logits, strict=True):
        for t in range(len(output)):
            for token in set(output[:t]):
                steps[t, token] *= penalty if steps[t, token] < 0 else 1 / penalty
        total = log_softmax(steps)[range(len(output)), output].sum()
        scored.append((total / len(output) ** alpha, output))
    return sorted(scored, reverse=True)


def no_repeats(size):
    def keep(output):
        grams = [output[i : i + size] for i in range(len(output) - size + 1)]
        return len(grams) == len(set(grams))

    return keep


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, {}),
        ({"length_penalty": 0.0, "use_cache": False}, {"alpha": 0.0}),
        ({"length_penalty": 2.0}, {"alpha": 2.0}),
        ({"min_length": 3}, {"keep": lambda output: len(output) == 4}),
        ({"no_repeat_ngram_size": 1}, {"keep": no_repeats(1)}),
        ({"no_repeat_ngram_size": 2}, {"keep": no_repeats(2)}),
        ({"repetition_penalty": 1.7}, {"penalty": 1.7}),
        ({"prefix_ids": [[5, 1]] * 3}, {"keep": lambda output: output[:2] == (5, 1)}),
    ],
)
def test_a_beam_as_wide_as_all_outputs_is_exhaustive(model, options, reference):
    ids, scores = kt.generate_n_best(
        model, SOURCE, **IDS, beam_size=120, n_best=5, max_length=4, **options
    )
    for source, found, found_scores in zip(SOURCE, ids, scores, strict=True):
        expected_scores, expected = zip(*exhaustive(model, source, **reference)[:5], strict=True)
        assert rows(found) == list(expected)
        np.testing.assert_allclose(found_scores, expected_scores, atol=1e-5)


def test_a_subclass_may_project_several_rows_for_a_lone_sentence():
    class Mixture(kt.Transformer):
        def project(self, x):
            return tf.reduce_logsumexp(super().project(tf.stack([x, tf.tanh(x)])), axis=0)

    model = Mixture(1, 16, 2, 24, 12, 12)
    model.build()
    found, expected = (
        kt.generate(model, [[5, 9, 3]], bos_id=2, eos_id=3, use_cache=cache)
        for cache in (True, False)
    )
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)


def test_a_translation_stops_early_unless_told_not_to():
    for given_value, expected in [(None, True), (False, False)]:
        assert DecodingOptions.for_translation(early_stop=given_value).early_stop is expected
    with pytest.raises(kt.InputError, match="Received: beam_size=4, top_k=2$"):
        DecodingOptions.for_translation(top_k=2)


@pytest.mark.parametrize(("early_stop", "length"), [(False, 20), (True, 1)])
def test_only_the_exact_stop_waits_for_a_distant_winner(early_stop, length):
    def step(ids, t, state):  # end at once, or pay dearly for a word after which all is certain
        first = tf.constant([-99, -99, -99, 0, -2.0, -99])
        later = tf.constant([-99, -99, -99, -99, 0.0, -99])
        return tf.tile(tf.where(t == 0, first, later)[None], [tf.shape(ids)[0], 1]), state

    options = DecodingOptions(beam_size=2, min_length=0, early_stop=early_stop)
    tokens = SpecialTokens(start=BOS, ends=(EOS,), pad=0, suppressed=(0, BOS))
    problem = Problem(step=step, tokens=tokens, options=options, numbers=Numbers.of(options))
    start, constraints = tf.constant([[BOS] + [0] * 20]), Constraints(limit=tf.constant([20]))
    ids, _ = beam_search(problem, start, constraints, State((), ()))
    assert np.count_nonzero(ids[0, 0, 1:]) == length


@pytest.mark.parametrize("tie_embeddings", ["none", "all"])
def test_the_transposed_output_matrix_is_current(tie_embeddings):
    model = small_model(vocab=6, tie_embeddings=tie_embeddings)
    for _ in range(2):
        fast, plain = (kt.generate(model, SOURCE, **IDS, use_cache=x) for x in (True, False))
        assert rows(fast.ids) == rows(plain.ids)
        np.testing.assert_allclose(fast.scores, plain.scores, atol=1e-5)
        model.output_matrix.assign(model.output_matrix[::-1] * 2)


def test_n_best_with_too_few_outputs(model):
    ids, scores = kt.generate_n_best(model, SOURCE[:1], **IDS, beam_size=9, n_best=5, max_length=1)
    assert sorted(rows(ids[0])) == [(), (), (1,), (4,), (5,)]
    assert np.isinf(scores[0, 3:]).all()


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"jit_compile": True}])
def test_greedy_search_takes_the_best_token(model, options):
    ids, scores = kt.generate(model, SOURCE, **IDS, **options)
    for source, output, score in zip(SOURCE, rows(ids), scores, strict=True):
        log_p = log_softmax(model((source[None], np.array([[BOS, *output[:-1]]]))))[0]
        assert float(score) == pytest.approx(log_p[range(len(output)), output].mean(), abs=1e-5)
        log_p[:, [0, BOS]] = log_p[0, EOS] = -np.inf
        assert tuple(log_p.argmax(-1)) == output
        assert output[-1] == EOS or len(output) == 2 * np.count_nonzero(source) + 10


def test_greedy_search_obeys_ragged_prefixes_and_ngram_blocking(model):
    prefixes = [[5, 5, 4], [0, 0, 0], [1, 0, 0]]
    ids, _ = kt.generate(
        model, SOURCE, **IDS, prefix_ids=prefixes, no_repeat_ngram_size=2, min_length=20
    )
    for output, prefix in zip(rows(ids), rows(prefixes), strict=True):
        assert output[: len(prefix)] == prefix
        assert no_repeats(2)(output) and output[-1] == EOS  # it ends when nothing else is left


@pytest.mark.parametrize("beam_size", [1, 3, 9])
@given(st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=9), min_size=2, max_size=12))
def test_a_result_does_not_depend_on_its_batch(model, beam_size, sentences):
    ids, scores = kt.generate(model, sentences, **IDS, beam_size=beam_size)
    for index in (0, -1):
        alone, score = kt.generate(model, [sentences[index]], **IDS, beam_size=beam_size)
        assert rows(alone)[0] == rows(ids)[index]
        assert float(score[0]) == pytest.approx(float(scores[index]), abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"prefix_ids": [[5, 1], [4, 0], [0, 0]]}])
def test_a_compiled_beam_equals_the_plain_one(model, options):
    plain, compiled = (
        kt.generate(model, SOURCE, **IDS, beam_size=3, jit_compile=x, **options)
        for x in (False, True)
    )
    assert rows(plain.ids) == rows(compiled.ids)
    np.testing.assert_allclose(plain.scores, compiled.scores, atol=1e-5)


@pytest.mark.parametrize("beam_size", [1, 3])
def test_lengths_and_one_trace(beam_size):
    model = small_model(vocab=6, max_seq_len=20, output_bias=True)
    model.output_projection.bias.assign([0, 0, 0, 99, 0, 0])
    assert [
        len(row) for row in rows(kt.generate(model, SOURCE, **IDS, beam_size=beam_size).ids)
    ] == [2] * 3
    model.output_projection.bias.assign([99, 0, 99, -99, 0, 0])  # the graph must see new weights
    outputs = rows(kt.generate(model, SOURCE, **IDS, beam_size=beam_size).ids)
    assert [len(row) for row in outputs] == [20, 14, 16]
    assert set(itertools.chain(*outputs)) <= set(WORDS)

    with kt.record_attention() as traced:  # Python runs only while a graph is traced
        for size in range(20):
            ids, _ = kt.generate(model, np.ones((size, 20 - size)), **IDS, beam_size=beam_size)
            assert len(ids) == size
    assert traced == []


@pytest.mark.parametrize("capacity", [None, 9])
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_cache_gives_the_logits_of_the_full_pass(norm_first, capacity):
    model, target = (
        small_model(vocab=6, layers=2, norm_first=norm_first, rotary=norm_first),
        np.tile([2, 4, 1, 5, 5], (3, 1)),
    )
    encoded, cache = model.encoder(SOURCE), kt.KeyValueCache(capacity=capacity)
    steps = [model.decode(target[:, t : t + 1], encoded, cache=cache) for t in range(5)]
    np.testing.assert_allclose(np.concatenate(steps, 1), model((SOURCE, target)), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 2.5}, {"top_k": 2}, {"top_p": 0.7, "temperature": 2.0}]
)
def test_samples_have_the_models_frequencies(model, options):
    def distribution(start):
        logits = model((SOURCE[:1], np.array([start])))[0, -1].numpy()
        logits[[0, BOS] if len(start) > 1 else [0, BOS, EOS]] = -np.inf
        p = np.exp(log_softmax(logits / options.get("temperature", 1)))
        order = np.argsort(-p)
        p[order[np.cumsum(p[order]) - p[order] >= options.get("top_p", 2)]] = 0
        p[order[options.get("top_k", 6) :]] = 0
        return p / p.sum()

    def draw(seed):
        source = np.tile(SOURCE[:1], (4000, 1))
        return rows(
            kt.generate(model, source, **IDS, sample=True, seed=seed, max_length=2, **options).ids
        )

    samples = draw(1)
    assert samples == draw(1) != draw(2)
    counts, first = collections.Counter(samples), distribution([BOS])
    for a in WORDS:
        for b, p in enumerate(first[a] * distribution([BOS, a])):
            assert abs(counts[a, b] - 4000 * p) <= 4 * np.sqrt(4000 * p * (1 - p))


@given(st.sampled_from([7, 4000, 4099]), st.integers(1, 6), st.integers(0, 99))
def test_the_fast_top_k(size, k, seed):
    logits = np.random.default_rng(seed).normal(size=(3, size)).astype("float32")
    logits[0, -k:] += 10
    values, indices = top_k(tf.constant(logits), k)
    np.testing.assert_array_equal(indices, np.argsort(-logits)[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-logits)[:, :k])
    banned = np.argmax(logits, axis=1)
    bias = np.where(np.isin(range(size), banned), -99, 0).astype("float32")
    _, indices = top_k(tf.constant(logits), k, tf.constant(bias), banned)
    np.testing.assert_array_equal(indices, np.argsort(-logits - bias)[:, :k])


@pytest.mark.parametrize("shift", [-200, -50, 0, 70, 200])
def test_the_fast_normalizer(shift):
    logits = np.random.default_rng(0).normal(shift, 3, (2, 50)).astype("float32")
    np.testing.assert_allclose(logits - row_logsumexp(logits, True), log_softmax(logits), atol=1e-4)


@pytest.mark.parametrize("beam_size", [1, 120])
def test_a_language_model_continues_ragged_prompts(beam_size):
    model = kt.LanguageModel(1, 16, 2, 24, 6, max_seq_len=12, tie_embeddings="none")
    model.build()
    prompts = [[4, EOS, 5], [1, 0, 0], [0, 0, 0]]
    ids, scores = kt.generate(randomize(model), prompts, **IDS, beam_size=beam_size, max_length=4)
    for prompt, output, score in zip(rows(prompts), rows(ids), scores, strict=True):

        def continuing(inputs, prompt=prompt):
            return model(np.insert(inputs[1], [1] * len(prompt), prompt, axis=1))[:, len(prompt) :]

        ranking = exhaustive(continuing, SOURCE[0])
        assert float(score) == pytest.approx({o: s for s, o in ranking}[output], abs=1e-5)
        assert beam_size == 1 or output == ranking[0][1]


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"jit_compile": True}])
def test_a_prompt_is_read_past_a_padding_id(options):
    model, prompts = kt.LanguageModel(1, 16, 2, 24, 8), np.array([[4, 0, 5, 6], [4, 0, 5, 7]])
    model.build()
    _, scores = kt.generate(randomize(model), prompts, max_length=1, **options)
    expected = log_softmax(model(prompts))[:, -1, 1:].max(-1)
    assert abs(expected[0] - expected[1]) > 1e-2
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_a_prefix_is_read_past_a_padding_id(model):
    found = kt.generate(model, SOURCE[:1], **IDS, prefix_ids=[[4, 0, 5]], max_length=4)
    [ids] = found.ids.numpy()
    log_p = log_softmax(model((SOURCE[:1], np.array([[BOS, *ids[:3]]]))))[0]
    assert ids[:3].tolist() == [4, 0, 5]
    assert float(found.scores[0]) == pytest.approx(log_p[range(4), ids].mean(), abs=1e-5)


def test_an_adapter_added_later_is_used():
    tokenizer = kt.Tokenizer.train(["a b"], 270)
    translator = kt.Translator(small_model(tokenizer.vocab_size), tokenizer)
    model = translator.model

    def results(model):
        searched = kt.generate(model, SOURCE, **IDS, max_length=3).scores
        return [*searched, *kt.Translator(model, tokenizer).score(["a"], ["b"])]

    before = results(model)
    wq = model.decoder.layers[0].cross_attention.wq
    merged = small_model(tokenizer.vocab_size)
    merged.set_weights(model.get_weights())
    wq.enable_lora(4)
    wq.lora_kernel_b.assign(np.ones(wq.lora_kernel_b.shape))
    merged.decoder.layers[0].cross_attention.wq.kernel.assign(wq.kernel)
    after = results(model)
    np.testing.assert_allclose(after, results(merged), atol=1e-4)
    assert np.abs(np.subtract(after, before)).min() > 1e-3
    assert translator.score(["a"], ["b"]) == after[-1:]


def test_a_model_of_ones_own_with_no_end_token_inside_a_tf_function():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.decoder, self.head = kt.Decoder(1, 16, 2, 24, 6), keras.layers.Dense(6)

        def call(self, ids, cache=None):
            return self.head(self.decoder(ids, cache=cache)[0])

    model = Own()
    model(SOURCE)
    ids = tf.function(lambda prompt: kt.generate(model, prompt, max_length=5).ids)(SOURCE[:1])
    logits = model(np.concatenate([SOURCE[:1], ids[:, :-1]], axis=1))[:, -5:, 1:]
    np.testing.assert_array_equal(ids, np.argmax(logits, -1) + 1)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 0},
        {"beam_size": 2.5},
        {"beam_size": 2, "n_best": 3},
        {"sample": True, "beam_size": 2},
        {"temperature": 0.5},
        {"top_k": 3},
        {"sample": True, "top_p": 1.5},
        {"sample": True, "temperature": 0},
        {"min_length": 5, "max_length": 4},
        {"min_length": 31},
        {"length_penalty": float("nan")},
        {"prefix_ids": [[4, 4]] * 3, "max_length": 1},
        {"prefix_ids": [[4]]},
    ],
)
def test_senseless_options_are_refused(model, options):
    with pytest.raises(kt.InputError):
        kt.generate_n_best(model, SOURCE, **IDS, **options)
