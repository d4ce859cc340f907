"""The word alignment, and the synthetic pairs that are made from it."""

import collections

import numpy as np
import pytest

import keras_transformer as kt
from keras_transformer.data import alignment
from keras_transformer.data.batching import Sequences
from keras_transformer.data.synthetic_pairs import make_synthetic_pairs
from keras_transformer.text.reserved import TOKENS


def test_the_posteriors_are_those_of_ibm_model_1_written_with_loops():
    rng = np.random.default_rng(0)
    sources = [rng.integers(6, size=rng.integers(1, 5)).tolist() for _ in range(30)]
    targets = [[6 + i for i in row[::-1]] + [12] * rng.integers(2) for row in sources]

    def posteriors(words, others, table, nulls):
        for j, word in enumerate(words):
            places = (np.arange(len(others)) + 0.5) / len(others)
            prior = np.exp(-2 * np.abs(places - (j + 0.5) / len(words)))
            joint = 0.95 * prior / prior.sum() * [table[word, other] for other in others]
            yield word, joint / (joint.sum() + 0.05 * nulls[word])

    table, nulls = collections.defaultdict(lambda: 1.0), np.ones(13)
    for _ in range(5):
        counts, alone = np.zeros((13, 13)), np.zeros(13)
        for source, target in zip(sources, targets, strict=True):
            for word, shares in posteriors(target, source, table, nulls):
                np.add.at(counts[word], source, shares)
                alone[word] += 1 - shares.sum()
        table, nulls = counts / (counts.sum(0) + 2), alone / alone.sum()

    sides = Sequences.of(sources), Sequences.of(targets)
    found = alignment.Aligner(*sides, 13).posteriors()[1].toarray()
    for source, target, i, j in zip(sources, targets, *(x.starts for x in sides), strict=True):
        expected = np.transpose([shares for _, shares in posteriors(target, source, table, nulls)])
        block = found[i : i + len(source), j : j + len(target)]
        np.testing.assert_allclose(block, np.where(block > 0, expected, 0), atol=1e-4)
        assert (expected[block == 0] <= 0.0201).all()


@pytest.mark.parametrize("cells", [6_000_000, 8000])
def test_reordered_compound_and_split_words_are_found(cells, monkeypatch):
    monkeypatch.setattr(alignment, "MAX_CELLS", cells)
    rng, pairs = np.random.default_rng(0), []
    words = [a + b + "n" for a in ("ba", "di", "ko", "mu", "se") for b in ("ra", "ti", "lo", "vu")]

    def translate(text):  # it reverses the words, and has two for the first
        return " ".join(text.split()[::-1]).upper().replace("BARAN", "OF ZED")

    for _ in range(400):
        source = " ".join(rng.choice(words, 4, replace=False))
        pairs.append((source, translate(source)))
    aligned = kt.Corpus(pairs, vocab_size=370, synthetic_pairs=0).alignment
    source, target = aligned.words
    assert {len(pieces) for pieces in source.pieces} > {1}
    found = [
        tuple(
            "".join(side.texts[x] for x in side.types[start:stop]).strip()
            for side, start, stop in ((source, a, b), (target, c, d))
        )
        for a, b, c, d in aligned.blocks
    ]
    assert len(found) > 0.9 * 1600 and ("baran", "OF ZED") in found
    assert all(target == translate(source) for source, target in found)


def test_synthetic_pairs_are_seeded_and_have_the_same_tokens_on_both_sides():
    aligned = kt.Corpus(kt.demo_pairs(1500), vocab_size=600).alignment
    made = make_synthetic_pairs(aligned, 1000, 0)
    assert made == make_synthetic_pairs(aligned, 1000, 0) != make_synthetic_pairs(aligned, 1000, 1)
    for pair in made:
        source, target = ([c for c in side if c in TOKENS] for side in pair)
        assert sorted(source) == sorted(target) and len(set(source)) == len(source)
        assert [c for c in source if c >= TOKENS[18]] == [c for c in target if c >= TOKENS[18]]
    assert ("Paris", "巴黎") in made and sum(TOKENS[0] in source for source, _ in made) > 20
    assert 500 < len(made) <= 1000 and len(make_synthetic_pairs(aligned, 10**6, 0)) <= 1500
