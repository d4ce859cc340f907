"""What looks wrong in a corpus, pair by pair. It takes one pass, and a byte of memory a pair."""

import itertools
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Set
from typing import IO

import numpy as np

from keras_transformer.corpora.shifts import Shift, find_shifts
from keras_transformer.text.cleaning import Pair

# A pair may have several. It is dropped for the first.
FAULTS = (
    IN_VALIDATION := "also in the validation pairs",
    EQUAL := "with equal sides",
    SHIFTED := "in a stretch that seems shifted",
    LOPSIDED := "with an extreme length ratio",
    REPEATED := "repeating an earlier pair",
)
_BITS = {fault: 1 << place for place, fault in enumerate(FAULTS)}
_GREATEST_RATIO = 3  # against the corpus's usual one
_PAIRS_IN_A_CHUNK, _PAIRS_IN_A_BLOCK, _HASHES_AT_ONCE = 2000, 200_000, 1_000_000
_RECORD = np.dtype(
    [("hash", "i8"), ("line", "i8"), ("size", "f4", 2), ("marks", "u1", 2), ("faults", "u1")]
)
_DIGIT = re.compile(r"\d")


class Inspection:
    """The faults of the pairs that pass through `watch`. Pairs with a blank side are not judged.

    Attributes:
        counts: The number of pairs with each of `FAULTS`. For `IN_VALIDATION`, see `leaked` too.
        first_lines: Where each fault first occurs, counted from 1 over all pairs.
        shifts: The stretches that seem shifted, each from its first such line to its last.
        leaked: The pairs of `validation` that were seen.
    """

    def __init__(self, validation: Set[Pair] = frozenset()) -> None:
        self.validation = validation
        self.counts: dict[str, int] = {}
        self.first_lines: dict[str, int] = {}
        self.shifts: list[Shift] = []
        self.leaked: set[Pair] = set()
        self._faults = np.zeros(0, "u1")

    def watch(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yield `pairs`. The findings are there when the last has gone by."""
        with tempfile.TemporaryFile() as file:
            records = []
            for line, pair in enumerate(pairs, start=1):
                source, target = pair
                if source and target:
                    faults = _BITS[EQUAL] * (source == target)
                    if pair in self.validation:
                        self.leaked.add(pair)
                        faults |= _BITS[IN_VALIDATION]
                    sizes = math.log(len(source) + 5), math.log(len(target) + 5)
                    records.append(
                        (hash(pair), line, sizes, (_marks(source), _marks(target)), faults)
                    )
                    if len(records) == _PAIRS_IN_A_CHUNK:
                        file.write(np.array(records, _RECORD).tobytes())
                        records.clear()
                yield pair
            file.write(np.array(records, _RECORD).tobytes())
            self._conclude(_Records(file))

    def without_faults(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """The same `pairs` once more, less those with a fault."""
        faults = itertools.chain(self._faults.data, itertools.repeat(0))
        return (pair for pair in pairs if not (all(pair) and next(faults)))

    def dropped(self) -> dict[str, int]:
        """How many pairs `without_faults` leaves out, by their first fault."""
        first = self._faults & -self._faults
        counts = {fault: int(np.count_nonzero(first == bit)) for fault, bit in _BITS.items()}
        return {fault: count for fault, count in counts.items() if count}

    def _conclude(self, records: "_Records") -> None:
        if not records.count:
            return
        self._faults = faults = np.zeros(records.count, "u1")
        step = 1 + records.count // _PAIRS_IN_A_BLOCK
        usual = np.median(np.concatenate([np.diff(x["size"][::step]) for _, x in records.blocks()]))
        for start, block in records.blocks():
            lopsided = np.abs(np.diff(block["size"])[:, 0] - usual) > math.log(_GREATEST_RATIO)
            faults[start : start + len(block)] = block["faults"] | _BITS[LOPSIDED] * lopsided
        self._mark_repeats(records)
        for start, stop, offset in find_shifts(records.read, records.count):
            faults[start:stop] |= _BITS[SHIFTED]
            self.shifts.append(Shift(records.line(start), records.line(stop - 1), offset))
        for fault, bit in _BITS.items():
            if count := int(np.count_nonzero(found := faults & bit)):
                self.counts[fault], self.first_lines[fault] = count, records.line(found.argmax())

    def _mark_repeats(self, records: "_Records") -> None:
        """Compare hashes, a bounded share of them in each round."""
        rounds = math.ceil(records.count / _HASHES_AT_ONCE)
        for turn in range(rounds):
            seen = np.zeros(0, "i8")  # sorted
            for start, block in records.blocks():
                rows = np.flatnonzero(block["hash"] % rounds == turn)
                hashes, firsts = np.unique(block["hash"][rows], return_index=True)
                places = np.searchsorted(seen, hashes)
                new = places == np.searchsorted(seen, hashes, "right")
                self._faults[start + np.delete(rows, firsts[new])] |= _BITS[REPEATED]
                seen = np.insert(seen, places[new], hashes[new])


class _Records:
    """An array of `_RECORD` in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.count = file, file.tell() // _RECORD.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        self.file.seek(start * _RECORD.itemsize)
        return np.frombuffer(self.file.read((stop - start) * _RECORD.itemsize), _RECORD)

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, self.count, _PAIRS_IN_A_BLOCK):
            yield start, self.read(start, start + _PAIRS_IN_A_BLOCK)

    def line(self, index: int | np.integer) -> int:
        return int(self.read(int(index), int(index) + 1)["line"][0])


def _marks(text: str) -> int:
    """What a translation keeps in any language: being a question, and having digits."""
    return 2 * (text[-1] in "?？؟") + bool(_DIGIT.search(text))
