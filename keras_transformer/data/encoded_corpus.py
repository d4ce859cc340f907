"""A tokenised corpus on disk, served as shuffled batches in bounded memory."""

import collections
import dataclasses
import itertools
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np

from keras_transformer.data.batching import Batch, Buckets, Sequences
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

PAIRS_IN_A_SHARD = 100_000  # one shard is in memory at a time
_PAIRS_IN_A_CHUNK = 10_000
_CHARACTERS_IN_A_CHUNK = 4_000_000

# From sources, targets and the most tokens that each pair may have, to new sources and targets.
Variation = Callable[
    [Sequences, Sequences, np.ndarray, np.random.Generator], tuple[Sequences, Sequences]
]


@dataclasses.dataclass
class Tally:
    """What became of the pairs of a corpus.

    Attributes:
        read: The number of pairs read.
        kept: The number of pairs that are trained on.
        in_an_epoch: How many of those an epoch has, with their repeats.
        dropped: The number of the others, by reason.
    """

    read: int = 0
    kept: int = 0
    in_an_epoch: int = 0
    dropped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


class EncodedCorpus:
    """Pairs as token ids in a nameless temporary file, which vanishes with the process.

    The pairs are dealt at random into shards, so each shard is a fair sample even of a sorted file.
    An epoch visits the shards in a new order and shuffles each. Every epoch has the same number of
    batches, so a step number alone says where in the data a run stands.

    `expected_pairs` is about how many an epoch will have, with those that `add` is still to get.
    """

    def __init__(
        self,
        pairs: Iterable[Pair],
        tokenizer: Tokenizer,
        buckets: Buckets,
        *,
        expected_pairs: int,
        seed: int,
        held_out_sources: Set[str] = frozenset(),
    ) -> None:
        self.tokenizer, self.buckets, self.seed = tokenizer, buckets, seed
        self._held_out_sources = held_out_sources
        self._file, self._reading = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[np.ndarray] = []  # for each chunk, where each shard's block starts
        num_shards = max(1, math.ceil(expected_pairs / PAIRS_IN_A_SHARD))
        self._counts = np.zeros((num_shards, len(buckets.lengths)), np.int64)
        self._rng = np.random.default_rng([seed, 0])
        self._tallies: list[Tally] = []
        self.in_targets = np.zeros(tokenizer.vocab_size, bool)  # for each piece
        self.add(pairs)

    def add(
        self,
        pairs: Iterable[Pair],
        times: float = 1.0,
        rewrite: Callable[[Pair], Pair] | None = None,
    ) -> Tally:
        """Take in a further corpus. An epoch has each of its pairs `times` times, on average.

        `rewrite` changes each pair before it is tokenised.
        """
        self._tallies.append(tally := Tally())
        for chunk in _chunks(self._with_text(pairs, tally)):
            sources, targets = self._encode(list(map(rewrite, chunk)) if rewrite else chunk, tally)
            self.in_targets[targets.ids] = True
            count = len(sources)
            order = np.arange(count) if times == 1 else self._rng.permutation(count)
            total = math.ceil(count * times)
            for start in range(0, total, PAIRS_IN_A_SHARD):
                rows = order[np.arange(start, min(total, start + PAIRS_IN_A_SHARD)) % count]
                self._deal(sources.select(rows), targets.select(rows))
            tally.in_an_epoch += total
        self._batches_in_shard = self.buckets.count_batches(self._counts).sum(axis=1)
        self.steps_per_epoch = int(self._batches_in_shard.sum())
        return tally

    @property
    def kept(self) -> int:
        """The number of pairs that are trained on, without repeats."""
        return sum(tally.kept for tally in self._tallies)

    @property
    def dropped(self) -> collections.Counter[str]:
        """The number of the others, by reason."""
        return sum((tally.dropped for tally in self._tallies), collections.Counter())

    def fullest_batches(self) -> list[tuple[int, int]]:
        """For each bucket in use, the most pairs in a batch and their greatest length."""
        counts, sizes = self._counts.max(axis=0), self.buckets.sizes
        rows = sizes if self.buckets.fixed_shapes else np.minimum(counts, sizes)
        return [(int(rows[i]), int(self.buckets.lengths[i])) for i in np.flatnonzero(counts)]

    def batches(self, first_step: int = 0, vary: Variation | None = None) -> Iterator[Batch]:
        """Yield the batches of epoch after epoch, after the first `first_step` of them.

        `vary` changes the pairs of the `sample` anew for each epoch.
        """
        first_epoch, skip = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            order = np.random.default_rng([self.seed, 1, epoch]).permutation(
                len(self._batches_in_shard)
            )
            for shard in order:
                if skip >= self._batches_in_shard[shard]:
                    skip -= self._batches_in_shard[shard]
                    continue
                sources, targets = self._load(shard)
                rng = np.random.default_rng([self.seed, 2, epoch, shard])
                groups = self.buckets.group(sources.lengths, targets.lengths, rng)
                if vary and shard == 0:
                    before = np.maximum(sources.lengths, targets.lengths)
                    sources, targets = vary(sources, targets, self.buckets.room(before), rng)
                    now = np.maximum(sources.lengths, targets.lengths)
                    groups = self.buckets.regroup(groups, before, now)
                for rows in groups[skip:]:
                    yield self.buckets.pad(
                        sources.select(rows), targets.select(rows), self.tokenizer
                    )
                skip = 0

    def sample(self) -> tuple[Sequences, Sequences]:
        """The sources and the targets of the first shard. Later pairs go to its end."""
        return self._load(0)

    def close(self) -> None:
        """Free the disk space."""
        self._file.close()

    def _with_text(self, pairs: Iterable[Pair], tally: Tally) -> Iterator[Pair]:
        for pair in pairs:
            tally.read += 1
            if not all(pair):
                tally.dropped["with a blank side" if any(pair) else "blank"] += 1
            elif pair[0] in self._held_out_sources:
                tally.dropped["held out for validation"] += 1
            else:
                yield pair

    def _encode(self, pairs: list[Pair], tally: Tally) -> tuple[Sequences, Sequences]:
        sources = Sequences.of(self.tokenizer.encode([pair[0] for pair in pairs]))
        targets = Sequences.of(self.tokenizer.encode([pair[1] for pair in pairs], target=True))
        limit = self.buckets.max_length
        rows = np.flatnonzero(np.maximum(sources.lengths, targets.lengths) <= limit)
        if too_long := len(pairs) - len(rows):
            tally.dropped[f"over the limit of {limit} tokens (--max-seq-len)"] += too_long
        tally.kept += len(rows)
        return sources.select(rows), targets.select(rows)

    def _deal(self, sources: Sequences, targets: Sequences) -> None:
        shards = self._rng.integers(len(self._counts), size=len(sources))
        np.add.at(self._counts, (shards, self.buckets.assign(sources.lengths, targets.lengths)), 1)
        offsets = []
        for shard in range(len(self._counts)):
            offsets.append(self._file.seek(0, os.SEEK_END))
            rows = np.flatnonzero(shards == shard)
            first, second = sources.select(rows), targets.select(rows)
            block: list[Any] = [[len(rows)], first.lengths, second.lengths, first.ids, second.ids]
            self._file.write(np.concatenate(block).astype(np.int32).tobytes())
        self._offsets.append(np.array([*offsets, self._file.tell()]))

    def _load(self, shard: int) -> tuple[Sequences, Sequences]:
        blocks = [[np.zeros(0, np.int32)] * 4]
        for offsets in self._offsets:
            with self._reading:  # each dataset reads on a thread of its own
                self._file.seek(offsets[shard])
                data = self._file.read(offsets[shard + 1] - offsets[shard])
            block = np.frombuffer(data, np.int32)
            count, block = block[0], block[1:]
            blocks.append(np.split(block, [count, 2 * count, 2 * count + block[:count].sum()]))
        source_lengths, target_lengths, sources, targets = map(
            np.concatenate, zip(*blocks, strict=True)
        )
        return Sequences(sources, source_lengths), Sequences(targets, target_lengths)


def _chunks(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    chunk, characters = [], 0
    for pair in pairs:
        chunk.append(pair)
        characters += len(pair[0]) + len(pair[1])
        if len(chunk) == _PAIRS_IN_A_CHUNK or characters > _CHARACTERS_IN_A_CHUNK:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
