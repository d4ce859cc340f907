"""Batches by token budget: sentences of like length share a batch, so little of it is padding."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

Batch = tuple[tuple[np.ndarray, np.ndarray], np.ndarray]  # (source, target_in), labels


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each, one after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class Sequences:
    """Rows of ids of different lengths, in one flat array."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self.ids, self.lengths = ids, lengths
        self.starts = np.cumsum(lengths) - lengths

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        """Pack lists of ids."""
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return cls(ids, np.fromiter(map(len, rows), np.int32))

    def __len__(self) -> int:
        return len(self.lengths)

    def row(self, index: int) -> list[int]:
        """The ids of one row."""
        return self.ids[self.starts[index] :][: self.lengths[index]].tolist()

    def select(self, rows: np.ndarray) -> "Sequences":
        """The given rows, in the given order."""
        lengths = self.lengths[rows]
        return Sequences(self.ids[ranges(self.starts[rows], lengths)], lengths)

    def without_end_tokens(self) -> "Sequences":
        """Each row but for its last id."""
        return Sequences(self.ids[ranges(self.starts, self.lengths - 1)], self.lengths - 1)

    def replaced(
        self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, new: "Sequences"
    ) -> "Sequences":
        """A copy with each row of `new` in place of `row[start:stop]`. Those must not overlap."""
        firsts, sizes = self.starts[rows] + starts, stops - starts
        kept = np.delete(np.arange(len(self.ids)), ranges(firsts, sizes))
        order = np.argsort(np.append(kept, np.repeat(firsts, new.lengths)), kind="stable")
        lengths = self.lengths.copy()
        np.add.at(lengths, rows, new.lengths - sizes)
        return Sequences(np.append(self.ids[kept], new.ids)[order], lengths)

    def padded(self, pad_id: int, shape: tuple[int, int] | None = None) -> np.ndarray:
        """An int32 matrix with one row for each sequence, or of the larger `shape`."""
        matrix = np.full(shape or (len(self), self.lengths.max(initial=0)), pad_id, np.int32)
        matrix[: len(self)][np.arange(matrix.shape[1]) < self.lengths[:, None]] = self.ids
        return matrix


class Buckets:
    """Ranges of length, each with the number of pairs that fits the token budget.

    Args:
        batch_tokens: The most tokens on either side of a batch, padding included. A pair that is
            longer than that has a batch to itself.
        max_length: The longest sequence.
        fixed_shapes: Use few buckets and pad each batch to its bucket's full shape, so that XLA
            compiles once for each bucket.
    """

    def __init__(self, batch_tokens: int, max_length: int, fixed_shapes: bool = False) -> None:
        self.max_length, self.fixed_shapes = max_length, fixed_shapes
        lengths, growth = [min(8, max_length)], 1.4 if fixed_shapes else 1.1
        while lengths[-1] < max_length:
            lengths.append(min(max_length, max(lengths[-1] + 1, int(lengths[-1] * growth))))
        self.lengths = np.array(lengths)
        self.sizes = np.maximum(1, batch_tokens // self.lengths)

    def assign(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> np.ndarray:
        """The bucket of each pair."""
        return np.searchsorted(self.lengths, np.maximum(source_lengths, target_lengths))

    def count_batches(self, pairs_in_bucket: np.ndarray) -> np.ndarray:
        """How many batches `group` makes of each bucket."""
        return -(-pairs_in_bucket // self.sizes)

    def group(
        self, source_lengths: np.ndarray, target_lengths: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Deal every pair into one batch. Returns the batches' row numbers, in random order."""
        buckets = self.assign(source_lengths, target_lengths)
        counts = self.count_batches(np.bincount(buckets, minlength=len(self.lengths)))
        batches = []
        for bucket in np.flatnonzero(counts):
            rows = rng.permutation(np.flatnonzero(buckets == bucket))
            batches += np.array_split(rows, counts[bucket])
        return [batches[index] for index in rng.permutation(len(batches))]

    def room(self, lengths: np.ndarray) -> np.ndarray:
        """The length that each pair may grow to. With fixed shapes it must stay in its bucket."""
        if self.fixed_shapes:
            return self.lengths[self.assign(lengths, lengths)]
        return np.full(len(lengths), self.max_length)

    def regroup(
        self, batches: list[np.ndarray], before: np.ndarray, now: np.ndarray
    ) -> list[np.ndarray]:
        """As many `batches`, of the same sizes, for pairs whose greater lengths have changed."""
        rows = np.concatenate(batches)
        regrouped = np.empty_like(rows)  # the nth shortest pair takes the place of the nth shortest
        ranks = [
            np.argsort(np.searchsorted(self.lengths, x[rows]), kind="stable") for x in (before, now)
        ]
        regrouped[ranks[0]] = rows[ranks[1]]
        return np.split(regrouped, np.cumsum([len(batch) for batch in batches])[:-1])

    def pad(self, sources: Sequences, targets: Sequences, tokenizer: Tokenizer) -> Batch:
        """Make a batch. The decoder's input is the labels moved right, behind the start token."""
        shape = None
        if self.fixed_shapes:
            bucket = self.assign(sources.lengths, targets.lengths).max()
            shape = self.sizes[bucket], self.lengths[bucket]
        labels = targets.padded(tokenizer.pad_id, shape)
        target_in = np.roll(labels, 1, axis=1)
        target_in[labels == tokenizer.pad_id] = tokenizer.pad_id
        target_in[:, 0] = tokenizer.bos_id
        return (sources.padded(tokenizer.pad_id, shape), target_in), labels


def as_dataset(batches: Callable[[], Iterator[Batch]]) -> Any:
    """A `tf.data.Dataset` of what the function `batches` yields."""
    import tensorflow as tf

    ids = tf.TensorSpec([None, None], tf.int32)
    source = tf.data.Dataset.from_generator(batches, output_signature=((ids, ids), ids))
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread sleeps for up to a minute, and `fit` waits for it
    dataset = source.with_options(options)
    # An unfinished iterator calls back into `source` as it is freed. TensorFlow 2.22 prints errors
    # if one garbage collection takes both, so `source` is kept until that collection is under way.
    weakref.finalize(dataset, lambda _: None, source)
    return dataset


def make_dataset(
    pairs: Iterable[Pair],
    tokenizer: Tokenizer,
    *,
    batch_tokens: int = 2048,
    max_seq_len: int = 1024,
    seed: int = 0,
) -> Any:
    """Turn pairs of sentences into a `tf.data.Dataset` of `((source, target_in), labels)`.

    The corpus is held in memory, and shuffled anew for each epoch. Pairs with a blank side are left
    out; one of more than `max_seq_len` tokens is an error.
    """
    import tensorflow as tf

    numbered = [(number, pair) for number, pair in enumerate(pairs, start=1) if all(pair)]
    if not numbered:
        raise InputError("There is no pair with text on both sides.")
    sources = Sequences.of(tokenizer.encode([pair[0] for _, pair in numbered]))
    targets = Sequences.of(tokenizer.encode([pair[1] for _, pair in numbered], target=True))
    for row in np.flatnonzero(np.maximum(sources.lengths, targets.lengths) > max_seq_len):
        raise InputError(f"Pair {numbered[row][0]} is over the limit of {max_seq_len} tokens.")
    buckets, rng = Buckets(batch_tokens, max_seq_len), np.random.default_rng(seed)

    def batches() -> Iterator[Batch]:
        for rows in buckets.group(sources.lengths, targets.lengths, rng):
            yield buckets.pad(sources.select(rows), targets.select(rows), tokenizer)

    steps = len(buckets.group(sources.lengths, targets.lengths, rng))
    return as_dataset(batches).apply(tf.data.experimental.assert_cardinality(steps)).prefetch(2)
