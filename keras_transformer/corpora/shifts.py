"""Finding stretches of a corpus in which the sides of a pair do not belong together.

No dictionary is needed. A long sentence has a long translation, and a question or a number stays
one. Where that stops holding, or holds better a few lines away, a line was lost or split.
"""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WINDOW = 50  # pairs that are judged together
_OFFSETS = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5])
_REACH = int(_OFFSETS.max())
_WINDOWS_AT_ONCE = 1000
_LEAST_SPREAD = 0.15  # of log lengths. In a file that is sorted by length, they say nothing
_LONGEST_GAP = 10  # windows that say nothing, within one stretch
_FINE, _SILENT, _UNRELATED, _SHIFTED = range(4)

# Gives the pairs `start:stop`, with the fields "size" (log length) and "marks", each for two sides.
Read = Callable[[int, int], np.ndarray]


class Shift(NamedTuple):
    """Pairs `start:stop`. Source n goes with target n + `offset`, or 0 if no one offset fits."""

    start: int
    stop: int
    offset: int


def find_shifts(read: Read, count: int) -> list[Shift]:
    """The stretches among `count` pairs that seem misaligned, in order."""
    if count < WINDOW:
        return []
    starts = np.minimum(np.arange(0, count, WINDOW), count - WINDOW)
    parts = np.split(starts, range(_WINDOWS_AT_ONCE, len(starts), _WINDOWS_AT_ONCE))
    verdicts, offsets = np.concatenate([_judge(read, part, count) for part in parts], axis=1)
    runs: list[list[int]] = []
    for window in np.flatnonzero(verdicts >= _UNRELATED).tolist():
        gap = verdicts[runs[-1][-1] + 1 : window] if runs else None
        if gap is not None and len(gap) <= _LONGEST_GAP and _FINE not in gap:
            runs[-1].append(window)
        else:
            runs.append([window])
    shifts = []
    for run in runs:
        # One odd window may be chance, and so may two that lie far apart.
        close = (np.diff(starts[run]) <= 2 * WINDOW).any() and np.ptp(starts[run]) >= WINDOW
        if close or (verdicts[run] == _SHIFTED).any():
            offset, votes = collections.Counter(offsets[run].tolist()).most_common(1)[0]
            edges = _edges(read, int(starts[run[0]]), int(starts[run[-1]]), count)
            shifts.append(Shift(*edges, offset if 2 * votes >= len(run) else 0))
    return shifts


def _judge(read: Read, starts: np.ndarray, count: int) -> np.ndarray:
    """For the window at each of `starts`, a verdict and the offset that fits, if one does."""
    first = max(0, int(starts[0]) - _REACH)
    pairs = read(first, min(count, int(starts[-1]) + WINDOW + _REACH))
    rows = starts[:, None] - first + np.arange(WINDOW)  # [windows, WINDOW]
    moved = (rows + _OFFSETS[:, None, None]).clip(0, len(pairs) - 1)  # [offsets, windows, WINDOW]

    sources, targets = pairs["size"][rows, 0], pairs["size"][moved, 1]
    sources, targets = (x - x.mean(-1, keepdims=True) for x in (sources, targets))
    spreads = sources.std(-1), targets.std(-1)
    likeness = (sources * targets).mean(-1) / (spreads[0] * spreads[1] + 1e-9)  # [offsets, windows]
    varied = np.minimum(spreads[0], spreads[1][0]) > _LEAST_SPREAD
    by_length = varied & (likeness[1:].max(0) > np.maximum(0.7, likeness[0] + 0.25))

    clashes = (pairs["marks"][rows, 0] != pairs["marks"][moved, 1]).sum(-1)  # [offsets, windows]
    by_marks = clashes[0] >= 3 * clashes[1:].min(0) + 4
    fine = varied & (likeness[0] > 0.6) | (clashes[1:].min(0) >= 3 * clashes[0] + 4)

    verdicts = np.select(
        [by_length, fine, by_marks | varied & (likeness[0] < 0.25)],
        [_SHIFTED, _FINE, _UNRELATED],
        _SILENT,
    )
    best = np.select([by_length, by_marks], [likeness.argmax(0), clashes.argmin(0)], 0)
    return np.stack([verdicts, _OFFSETS[best]])


def _edges(read: Read, first: int, last: int, count: int) -> tuple[int, int]:
    """Where the stretch whose outer windows start at `first` and `last` begins and ends."""

    def excess(start: int, stop: int, inside: int) -> np.ndarray:
        """The running sum of how much worse each pair fits than one that is halfway to a misfit."""
        pairs = read(start, stop)
        ratios = pairs["size"][:, 1] - pairs["size"][:, 0]
        misfit = np.abs(ratios - np.median(ratios)).clip(max=0.6)
        misfit += 0.6 * (pairs["marks"][:, 0] != pairs["marks"][:, 1])
        return np.cumsum([0, *misfit - 0.7 * misfit[inside - start :][:WINDOW].mean()])

    before, after = max(0, first - WINDOW), min(count, last + 2 * WINDOW)
    start = before + int(excess(before, first + WINDOW, first).argmin())
    stop = last + int(excess(last, after, last).argmax())
    if stop <= start:
        return first, last + WINDOW
    # A few pairs at either end of the corpus may fit by chance.
    return start if start > WINDOW // 5 else 0, stop if stop < count - WINDOW // 5 else count
