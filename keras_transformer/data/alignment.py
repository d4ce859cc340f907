"""Which words of a pair translate each other: IBM model 1 both ways, with a diagonal prior."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Words = Sequence[Any]  # words, or the ids of pieces
MAX_WORDS = 80  # on either side of a pair
MAX_CELLS = 6_000_000  # pairs of words to learn from, which bounds the time and the memory
_ROUNDS = 5
_NULL = 0.05  # the prior that a word translates nothing
_TENSION = 2.0  # how fast the prior falls away from the diagonal
_LONGEST_BLOCK = 4


class Block(NamedTuple):
    """Source words `start:stop` and target words `first:last` translate each other."""

    start: int
    stop: int
    first: int
    last: int


class _Cells(NamedTuple):
    """Each source word with each target word of its pair, row by row."""

    keys: np.ndarray  # both words' ids in one number
    words: tuple[np.ndarray, np.ndarray]  # the ids of the source words and of the target words
    owners: tuple[np.ndarray, np.ndarray]  # each cell's places in those two
    closeness: np.ndarray


class Aligner:
    """Learns from the first of `pairs` that fit `MAX_CELLS`, and then aligns any pair."""

    def __init__(self, pairs: Iterable[tuple[Words, Words]]) -> None:
        sample, cells = [], 0
        for source, target in filter(fits, pairs):
            if (cells := cells + len(source) * len(target)) > MAX_CELLS:
                break
            sample.append((source, target))
        counts = [collections.Counter(w for pair in sample for w in pair[side]) for side in (0, 1)]
        self._ids = [{word: i for i, word in enumerate(count, start=1)} for count in counts]
        self.source_shares = {word: n / counts[0].total() for word, n in counts[0].items()}
        found = self._cells(sample)
        self._keys, entries = np.unique(found.keys, return_inverse=True)
        self._tables = [np.ones(len(self._keys) + 1, "float32") for _ in counts]
        self._nulls = [np.ones(len(ids) + 1, "float32") for ids in self._ids]
        for side, _ in itertools.product((0, 1), range(_ROUNDS if sample else 0)):
            self._improve(found, entries, side)
        agreed = np.minimum(*(self._posteriors(found, entries, side)[0] for side in (0, 1)))
        self._counts = np.bincount(entries, agreed)

    def blocks(self, pairs: Sequence[tuple[Words, Words]]) -> list[list[Block]]:
        """The sure links of each pair, in the source's order. All pairs must fit."""
        if not (len(pairs) and len(self._keys)):
            return [[] for _ in pairs]
        cells = self._cells(pairs)
        entries = np.searchsorted(self._keys, cells.keys).clip(max=len(self._keys) - 1)
        entries[self._keys[entries] != cells.keys] = len(self._keys)  # never seen together
        shares = [self._posteriors(cells, entries, side)[0] for side in (0, 1)]
        ends = np.cumsum([len(source) * len(target) for source, target in pairs])[:-1]
        return [
            _blocks(one.reshape(len(source), -1), other.reshape(len(source), -1))
            for (source, _), one, other in zip(
                pairs, *(np.split(share, ends) for share in shares), strict=True
            )
        ]

    def links(self) -> tuple[list[Any], list[Any], np.ndarray]:
        """Source words, target words, and how often the two were taken to translate each other."""
        linked = self._counts > 0.05
        words = [np.array([None, *ids], object) for ids in self._ids]
        keys = self._keys[linked]
        return (
            words[0][keys >> 32].tolist(),
            words[1][keys & 0xFFFFFFFF].tolist(),
            self._counts[linked],
        )

    def _cells(self, pairs: Sequence[tuple[Words, Words]]) -> _Cells:
        words, lengths, places = [], [], []
        for side, ids in enumerate(self._ids):
            words.append(np.array([ids.get(w, 0) for pair in pairs for w in pair[side]], "int64"))
            lengths.append(np.array([len(pair[side]) for pair in pairs], "int32"))
            length = np.repeat(lengths[side], lengths[side])
            places.append(((_ranges(lengths[side]) + 0.5) / length).astype("float32"))
        widths = np.repeat(lengths[1], lengths[0])  # for each source word, its pair's target words
        firsts = np.repeat(np.cumsum(lengths[1], dtype="int32") - lengths[1], lengths[0])
        rows = np.repeat(np.arange(len(widths), dtype="int32"), widths)
        columns = firsts[rows] + _ranges(widths)
        closeness = np.exp(-_TENSION * np.abs(places[0][rows] - places[1][columns]))
        keys = words[0][rows] << 32 | words[1][columns]
        return _Cells(keys, (words[0], words[1]), (rows, columns), closeness)

    def _posteriors(
        self, cells: _Cells, entries: np.ndarray, side: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """How likely each word of `side` is to come from each word of the other, and from none."""
        owners = cells.owners[side]
        prior = cells.closeness / np.bincount(owners, cells.closeness)[owners]
        joint = (1 - _NULL) * prior * self._tables[side][entries]
        null = _NULL * self._nulls[side][cells.words[side]] + 1e-12
        totals = np.bincount(owners, joint) + null
        return joint / totals[owners], null / totals

    def _improve(self, cells: _Cells, entries: np.ndarray, side: int) -> None:
        linked, alone = self._posteriors(cells, entries, side)
        counts = np.bincount(entries, linked)
        given = self._keys >> 32 if side else self._keys & 0xFFFFFFFF
        # The extra count keeps a rare word from collecting all the words beside it.
        table = counts / (np.bincount(given, counts) + 2)[given]
        self._tables[side] = np.append(table, 0).astype("float32")
        nulls = np.bincount(cells.words[side], alone, len(self._nulls[side]))
        self._nulls[side] = (nulls / nulls.sum()).astype("float32")


def fits(pair: tuple[Words, Words]) -> bool:
    """Whether a pair can be aligned."""
    return all(0 < len(words) <= MAX_WORDS for words in pair)


def _ranges(lengths: np.ndarray) -> np.ndarray:
    """0 to `length - 1`, for one length after another."""
    starts = np.cumsum(lengths, dtype="int32") - lengths
    return np.arange(lengths.sum(), dtype="int32") - np.repeat(starts, lengths)


def _blocks(of_source: np.ndarray, of_target: np.ndarray) -> list[Block]:
    """Grow each link that both directions make by the words that one of them adds.

    That joins "tennis ball" to "Tennisball", and "school" to both characters of 学校.
    """
    links = (of_source > 0.5) | (of_target > 0.5)
    sure = (np.minimum(of_source, of_target) > 0.25) & (np.maximum(of_source, of_target) > 0.7)
    blocks = set()
    for i, j in np.argwhere(sure).tolist():
        rows, columns = np.flatnonzero(links[:, j]), np.flatnonzero(links[i])
        block = Block(int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1)
        inside = links[block.start : block.stop, block.first : block.last].sum()
        closed = links[rows].sum() == inside == links[:, columns].sum()
        sizes = [block.stop - block.start, block.last - block.first]
        if closed and sizes == [len(rows), len(columns)] and max(sizes) <= _LONGEST_BLOCK:
            blocks.add(block)
    return sorted(blocks)
