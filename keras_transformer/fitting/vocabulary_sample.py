"""Training against a sample of the vocabulary (Jean et al., 2015).

Most of a small model's arithmetic goes into logits that are nowhere near the top. So a step scores
only the pieces in its batch, and some others by chance. One that had a chance of 1 in 10 counts ten
times, which keeps the softmax's sum right on average.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.layers.types import Tensor


class Drawn(NamedTuple):
    """The pieces that one step scores."""

    ids: Tensor  # [drawn]
    stands_for: Tensor  # [drawn]: 1 over the chance that each had
    places: Tensor  # [vocabulary]: where a drawn piece is in `ids`


class VocabularySample:
    """Draws about `size` pieces, the likelier the higher their `counts` among the labels."""

    def __init__(self, counts: np.ndarray, size: int) -> None:
        weights = np.sqrt(counts + 1.0)
        self.chances = np.zeros_like(weights)
        while (unsure := self.chances < 1).any():  # what a sure piece cannot use goes to the others
            factor = (size - np.count_nonzero(~unsure)) / weights[unsure].sum()
            self.chances[unsure] = np.minimum(1, factor * weights[unsure])
            if (self.chances[unsure] < 1).all():
                break

    def draw(
        self, source: Tensor | list[Tensor], labels: Tensor | list[Tensor], step: Tensor
    ) -> Drawn:
        """The same for the same batch and `step`, however many devices share that batch.

        The source's pieces are always in: with tied embeddings they are the labels' close rivals.
        """
        size = len(self.chances)
        ids = tf.concat([tf.reshape(x, [-1]) for x in tf.nest.flatten((source, labels))], 0)
        uses = tf.math.unsorted_segment_sum(tf.ones_like(ids, tf.float32), ids, size)
        uses = tf.distribute.get_replica_context().all_reduce("SUM", uses)
        chances = tf.where(uses > 0, 1.0, tf.constant(self.chances, tf.float32))
        taken = tf.random.stateless_uniform([size], [tf.cast(step, tf.int32), 0]) < chances
        drawn = tf.where(taken)[:, 0]
        return Drawn(drawn, 1 / tf.gather(chances, drawn), tf.cumsum(tf.cast(taken, tf.int32)) - 1)
