"""The first weights that `Corpus.initialize` gives a model."""

import types

import keras
import numpy as np
import pytest
from helpers import assert_same_weights
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import keras_transformer as kt
from keras_transformer.data.aligned_embeddings import pull_together
from keras_transformer.data.batching import Sequences
from keras_transformer.data.context_embeddings import _main_directions, group_by_context
from keras_transformer.data.first_weights import start_embeddings
from keras_transformer.data.word_alignment import WordAlignment


@pytest.fixture(scope="module")
def corpus():
    return kt.Corpus(kt.demo_pairs(100), vocab_size=500)


def initialized(corpus, cls=kt.Transformer, width=16, heads=2, **options):
    """A model, and what was reported of it."""
    keras.utils.set_random_seed(0)
    size, reports = corpus.tokenizer.vocab_size, []
    model = cls(1, width, heads, 8, size, size, **{"norm_first": True, "rotary": True} | options)
    corpus.initialize(model, reports.append)
    return model, reports


@pytest.mark.parametrize(
    ("width", "heads", "options"), [(128, 4, {}), (160, 4, {"num_kv_heads": 2}), (64, 2, {})]
)
def test_new_heads_attend_to_their_neighbours(corpus, width, heads, options):
    model, _ = initialized(corpus, width=width, heads=heads, rotary_base=1e3, **options)
    ids = np.random.default_rng(0).integers(1, 99, (16, 20))
    with kt.record_attention() as records:
        model((ids, ids))
    encoder, decoder = (w.numpy().mean(0) for layer, w in records if layer.name == "self_attention")
    for weights, offsets in ((encoder, [-1, 1]), (decoder, [-1, -2])):
        peaks = weights[: heads // 2, 10].argmax(-1) - 10
        assert peaks.tolist() == offsets[: heads // 2]
        assert weights[: heads // 2, 10].max(-1).min() > 0.2 > weights[heads // 2 :, 10].max()


def test_subclasses_start_as_the_stock_classes_do(corpus):
    def empty(cls):
        return type(f"My{cls.__name__}", (cls,), {})

    classes = {"attention_cls": kt.MultiHeadAttention, "feed_forward_cls": kt.FeedForward}
    classes |= {"decoder_layer_cls": kt.DecoderLayer, "cls": kt.Transformer}
    model, reports = initialized(corpus, **{name: empty(cls) for name, cls in classes.items()})
    assert_same_weights(model, initialized(corpus)[0], atol=0)
    assert not reports


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rotary": False}, "on its neighbours: it has no rotary positions"),
        ({"use_bias": False}, "on its neighbours: its `wq` and `wk`"),
        ({"head_dim": 4}, "does not start as a copy"),
        (
            {"encoder": keras.layers.Embedding(500, 16, mask_zero=True)},
            "embeddings start at random",
        ),
    ],
)
def test_what_a_model_does_not_allow_is_reported(corpus, options, cause):
    [report] = initialized(corpus, **options)[1]
    assert cause in report


def test_an_embedding_starts_nearest_its_translations():
    rng = np.random.default_rng(0)
    sources = [[*rng.choice(np.arange(4, 24), 4, replace=False), 3] for _ in range(300)]
    targets = [[*(np.array(row[-2::-1]) + 20), 3] for row in sources]
    start = rng.normal(size=(44, 64)).astype("float32") / 8
    sides = Sequences.of(sources), Sequences.of(targets), types.SimpleNamespace(vocab_size=44)
    vectors = pull_together(start, WordAlignment(*sides).links)
    likeness = vectors @ vectors.T - 2 * np.eye(44)
    np.testing.assert_array_equal(likeness[4:24].argmax(1), np.arange(24, 44))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("tie", ["none", "target", "all"])
def test_every_table_starts_with_the_same_likenesses(tie):
    model = kt.Transformer(1, 64, 2, 8, 30, 30, tie_embeddings=tie)
    model.build()
    vectors = np.random.default_rng(0).normal(size=(30, 64)).astype("float32") / 8
    start_embeddings(model, vectors)
    source, target = (x.embedding.embeddings.numpy() for x in (model.encoder, model.decoder))
    output = model.output_matrix.numpy()
    np.testing.assert_array_equal([source, output], [vectors, vectors])
    np.testing.assert_allclose(target @ target.T, vectors @ vectors.T, atol=1e-5)
    repeats = np.mean((target @ output.T).argmax(1) == np.arange(30))
    assert repeats < 0.2 if tie == "none" else repeats == 1


def test_pieces_that_are_used_alike_start_alike_and_yet_apart():
    rng = np.random.default_rng(0)
    kinds = np.arange(4, 84).reshape(4, 20)  # as if articles, colours, nouns and verbs
    rows = [[*(rng.choice(kind) for kind in kinds), 3] for _ in range(600)] + [[84, 3]]
    start = rng.normal(size=(86, 32)).astype("float32")
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    vectors = group_by_context(start, Sequences.of(rows))
    likeness = vectors[4:84] @ vectors[4:84].T - 2 * np.eye(80)
    np.testing.assert_array_equal(likeness.argmax(1) // 20, np.arange(80) // 20)
    assert likeness.max() < 0.95
    np.testing.assert_allclose(vectors[84:], start[84:], atol=1e-6)  # seen once, and never


def test_the_main_directions_are_those_of_the_svd():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 90)) + 0.1 * rng.normal(size=(50, 90))
    u, s, _ = np.linalg.svd(matrix)
    found, expected = _main_directions(sparse.csr_array(matrix), 6), u[:, :6] * s[:6] ** 0.25
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


def test_the_main_directions_ignore_the_signs_that_a_processor_gives_eigenvectors(monkeypatch):
    matrix = sparse.csr_array(np.random.default_rng(0).normal(size=(50, 90)))
    expected, eigh = _main_directions(matrix, 6), np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda x: (eigh(x)[0], eigh(x)[1] * ([1, -1] * 3)))
    np.testing.assert_allclose(_main_directions(matrix, 6), expected, atol=1e-6)


@given(
    st.lists(st.lists(st.integers(4, 11), min_size=1, max_size=6), min_size=1, max_size=8),
    st.sampled_from([2, 8, 40]),
)
def test_any_corpus_gives_the_same_start_of_unit_length_each_time(rows, width):
    side = Sequences.of([[*row, 3] for row in rows])
    start = np.random.default_rng(0).normal(size=(12, width)).astype("float32")
    vectors = group_by_context(start, side, side)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(vectors, group_by_context(start, side, side))
