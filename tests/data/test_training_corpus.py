"""`Corpus`: its batches, its dataset and the user's transforms."""

import itertools

import keras
import numpy as np
import pytest
from helpers import small_model

import keras_transformer as kt
from keras_transformer.data import word_alignment

PAIRS = kt.demo_pairs(200)


@pytest.fixture(scope="module")
def corpus():
    return kt.Corpus(PAIRS, batch_tokens=600)


def word_dropout(batch, rng, step):
    (source, target_in), labels = batch
    return (np.where((source > 3) & (rng.random(source.shape) < 0.3), 1, source), target_in), labels


def test_an_epoch_has_each_pair_and_the_synthetic_ones(corpus):
    epoch = itertools.islice(corpus.batches(), corpus.steps_per_epoch)
    targets = [text for _, labels in epoch for text in corpus.tokenizer.decode(labels)]
    assert len(targets) == len(PAIRS) + corpus.synthetic_count
    assert 10 < corpus.synthetic_count <= 40 and corpus.preparation.reserved_tokens
    assert len({target for _, target in PAIRS} & set(targets)) > 0.4 * len(PAIRS)  # or has spans


def test_without_preparation_the_pairs_stay_as_they_are():
    pairs = [(f"See\xa0%s {source}", f"%s {target}") for source, target in PAIRS]
    corpus = kt.Corpus(pairs, prepare=False)
    epoch = itertools.islice(corpus.batches(), corpus.steps_per_epoch)
    sources = [text for (source, _), _ in epoch for text in corpus.tokenizer.decode(source)]
    assert sorted(sources) == sorted(source for source, _ in pairs)
    assert not corpus.preparation.enabled


def test_fit_gets_one_epoch_after_another(corpus):
    model, seen = small_model(corpus.tokenizer.vocab_size), []
    model.compile("sgd", kt.SmoothedCrossentropy(), run_eagerly=True)
    model.train_step = lambda batch: (
        seen.append(keras.tree.map_structure(np.array, batch)) or {"loss": 0.0}
    )
    dataset = corpus.dataset(transforms=[word_dropout])
    next(iter(dataset))  # a look at it uses up no epoch
    model.fit(dataset, epochs=3, shuffle=False, verbose=0)
    expected = itertools.islice(corpus.batches(transforms=[word_dropout]), 3 * len(dataset))
    np.testing.assert_equal(seen, list(expected))


def test_a_transforms_draws_follow_from_the_step(corpus):
    plain, changed = (
        list(itertools.islice(corpus.batches(transforms=x), 9)) for x in ([], [word_dropout])
    )
    assert all((a[0][0] != b[0][0]).any() for a, b in zip(plain, changed, strict=True))
    np.testing.assert_equal(next(corpus.batches(7, transforms=[word_dropout])), changed[7])


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda batch, rng, step: None, "Received: NoneType"),
        (lambda batch, rng, step: (batch[0], batch[1][:, 1:]), "of shapes"),
    ],
)
def test_a_transform_that_returns_no_batch_is_named(corpus, transform, cause):
    with pytest.raises(kt.InputError, match=f"The transform .*lambda.*{cause}"):
        corpus.dataset(transforms=[transform])


def test_the_words_are_aligned_once(monkeypatch):
    made, aligner = [], word_alignment.Aligner
    monkeypatch.setattr(word_alignment, "Aligner", lambda *x: made.append(x) or aligner(*x))
    corpus = kt.Corpus(PAIRS)
    corpus.initialize(small_model(corpus.tokenizer.vocab_size, rotary=True))
    next(corpus.batches(rare_words=kt.RareWords(corpus)))
    assert len(made) == 1


def test_bad_pairs():
    for pairs, cause in (
        [["ab"], "Pair 1 is not"],
        [[("a", None)], "Pair 1"],
        [[("a", " ")], "no"],
    ):
        with pytest.raises(kt.InputError, match=cause):
            kt.Corpus(pairs)
    with pytest.raises(kt.InputError, match="All pairs have more than max_seq_len=2"):
        kt.Corpus([("a b c", "d e f")], max_seq_len=2)
    with pytest.warns(UserWarning, match="1 pairs have more than max_seq_len=99"):
        kt.Corpus([*PAIRS, ("a " * 99, "b")], max_seq_len=99)
