"""Language models: prompts in one pass and in one batch, streams, exports, and few graphs."""

import collections
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import log_softmax, randomize
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.generation import graphs

POSITIONS, END = 14, 3
PROMPTS = [[5, 0, 7, 7, 4, 9, 1, 8, 6, 6, 5, 4], [4], [6, 5, 4], [7, 7]]


def language_model(**options):
    model = kt.LanguageModel(2, 16, 2, 24, 10, POSITIONS, **{"pad_id": None} | options)
    model.build()
    return randomize(model, 0.3)


@pytest.fixture(scope="module")
def model():
    return language_model(embedding_cls=kt.LearnedEmbedding, rotary=True, num_kv_heads=1)


def by_whole_passes(model, prompt, most, least=1, penalty=1.0, ngram=0, length_penalty=1.0):
    """The greedy continuation of one prompt, and its score."""
    ids, total = list(prompt), 0.0
    while len(ids) - len(prompt) < most and len(ids) <= POSITIONS:
        logits = np.array(model(np.array([ids])))[0, -1]
        for seen in set(ids):
            logits[seen] *= 1 / penalty if logits[seen] > 0 else penalty
        allowed = logits.copy()
        allowed[[END] * (len(ids) - len(prompt) < least)] = -np.inf
        for i in range(len(ids) - ngram + 1) if ngram else ():
            if ids[i : i + ngram - 1] == ids[len(ids) - ngram + 1 :]:
                allowed[ids[i + ngram - 1]] = -np.inf
        ids.append(int(allowed.argmax()))
        total += log_softmax(logits)[ids[-1]]
        if ids[-1] == END:
            break
    return ids[len(prompt) :], total / (len(ids) - len(prompt)) ** length_penalty


def assert_each_as_alone(found, expected):
    for ids, score, (own, own_score) in zip(*map(np.array, found), expected, strict=True):
        assert ids.tolist() == own + [END] * (len(ids) - len(own))
        assert score == pytest.approx(own_score, abs=1e-3)


def test_prompts_of_any_length_share_a_batch_and_all_numbers_one_graph(model):
    for most, least, penalty, ngram, alpha in [(4, 1, 1.5, 2, 1.0), (9, 3, 0.8, 3, 0.4)]:
        found = kt.generate(
            *(model, PROMPTS, None, END),
            max_length=most,
            min_length=least,
            length_penalty=alpha,
            repetition_penalty=penalty,
            no_repeat_ngram_size=ngram,
        )
        expected = [by_whole_passes(model, x, most, least, penalty, ngram, alpha) for x in PROMPTS]
        assert_each_as_alone(found, expected)
    assert (
        sum(key[0].options.repetition_penalty != 1 for key in graphs.graphs_of(model)._slots) == 1
    )


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=POSITIONS), min_size=2, max_size=4)
)
def test_a_beam_does_not_depend_on_its_batch_mates(model, prompts):
    ids, scores = kt.generate(model, prompts, eos_id=END, beam_size=3, max_length=4)
    alone, score = kt.generate(model, prompts[-1:], eos_id=END, beam_size=3, max_length=4)
    np.testing.assert_allclose(scores[-1:], score, atol=1e-3)
    assert ids[-1, : alone.shape[1]].numpy().tolist() == alone[0].numpy().tolist()


class KnowsPositions(kt.MultiHeadAttention):
    """Padding on the left would change its result."""

    def score_bias(self, q, k):
        return keras.ops.sin(keras.ops.cast(self.key_positions(k), q.dtype))


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        ({"attention_cls": KnowsPositions}, {}),
        ({}, {"use_cache": False}),
        pytest.param({}, {"jit_compile": True}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("error:The model with")
def test_every_way_to_read_the_prompts_gives_the_same(classes, options):
    model = language_model(**classes)
    found = kt.generate(model, PROMPTS, eos_id=END, max_length=5, **options)
    assert_each_as_alone(found, [by_whole_passes(model, prompt, 5) for prompt in PROMPTS])


def test_the_first_token_takes_two_passes_whatever_the_prompts():
    lengths = collections.deque()  # a list that changed would count as a new setting

    class Counts(kt.FeedForward):
        def call(self, x):
            tf.numpy_function(lambda n: lengths.append(int(n)), [tf.shape(x)[1]], [])
            return super().call(x)

    model = kt.LanguageModel(1, 8, 2, 8, 10, 600, feed_forward_cls=Counts)
    prompts = [[5] * 500, [6] * 20]
    kt.generate(model, prompts, max_length=1)
    lengths.clear()
    kt.generate(model, prompts, max_length=1)
    # A stateful layer like this one also keeps the trial step that is otherwise pruned.
    assert sorted(lengths) == [1, 1, 499]


def test_a_stream_gives_the_tokens_of_generate(model):
    options = {"eos_id": END, "sample": True, "seed": 4, "top_k": 6, "min_length": 5}
    together = kt.generate(model, [PROMPTS[2], PROMPTS[0]], **options).ids[0].numpy().tolist()
    tokens = list(kt.stream(model, PROMPTS[2:3], **options))
    assert len(tokens) > 5 and tokens + [END] * (len(together) - len(tokens)) == together
    with pytest.raises(kt.InputError, match="one prompt"):
        kt.stream(model, PROMPTS)
    with pytest.raises(kt.InputError, match="beam_size"):
        kt.stream(model, PROMPTS[:1], beam_size=2)


def test_a_stream_yields_before_the_end_and_stops_when_closed():
    permits, steps = threading.Semaphore(10**6), collections.deque()

    def wait():
        steps.append(permits.acquire(timeout=0.05))

    class Waits(kt.FeedForward):
        def call(self, x):
            tf.numpy_function(wait, [], [])
            return super().call(x)

    model = kt.LanguageModel(1, 8, 2, 8, 10, 5000, feed_forward_cls=Waits)
    assert len(list(kt.stream(model, [[5]], max_length=2))) == 2
    permits = threading.Semaphore(0)  # from here on, all 5,000 steps would take four minutes
    tokens = kt.stream(model, [[5]])
    next(tokens)
    tokens.close()
    assert len(steps) < 2500


def test_an_export_continues_prompts(model, tmp_path):
    kt.export_generator(model, tmp_path / "export", eos_id=END, max_length=5)
    served = tf.saved_model.load(str(tmp_path / "export")).signatures["serving_default"]
    found = served(source=keras.utils.pad_sequences(PROMPTS, padding="post", value=-1))
    expected = [by_whole_passes(model, prompt, 5) for prompt in PROMPTS]
    assert_each_as_alone((found["ids"], found["score"]), expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="15 positions, over the limit of 14"):
        served(source=np.ones((1, 15), "int32"))


def test_few_graphs_are_kept_and_tracing_blocks_no_other_caller():
    traced = graphs.graphs_of(language_model())
    started, may_end = threading.Event(), threading.Event()
    slow = threading.Thread(
        target=traced.get, args=("slow", lambda: (started.set(), may_end.wait(60)))
    )
    slow.start()
    started.wait(60)
    assert [traced.get(key, lambda: "first") for key in range(2)] == ["first"] * 2
    assert slow.is_alive()
    may_end.set()
    slow.join()
    for key in range(2, graphs.MAX_GRAPHS + 2):
        assert traced.get(key, lambda: "other") and traced.get(0, lambda: "second") == "first"
    assert traced.get(1, lambda: "second") == "second"
