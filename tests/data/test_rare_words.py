"""Putting rare words in the place of common ones while training."""

import collections
import itertools

import numpy as np
import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.data.batching import Sequences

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
def corpus(pairs, tokenizer):
    return kt.Corpus(pairs, tokenizer, batch_tokens=256, max_seq_len=64)


def vary(corpus, times, limit):
    sample = corpus.encoded.sample()
    room = np.full(len(sample[0]), limit)
    return kt.RareWords(corpus, times)(*sample, room, np.random.default_rng(0))


def rows_of(sequences):
    return [sequences.row(i) for i in range(len(sequences))]


@pytest.mark.parametrize("times", [0, 4, 10])
def test_rare_words_come_more_often_in_right_translations(corpus, tokenizer, times):
    varied = vary(corpus, times, 99)
    sources, targets = (tokenizer.decode(rows_of(side)) for side in varied)
    assert targets == [translate(source) for source in sources]
    assert rows_of(varied[1]) == tokenizer.encode(targets)
    counts = collections.Counter(" ".join(sources).split())
    assert min(counts[word] for word in RARE) >= 6
    assert np.mean([counts[word] - 6 for word in RARE]) == pytest.approx(times, rel=0.15)


def test_no_pair_grows_past_the_limit(corpus):
    plain, free, bound = (
        vary(corpus, *settings)[1].lengths for settings in ((0, 99), (10, 99), (10, 13))
    )
    assert ((free > 13) & (free > plain)).any() and (bound != plain).any()
    assert ((bound <= 13) | (bound == plain)).all()


@given(st.lists(st.tuples(*[st.text("ab 学①.", max_size=9)] * 2), min_size=1, max_size=4))
def test_a_corpus_with_no_common_words_stays_as_it_is(tokenizer, texts):
    corpus = kt.Corpus([*texts, ("a", "b")], tokenizer)
    sample, varied = corpus.encoded.sample(), vary(corpus, 8, 99)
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


def test_a_varied_epoch_has_each_pair_once_with_little_padding_and_resumes(
    pairs, tokenizer, corpus
):
    count, rare_words = corpus.steps_per_epoch, kt.RareWords(corpus, 10)
    plain, varied = (
        [labels for _, labels in itertools.islice(corpus.batches(rare_words=x), 2 * count)]
        for x in (None, rare_words)
    )
    assert list(map(len, varied)) == list(map(len, plain))
    first, second, own = (
        collections.Counter(text for labels in epoch for text in tokenizer.decode(labels))
        for epoch in (varied[:count], varied[count:], plain[:count])
    )
    assert 0.1 < (own - first).total() / len(pairs) < 0.25 and first != second
    assert sum((x == 0).sum() for x in varied) < 0.02 * sum(x.size for x in varied)
    resumed = next(corpus.batches(count + 3, rare_words=rare_words))
    np.testing.assert_array_equal(resumed[1], varied[count + 3])

    rare_words.stop = count + 5
    stopped = itertools.islice(corpus.batches(rare_words=rare_words), 2 * count)
    np.testing.assert_equal([y for _, y in stopped], varied[: count + 5] + plain[count + 5 :])


def test_varied_batches_keep_their_fixed_shapes(pairs, tokenizer):
    corpus = kt.Corpus(pairs, tokenizer, batch_tokens=256, max_seq_len=64, fixed_shapes=True)
    plain, varied = (
        [y for _, y in itertools.islice(corpus.batches(rare_words=x), corpus.steps_per_epoch)]
        for x in (None, kt.RareWords(corpus, 10))
    )
    assert {y.shape for y in varied} <= {y.shape for y in plain}
    texts = [collections.Counter(sum(map(tokenizer.decode, x), [])) for x in (plain, varied)]
    assert (texts[0] - texts[1]).total() > 0.05 * len(pairs)


@pytest.mark.slow
def test_train_ends_on_the_corpus_own_sentences(tmp_path, pairs):
    seen = []

    def spy(batch, rng, step):
        seen.append(batch[0][0])
        return batch

    options = SMALL | {"made_pairs": 0, "vocab_size": 480, "transforms": [spy]}
    tokenizer = kt.train(pairs, tmp_path, steps=20, rare_words=20, **options).tokenizer
    own = {source for source, _ in pairs}
    is_own = [set(tokenizer.decode(source)) <= own for source in seen[1:]]  # the first is a check
    assert sum(is_own[:18]) < 3 and all(is_own[18:])
