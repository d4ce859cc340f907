"""Starting each piece's embedding near those of the pieces that are used as it is.

"red" and "blue" stand beside the same words. Counting that takes seconds, where a model needs
epochs to learn it, and a small corpus has too few examples of most words for that. The method is a
truncated SVD of positive pointwise mutual information (Levy, Goldberg and Dagan, 2015).
"""

import numpy as np
from scipy import sparse

from keras_transformer.data.batching import Sequences

_DISTANCES = (1, 2)  # of the neighbours that count, to the left and to the right
_LEAST_COUNT = 3  # the neighbours of a rarer piece are chance
_PULL = 2.0  # of a piece's contexts, against its random vector, which keeps like pieces apart
_ROUNDS = 6


def group_by_context(embeddings: np.ndarray, *sides: Sequences) -> np.ndarray:
    """Mix into each row of the random `embeddings` a vector that tells the piece's neighbours."""
    size, width = embeddings.shape
    ids = np.concatenate([side.ids for side in sides])
    contexts = _main_directions(_association(_neighbours(ids, size)), width)
    known = np.bincount(ids, minlength=size)[:, None] >= _LEAST_COUNT
    return _unit(embeddings + _PULL * known * _unit(contexts - contexts.mean(0))).astype("float32")


def _neighbours(ids: np.ndarray, size: int) -> sparse.coo_array:
    """`[piece, context]` counts. A context is a piece at one distance on one side."""
    blocks = []
    for distance in _DISTANCES:  # end tokens stand between the sentences
        left, right = ids[:-distance], ids[distance:]
        counts = sparse.csr_array((np.ones(len(left), "float32"), (left, right)), (size, size))
        blocks += [counts, counts.T]
    return sparse.hstack(blocks).tocoo()


def _association(counts: sparse.coo_array) -> sparse.csr_array:
    """The log of how much more often than by chance a piece has a context, or else 0."""
    pieces, contexts = counts.sum(1), counts.sum(0) ** 0.75  # or rare contexts would weigh most
    by_chance = pieces[counts.row] * contexts[counts.col] / contexts.sum()
    values = np.log(counts.data / by_chance).clip(min=0)
    return sparse.csr_array((values, (counts.row, counts.col)), counts.shape)


def _main_directions(matrix: sparse.csr_array, width: int) -> np.ndarray:
    """`width` numbers for each row, from the leading singular vectors.

    A fixed number of power iterations bounds the time, and unlike `svds` takes any rank.
    """
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((matrix.shape[0], width), "float32")
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
    squares, turn = np.linalg.eigh(basis.T @ (matrix @ (matrix.T @ basis)))
    # The fourth root of each singular value lets the weak directions count too. Turning back
    # cancels the signs of the eigenvectors, which differ from one processor to the next.
    weigh = (turn * squares.clip(min=0) ** 0.125) @ turn.T
    # The random turn spreads the strong directions over all features.
    spread = np.linalg.qr(rng.standard_normal((width, width)))[0][: len(squares)]
    return basis @ weigh @ spread


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
