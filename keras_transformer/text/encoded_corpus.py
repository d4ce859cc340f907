"""A tokenised corpus on disk, served as shuffled batches in bounded memory."""

import collections
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np

from keras_transformer.text.batching import Batch, Buckets, Sequences
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizer import Tokenizer

PAIRS_IN_A_SHARD = 100_000  # one shard is in memory at a time
_PAIRS_IN_A_CHUNK = 10_000
_CHARACTERS_IN_A_CHUNK = 4_000_000


class EncodedCorpus:
    """Pairs as token ids in a nameless temporary file, which vanishes with the process.

    The pairs are dealt at random into shards, so each shard is a fair sample even of a sorted file.
    An epoch visits the shards in a new order and shuffles each. Every epoch has the same number of
    batches, so a step number alone says where in the data a run stands.

    `rewrite` changes each pair before it is tokenised, and `make` adds pairs to a chunk of those.

    Attributes:
        read: The number of pairs read.
        kept: The number of pairs that are trained on.
        made: The number of pairs that `make` added.
        dropped: The number of the others, by reason.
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
        rewrite: Callable[[Pair], Pair] | None = None,
        make: Callable[[list[Pair]], list[Pair]] | None = None,
    ) -> None:
        self.tokenizer, self.buckets, self.seed = tokenizer, buckets, seed
        self.read = self.kept = self.made = 0
        self.dropped: collections.Counter[str] = collections.Counter()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        num_shards = max(1, math.ceil(expected_pairs / PAIRS_IN_A_SHARD))
        self._offsets: list[np.ndarray] = []  # for each chunk, where each shard's block starts
        counts = np.zeros((num_shards, len(buckets.lengths)), np.int64)
        rng = np.random.default_rng([seed, 0])
        for chunk in _chunks(self._with_text(pairs, held_out_sources)):
            chunk = list(map(rewrite, chunk)) if rewrite else chunk
            sources, targets = self._encode(chunk, make(chunk) if make else [])
            shards = rng.integers(num_shards, size=len(sources))
            np.add.at(counts, (shards, buckets.assign(sources.lengths, targets.lengths)), 1)
            offsets = []
            for shard in range(num_shards):
                offsets.append(self._file.tell())
                rows = np.flatnonzero(shards == shard)
                first, second = sources.select(rows), targets.select(rows)
                block: list[Any] = [
                    [len(rows)],
                    first.lengths,
                    second.lengths,
                    first.ids,
                    second.ids,
                ]
                self._file.write(np.concatenate(block).astype(np.int32).tobytes())
            self._offsets.append(np.array([*offsets, self._file.tell()]))
        self._batches_in_shard = buckets.count_batches(counts).sum(axis=1)
        self.steps_per_epoch = int(self._batches_in_shard.sum())

    def batches(self, first_step: int = 0) -> Iterator[Batch]:
        """Yield the batches of epoch after epoch, starting with that of step `first_step`."""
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
                for rows in self.buckets.group(sources.lengths, targets.lengths, rng)[skip:]:
                    yield self.buckets.pad(
                        sources.select(rows), targets.select(rows), self.tokenizer
                    )
                skip = 0

    def sample(self) -> tuple[Sequences, Sequences]:
        """The sources and the targets of one shard."""
        return self._load(0)

    def close(self) -> None:
        """Free the disk space."""
        self._file.close()

    def _with_text(self, pairs: Iterable[Pair], held_out_sources: Set[str]) -> Iterator[Pair]:
        for pair in pairs:
            self.read += 1
            if not all(pair):
                self.dropped["with a blank side" if any(pair) else "blank"] += 1
            elif pair[0] in held_out_sources:
                self.dropped["held out for validation"] += 1
            else:
                yield pair

    def _encode(self, chunk: list[Pair], made: list[Pair]) -> tuple[Sequences, Sequences]:
        pairs = chunk + made
        sources = Sequences.of(self.tokenizer.encode([pair[0] for pair in pairs]))
        targets = Sequences.of(self.tokenizer.encode([pair[1] for pair in pairs], target=True))
        limit = self.buckets.max_length
        rows = np.flatnonzero(np.maximum(sources.lengths, targets.lengths) <= limit)
        kept = int(np.count_nonzero(rows < len(chunk)))
        if kept < len(chunk):
            self.dropped[f"over the limit of {limit} tokens (--max-seq-len)"] += len(chunk) - kept
        self.kept, self.made = self.kept + kept, self.made + len(rows) - kept
        return sources.select(rows), targets.select(rows)

    def _load(self, shard: int) -> tuple[Sequences, Sequences]:
        blocks = []
        for offsets in self._offsets:
            self._file.seek(offsets[shard])
            block = np.frombuffer(self._file.read(offsets[shard + 1] - offsets[shard]), np.int32)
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
