"""Which pieces of a pair translate each other: IBM model 1 both ways, with a diagonal prior."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from keras_transformer.data.batching import Sequences, ranges

MAX_TOKENS = 100  # on either side of a pair. A longer one is not aligned
MAX_CELLS = 6_000_000  # pairs of tokens to learn from, which bounds the time and the memory
_CELLS_AT_ONCE = 500_000
_ROUNDS = 5
_NULL = 0.05  # the prior that a token translates nothing
_TENSION = 2.0  # how fast the prior falls away from the diagonal
_NEGLIGIBLE = 0.02  # of a posterior


class _Cells(NamedTuple):
    """Each source token with each target token of its pair. Each field has both sides."""

    places: list[np.ndarray]  # of the cell's tokens, in their side's flat `ids`
    ids: list[np.ndarray]
    priors: list[np.ndarray]  # that the token of this side comes from the other token


class Aligner:
    """Learns from as many of the pairs as fit `MAX_CELLS`, and then aligns them all.

    Attributes:
        counts: Sparse `[source id, target id]`: how often both directions linked the two.
    """

    def __init__(self, sources: Sequences, targets: Sequences, vocab_size: int) -> None:
        self._sides = sources, targets
        self._sizes = sources.lengths.astype("int64") * targets.lengths
        self._sizes[np.maximum(sources.lengths, targets.lengths) > MAX_TOKENS] = 0
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self._sizes))
        cells = self._cells(rows[np.cumsum(self._sizes[rows]) <= MAX_CELLS])

        # The tables of translation probabilities have an entry for each two ids that meet.
        keys = cells.ids[0].astype("int64") * vocab_size + cells.ids[1]
        keys, entries = np.unique(keys, return_inverse=True)
        ids, shape = np.divmod(keys, vocab_size), (vocab_size, vocab_size)
        self._tables, self._nulls = zip(
            *(self._learn(cells, entries, ids[1 - side], side, vocab_size) for side in (0, 1)),
            strict=True,
        )
        self._entries = sparse.csr_array((np.arange(1, len(keys) + 1), ids), shape)
        agreed = np.minimum(*self._posteriors(cells, entries + 1))
        self.counts = sparse.coo_array((np.bincount(entries, agreed), ids), shape)

    def posteriors(self) -> list[sparse.csr_array]:
        """How likely each source token is to come from each target token, and the reverse.

        Both are `[source tokens, target tokens]`, over all pairs in the order of their flat `ids`.
        """
        found = [np.zeros((4, 0))]
        rows = np.flatnonzero(self._sizes)
        parts = np.cumsum(self._sizes[rows]) // _CELLS_AT_ONCE
        for part in np.unique(parts):
            cells = self._cells(rows[parts == part])
            shares = self._posteriors(cells, self._entries[tuple(cells.ids)])
            kept = np.flatnonzero(np.maximum(*shares) > _NEGLIGIBLE)
            found.append(np.array([column[kept] for column in (*cells.places, *shares)]))
        table = np.hstack(found)
        places, shape = tuple(table[:2].astype(int)), tuple(len(x.ids) for x in self._sides)
        return [sparse.csr_array((shares, places), shape) for shares in table[2:]]

    def _cells(self, rows: np.ndarray) -> _Cells:
        heights, widths = (side.lengths[rows] for side in self._sides)
        tokens = [ranges(side.starts[rows], side.lengths[rows]) for side in self._sides]
        along = [  # from 0 at the start of a sentence to 1 at its end
            ((ranges(0 * n, n) + 0.5) / np.repeat(n, n)).astype("float32")
            for n in (heights, widths)
        ]
        partners = np.repeat(widths, heights)  # of each source token
        i = np.repeat(np.arange(len(partners)), partners)
        j = ranges(np.repeat(np.cumsum(widths) - widths, heights), partners)
        closeness = np.exp(-_TENSION * np.abs(along[0][i] - along[1][j]))
        return _Cells(
            [tokens[0][i], tokens[1][j]],
            [self._sides[0].ids[tokens[0]][i], self._sides[1].ids[tokens[1]][j]],
            [
                closeness * ((1 - _NULL) / np.bincount(x, closeness)).astype("float32")[x]
                for x in (i, j)
            ],
        )

    def _learn(
        self, cells: _Cells, entries: np.ndarray, given: np.ndarray, side: int, vocab_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """By EM: the probability of each entry's id of `side`, and of each id from no token."""
        ids = self._sides[side].ids
        shape = len(ids), len(given)
        priors = sparse.coo_array((cells.priors[side], (cells.places[side], entries)), shape)
        is_read = np.bincount(cells.places[side], minlength=len(ids)) > 0
        table, nulls = np.ones(len(given), "float32"), np.ones(vocab_size, "float32")
        for _ in range(_ROUNDS if len(given) else 0):
            from_none = _NULL * nulls[ids] + 1e-12
            totals = priors @ table + from_none  # for each token
            counts = table * (priors.T @ (1 / totals))
            # The extra count keeps a rare token from collecting all the tokens beside it.
            table = (counts / (np.bincount(given, counts) + 2)[given]).astype("float32")
            alone = np.bincount(ids, is_read * from_none / totals, vocab_size)
            nulls = (alone / alone.sum()).astype("float32")
        return np.append(np.float32(0), table), nulls  # entry 0 is for ids that never met

    def _posteriors(self, cells: _Cells, entries: np.ndarray) -> list[np.ndarray]:
        """For each side, how likely the cell's token is to come from the other one."""
        shares = []
        for side, places in enumerate(cells.places):
            joint = cells.priors[side] * self._tables[side][entries]
            ids = self._sides[side].ids
            totals = np.bincount(places, joint, len(ids)) + _NULL * self._nulls[side][ids] + 1e-12
            shares.append(joint / totals.astype("float32")[places])
        return shares
