"""Training against a sample of the vocabulary (Jean et al., 2015).

Most of a small model's arithmetic goes into logits that are nowhere near the top. So a step scores
only the pieces in its batch, and some others by chance. One that had a chance of 1 in 10 counts ten
times, which keeps the softmax's sum right on average.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.arguments import positive_int
from keras_transformer.serialization.class_names import serializable


class SampledVocabulary(NamedTuple):
    """The pieces that one step scores."""

    ids: Tensor  # [drawn]
    stands_for: Tensor  # [drawn]: 1 over the chance that each had
    places: Tensor  # [vocabulary]: where a drawn piece is in `ids`


@serializable
class VocabularySampler:
    """Sampled softmax: give it to `SmoothedCrossentropy` as `sampler`, and `fit` is faster.

    Args:
        counts: How often the labels have each id, as in `Corpus.target_counts`.
        size: About how many pieces a step scores beside those in its batch. The more frequent are
            the likelier. That saves time if the vocabulary is at least three times as large.
    """

    def __init__(self, counts: np.ndarray | Sequence[int], size: int = 1000) -> None:
        self.counts, self.size = np.asarray(counts), positive_int("size", size)
        weights = np.sqrt(self.counts + 1.0)
        self.chances = np.zeros_like(weights)
        while (unsure := self.chances < 1).any():  # what a sure piece cannot use goes to the others
            factor = (size - np.count_nonzero(~unsure)) / weights[unsure].sum()
            self.chances[unsure] = np.minimum(1, factor * weights[unsure])
            if (self.chances[unsure] < 1).all():
                break

    def draw(
        self, inputs: Any, labels: Tensor, step: Tensor, pad_id: int | None = None
    ) -> SampledVocabulary:
        """The same for the same batch and `step`, however many devices share that batch.

        The pieces of the `inputs` are always in: with tied embeddings they are close rivals.
        """
        size = len(self.chances)
        # The ids are int64, since TensorFlow keeps int32 on the host and a GPU would wait for it.
        given = [x for x in keras.tree.flatten(inputs) if "int" in str(x.dtype)] + [labels]
        ids = tf.concat([tf.reshape(tf.cast(x, tf.int64), [-1]) for x in given], 0)
        is_piece = (ids < size) & (ids != (-1 if pad_id is None else pad_id))
        ids = tf.where(is_piece, ids, -1)  # a source may have a larger vocabulary of its own
        uses = tf.math.unsorted_segment_sum(tf.ones_like(ids, tf.float32), ids, size)
        uses = tf.distribute.get_replica_context().all_reduce("SUM", uses)
        chances = tf.where(uses > 0, 1.0, tf.constant(self.chances, tf.float32))
        taken = tf.random.stateless_uniform([size], [tf.cast(step, tf.int32), 0]) < chances
        drawn, places = tf.where(taken)[:, 0], tf.cumsum(tf.cast(taken, tf.int64)) - 1
        return SampledVocabulary(drawn, 1 / tf.gather(chances, drawn), places)

    def get_config(self) -> Config:
        return {"counts": self.counts.tolist(), "size": self.size}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**config)
