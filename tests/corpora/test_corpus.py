"""The tokenizer, the held-out split, shuffling and batches."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.corpora.survey import survey
from keras_transformer.data import encoded_corpus as corpus_module
from keras_transformer.data.batching import Buckets
from keras_transformer.data.encoded_corpus import EncodedCorpus

PAIRS = kt.demo_pairs(3000)


@pytest.fixture(scope="module")
def tokenizer():
    return kt.Tokenizer.train([*itertools.chain(*PAIRS[:30]), "Straße"])


@pytest.fixture(scope="module")
def in_graph(tokenizer):
    return tokenizer.in_graph()


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufdd0")))
@example("ß 🙂 你好，好吗？ ＡＢ ﬁ")
@example("  two  spaces\tand ▁ <unk> </s> <0x41> ")
def test_nothing_is_lost_in_python_or_in_the_graph(tokenizer, in_graph, text):
    ids = tokenizer.encode([text])
    assert tokenizer.decode(ids) == [text]
    assert tokenizer.encode([text] * 200) == ids * 200  # many texts take another path
    assert tokenizer.unk_id not in ids[0]
    assert in_graph.encode(tf.constant([text])).to_list() == ids
    assert in_graph.decode(tf.ragged.constant(ids)).numpy()[0].decode().lstrip() == text.lstrip()


def test_a_vocabulary_smaller_than_the_alphabet():
    texts = ["".join(chr(0x4E00 + i + j) for j in range(9)) for i in range(400)]
    with pytest.raises(kt.InputError, match="--vocab-size 300 is too small"):
        kt.Tokenizer.train(texts, 300)
    tokenizer = kt.Tokenizer.train(texts, 775)
    assert tokenizer.decode(tokenizer.encode(texts)) == texts


def test_a_large_alphabet_gets_a_larger_vocabulary():
    rng = np.random.default_rng(0)
    for alphabet, size in ((100, 5120), (1030, 6144)):
        rows = 0x4E00 + rng.integers(alphabet, size=(3000, 9))
        texts = ["".join(map(chr, row)) + end for row in rows for end in "xyz"]
        assert kt.Tokenizer.train(texts, None).vocab_size == size


def test_the_held_out_split_is_seeded_and_never_trained_on(tokenizer):
    pairs = PAIRS[:400] + [(source, "另一个") for source, _ in PAIRS[:400]]
    first, again, other = (survey(pairs, seed, hold_out=True).held_out for seed in (1, 1, 2))
    assert first == again != other and len(first) == 20
    sources = {source for source, _ in first}
    corpus = EncodedCorpus(
        pairs, tokenizer, Buckets(500, 99), expected_pairs=800, seed=0, held_out_sources=sources
    )
    assert (corpus.kept, corpus.dropped) == (760, {"held out for validation": 40})


def unpack(batches, tokenizer):
    return [
        pair
        for (source, _), labels in batches
        for pair in zip(tokenizer.decode(source), tokenizer.decode(labels), strict=True)
    ]


@pytest.fixture
def sorted_corpus(tokenizer, monkeypatch):
    monkeypatch.setattr(corpus_module, "PAIRS_IN_A_SHARD", 1000)
    monkeypatch.setattr(corpus_module, "_PAIRS_IN_A_CHUNK", 700)
    pairs = sorted(PAIRS, key=lambda pair: len(pair[0]))
    return EncodedCorpus(pairs, tokenizer, Buckets(400, 99), expected_pairs=3000, seed=0)


def test_each_epoch_has_every_pair_once_in_a_new_order(sorted_corpus, tokenizer):
    steps = sorted_corpus.steps_per_epoch
    batches = list(itertools.islice(sorted_corpus.batches(), 2 * steps))
    first, second = unpack(batches[:steps], tokenizer), unpack(batches[steps:], tokenizer)
    assert sorted(first) == sorted(second) == sorted(PAIRS) and first != second
    lengths = [source.shape[1] for (source, _), _ in batches[:steps]]
    assert abs(np.corrcoef(lengths, range(steps))[0, 1]) < 0.2
    for (source, target_in), labels in batches:
        assert max(source.size, labels.size) <= 400
        assert (target_in[:, 0] == tokenizer.bos_id).all()
        np.testing.assert_array_equal(target_in[:, 1:], np.where(labels[:, 1:], labels[:, :-1], 0))


@given(st.integers(0, 400))
def test_a_step_number_gives_the_place_in_the_data(sorted_corpus, step):
    unbroken = next(itertools.islice(sorted_corpus.batches(), step, None))
    np.testing.assert_array_equal(next(sorted_corpus.batches(step))[1], unbroken[1])


def test_batches_for_xla_have_few_shapes(tokenizer):
    buckets = Buckets(400, 256, fixed_shapes=True)
    corpus = EncodedCorpus(PAIRS, tokenizer, buckets, expected_pairs=3000, seed=0)
    batches = itertools.islice(corpus.batches(), 2 * corpus.steps_per_epoch)
    assert len({(x[0].shape, y.shape) for x, y in batches}) <= len(buckets.lengths) <= 12


def test_make_dataset(tokenizer):
    dataset = kt.make_dataset([*PAIRS[:200], ("", "空")], tokenizer, batch_tokens=300)
    first, second = (unpack(dataset.as_numpy_iterator(), tokenizer) for _ in range(2))
    assert sorted(first) == sorted(second) == sorted(PAIRS[:200]) and first != second
    with pytest.raises(kt.InputError, match="Pair 1 is over the limit of 3"):
        kt.make_dataset(PAIRS, tokenizer, max_seq_len=3)
