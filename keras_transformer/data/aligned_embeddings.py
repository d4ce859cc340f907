"""Starting each piece's embedding near those of its translations.

A model with tied embeddings can then translate a word by attending to it and passing it on, long
before it has learned a row for each word. Rare words gain most.
"""

import numpy as np
from scipy import sparse

_ROUNDS = 3
_PULL = 2.0  # of a piece's translations together, against its own vector


def pull_together(embeddings: np.ndarray, links: sparse.csr_array) -> np.ndarray:
    """Mix into each row of `embeddings` those of the pieces that it has `links` with."""
    for _ in range(_ROUNDS):
        mixed = embeddings + _PULL * ((links + links.T) @ embeddings)
        embeddings = mixed / np.linalg.norm(mixed, axis=1, keepdims=True)  # the size they had
    return embeddings.astype("float32")
