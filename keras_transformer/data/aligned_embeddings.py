"""Starting each piece's embedding near those of its translations.

A model with tied embeddings can then translate a word by attending to it and passing it on, long
before it has learned a row for each word. Rare words gain most.
"""

import numpy as np

from keras_transformer.data.alignment import Aligner
from keras_transformer.data.batching import Sequences

_ROUNDS = 3
_PULL = 2.0  # of a piece's translations together, against its own vector

Links = tuple[np.ndarray, np.ndarray, np.ndarray]  # source pieces, target pieces, and weights


def links_of(sources: Sequences, targets: Sequences) -> Links:
    """The pieces that translate each other, with a weight of about 1 for those that always do."""
    order = np.random.default_rng(0).permutation(len(sources))  # the aligner may not read them all
    pairs = ((sources.row(i)[:-1], targets.row(i)[:-1]) for i in order)  # without the end tokens
    *sides, counts = Aligner(pairs).links()
    first, second = (np.array(side, int) for side in sides)
    frequencies = 1 + np.bincount(np.append(sources.ids, targets.ids))
    return first, second, (counts / np.sqrt(frequencies[first] * frequencies[second]))[:, None]


def pull_together(embeddings: np.ndarray, links: Links) -> np.ndarray:
    """Mix into each row of `embeddings` those of the pieces that it is linked with."""
    first, second, weights = links
    for _ in range(_ROUNDS):
        mixed = embeddings.copy()
        np.add.at(mixed, first, _PULL * weights * embeddings[second])
        np.add.at(mixed, second, _PULL * weights * embeddings[first])
        embeddings = mixed / np.linalg.norm(mixed, axis=1, keepdims=True)  # the size they had
    return embeddings
