"""Putting rare words in the place of common ones while training."""

import collections
import itertools

import numpy as np
import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.data.batching import Buckets, Sequences
from keras_transformer.data.encoded_corpus import EncodedCorpus
from keras_transformer.data.rare_words import RareWords

SYLLABLES = ["".join(x) for x in itertools.product("bdgklmpst", "aiou")]
NOUNS = ["".join(x) for x in itertools.product(SYLLABLES, repeat=2)][::5]
COMMON, RARE = NOUNS[:80], NOUNS[80:140]


def translate(source):
    """A noun is doubled, and has one of two genders."""
    nouns = source.split()[1::3]
    return " und ".join(f"{'der' if x[-1] in 'ai' else 'das'} {(2 * x).title()}" for x in nouns)


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    nouns = rng.permutation(COMMON * 70 + RARE * 6).reshape(-1, 2)
    sources = [f"the {first} and the {second}" for first, second in nouns]
    return [(source, translate(source)) for source in sources]


@pytest.fixture(scope="module")
def tokenizer(pairs):
    return kt.Tokenizer.train([text for pair in pairs for text in pair], 480)


@pytest.fixture(scope="module")
def rare_words(pairs, tokenizer):
    sides = zip(*pairs, strict=True)
    return RareWords(tuple(Sequences.of(tokenizer.encode(side)) for side in sides), tokenizer)


def rows_of(sequences):
    return [sequences.row(i) for i in range(len(sequences))]


@pytest.mark.parametrize("times", [0, 4, 10])
def test_rare_words_come_more_often_in_right_translations(rare_words, tokenizer, times):
    varied = rare_words(times, 99, np.random.default_rng(0))
    sources, targets = (tokenizer.decode(rows_of(side)) for side in varied)
    assert targets == [translate(source) for source in sources]
    assert rows_of(varied[1]) == tokenizer.encode(targets)
    counts = collections.Counter(" ".join(sources).split())
    assert min(counts[word] for word in RARE) >= 6
    assert np.mean([counts[word] - 6 for word in RARE]) == pytest.approx(times, rel=0.15)


def test_no_pair_grows_past_the_limit(rare_words):
    plain, free, bound = (
        rare_words(*settings, np.random.default_rng(0))[1].lengths
        for settings in ((0, 99), (10, 99), (10, 13))
    )
    assert ((free > 13) & (free > plain)).any() and (bound != plain).any()
    assert ((bound <= 13) | (bound == plain)).all()


@given(st.lists(st.tuples(*[st.text("ab 学①.", max_size=9)] * 2), min_size=1, max_size=4))
def test_a_corpus_with_no_common_words_stays_as_it_is(tokenizer, texts):
    sample = tuple(Sequences.of(tokenizer.encode(side)) for side in zip(*texts, strict=True))
    varied = RareWords(sample, tokenizer)(8, 99, np.random.default_rng(0))
    assert [rows_of(side) for side in varied] == [rows_of(side) for side in sample]


IDS = st.lists(st.integers(0, 9), max_size=3)
PARTS = st.tuples(IDS.filter(len), st.none() | IDS)  # what is there, and what replaces it


@given(st.lists(st.lists(PARTS, max_size=4), max_size=4), st.randoms())
def test_replacing_is_the_same_as_joining_lists(rows, random):
    changes = []
    for row, parts in enumerate(rows):
        ends = itertools.accumulate(len(old) for old, _ in parts)
        for (old, new), end in zip(parts, ends, strict=True):
            changes += [] if new is None else [(row, end - len(old), end, new)]
    random.shuffle(changes)
    places = np.array([change[:3] for change in changes], int).reshape(-1, 3).T
    before = Sequences.of([[i for old, _ in parts for i in old] for parts in rows])
    after = before.replaced(*places, Sequences.of([change[3] for change in changes]))
    assert rows_of(after) == [
        [i for old, new in parts for i in (old if new is None else new)] for parts in rows
    ]


def test_a_varied_epoch_has_each_pair_once_with_little_padding_and_resumes(pairs, tokenizer):
    corpus = EncodedCorpus(pairs, tokenizer, Buckets(256, 64), expected_pairs=len(pairs), seed=0)
    count = corpus.steps_per_epoch
    plain, varied = (
        [labels for _, labels in itertools.islice(corpus.batches(0, times), 2 * count)]
        for times in (0, 10)
    )
    assert list(map(len, varied)) == list(map(len, plain))
    first, second, own = (
        collections.Counter(text for labels in epoch for text in tokenizer.decode(labels))
        for epoch in (varied[:count], varied[count:], plain[:count])
    )
    assert 0.1 < (own - first).total() / len(pairs) < 0.25 and first != second
    assert sum((x == 0).sum() for x in varied) < 0.02 * sum(x.size for x in varied)
    np.testing.assert_array_equal(next(corpus.batches(count + 3, 10))[1], varied[count + 3])
    corpus.close()


@pytest.mark.slow
def test_train_ends_on_the_corpus_own_sentences(tmp_path, monkeypatch, pairs):
    steps, asked = EncodedCorpus.steps, []

    def spy(self, step, rare_words=0):
        for group in steps(self, step, rare_words):
            asked.append(rare_words)
            yield group

    monkeypatch.setattr(EncodedCorpus, "steps", spy)
    kt.train(pairs, tmp_path, steps=20, rare_words=3, **SMALL)
    assert asked[:20] == [3] * 18 + [0] * 2
