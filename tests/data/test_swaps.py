"""Swapping aligned words for like ones while training."""

import types

import numpy as np
import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.data.batching import Buckets, Sequences
from keras_transformer.data.word_alignment import WordAlignment

KINDS = np.arange(4, 94).reshape(3, 30)  # as if colours, nouns and verbs; +100 is the translation
ARTICLE, TOKEN, BYTE = 94, 95, 96


class Words:
    pad_id, bos_id, vocab_size, reserved_ids = 0, 2, 200, (TOKEN, TOKEN + 100)

    def __init__(self):
        self.vocabulary = [f"<0x{i}>" if i % 100 == BYTE else f"▁w{i}" for i in range(200)]


def sides(sources):
    """The target has the words in the opposite order."""
    targets = [[word + 100 for word in row[::-1]] for row in sources]
    return tuple(Sequences.of([[*row, 3] for row in side]) for side in (sources, targets))


def batch_of(sources):
    return Buckets(512, 64).pad(*sides(sources), Words())


def swapper_for(sources, tokenizer=None, **options):
    sample, tokenizer = sides(sources), tokenizer or Words()
    alignment = WordAlignment(*sample, tokenizer)
    corpus = types.SimpleNamespace(sample=sample, tokenizer=tokenizer, alignment=alignment)
    return kt.WordSwaps(corpus, **{"share": 1} | options)


@pytest.fixture(scope="module")
def sentences():
    rng = np.random.default_rng(0)
    rows = [[ARTICLE, *(rng.choice(kind) for kind in KINDS)] for _ in range(3000)]
    for i in range(100):
        rows[i][2] = (TOKEN, BYTE)[i % 2]
    return rows


@pytest.fixture(scope="module")
def swapper(sentences):
    return swapper_for(sentences)


@pytest.mark.parametrize(("step", "share"), [(0, 1), (50, 1), (78, 0.3), (90, 0), (99, 0)])
def test_swaps_give_right_translations_with_the_same_grammar_and_fade(sentences, step, share):
    swapper = swapper_for(sentences, progress=lambda step: step / 100)
    batch = batch_of(sentences[100:])
    (source, target_in), labels = swapper(batch, np.random.default_rng(0), step)
    (_, right_in), right = batch_of(source[:, :-1].tolist())
    np.testing.assert_array_equal(labels, right)
    np.testing.assert_array_equal(target_in, right_in)
    assert (source[:, 0] == ARTICLE).all()
    assert ((source[:, 1:4] - 4) // 30 == [0, 1, 2]).mean() > 0.98  # each keeps its kind
    assert (source != batch[0][0])[:, 1:4].mean() == pytest.approx(share, abs=0.02)
    np.testing.assert_array_equal(batch[1], batch_of(sentences[100:])[1])  # it made a copy


def test_tokens_bytes_and_repeated_words_stay(swapper):
    batch = batch_of([[ARTICLE, TOKEN, BYTE], [40, 40], [ARTICLE]])
    (source, _), labels = swapper(batch, np.random.default_rng(0), 0)
    np.testing.assert_array_equal(source, batch[0][0])
    np.testing.assert_array_equal(labels, batch[1])


def test_the_start_of_a_word_is_not_swapped_for_an_ending(sentences):
    tokenizer = Words()
    tokenizer.vocabulary[::2] = [piece.lstrip("▁") for piece in tokenizer.vocabulary[::2]]
    batch = batch_of(sentences[100:])
    (source, _), _ = swapper_for(sentences, tokenizer)(batch, np.random.default_rng(0), 0)
    assert (source != batch[0][0]).any() and (source % 2 == batch[0][0] % 2).all()


@given(st.lists(st.lists(st.integers(4, 12), min_size=1, max_size=5), min_size=1, max_size=8))
def test_any_corpus_can_be_swapped_and_keeps_its_lengths(rows):
    batch = batch_of(rows)
    swapper = swapper_for(rows + [[ARTICLE]] * 10 * len(rows[0]))
    (source, _), labels = swapper(batch, np.random.default_rng(0), 0)
    for before, after in ((batch[0][0], source), (batch[1], labels)):
        np.testing.assert_array_equal(np.minimum(before, 4), np.minimum(after, 4))


@pytest.mark.slow
def test_train_swaps_until_the_fade_and_samples_the_vocabulary(tmp_path, monkeypatch):
    changed, samples = [], []
    swap, draw = kt.WordSwaps.__call__, kt.VocabularySampler.draw

    def spy(self, batch, *more):
        new = swap(self, batch, *more)
        changed.append((new[1] != batch[1]).any())
        return new

    monkeypatch.setattr(kt.WordSwaps, "__call__", spy)
    monkeypatch.setattr(kt.VocabularySampler, "draw", lambda *x: samples.append(x[0]) or draw(*x))
    kt.train(kt.demo_pairs(500), tmp_path, steps=10, swaps=1, sampled_pieces=50, **SMALL)
    assert any(changed[:5]) and not any(changed[9:])
    assert samples[0].chances.sum() == pytest.approx(50)
