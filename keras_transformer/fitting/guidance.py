"""Showing cross-attention where to look, in the first steps of training.

On long sentences a new model cannot tell which source word matters, and for hundreds of steps it
learns only to sound like the target language. Word alignments can tell it.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.fitting.token_scores import token_mean
from keras_transformer.layers.types import Tensor

_WEIGHT = 0.7
_SHARPNESS, _DIAGONAL = 10.0, 5.0  # how much likeness and a like place in the sentence count


class AttentionGuide:
    """A loss that pulls half of the cross-attention heads to the source pieces most like the label.

    Args:
        vectors: `[vocabulary, width]` rows of length 1, which are alike for translations.
        steps: The pull fades over the second half of this many updates.
    """

    def __init__(self, vectors: np.ndarray, steps: int) -> None:
        self.vectors, self.steps = vectors, steps

    def __call__(
        self,
        records: list[tuple[Any, Tensor]],
        source: Tensor,
        labels: Tensor,
        pad_id: int,
        step: Tensor,
    ) -> Tensor:
        """The mean over the labels, given what `record_attention` collected."""
        weights = [w for layer, w in records if layer.name == "cross_attention"]
        strength = _WEIGHT * tf.minimum(1.0, 2 - 2 * tf.cast(step, tf.float32) / self.steps)
        return tf.cond(
            strength > 0,
            lambda: strength * self._loss(weights, source, labels, pad_id),
            lambda: 0.0,
        )

    def _loss(self, weights: list[Tensor], source: Tensor, labels: Tensor, pad_id: int) -> Tensor:
        vectors = tf.constant(self.vectors, tf.float32)
        likeness = tf.matmul(
            tf.gather(vectors, labels), tf.gather(vectors, source), transpose_b=True
        )
        real, real_source = (tf.cast(ids != pad_id, tf.float32) for ids in (labels, source))
        distance = tf.abs(_places(real)[:, :, None] - _places(real_source)[:, None])
        scores = _SHARPNESS * likeness - _DIAGONAL * distance - 1e9 * (1 - real_source)[:, None]
        wanted = tf.nn.softmax(scores)  # [batch, T, S]
        # A label that is like no source piece, as a function word may be, is left alone.
        sure = tf.clip_by_value(2 * tf.reduce_sum(wanted * likeness, -1) - 0.4, 0, 1)
        guided = [tf.cast(w[:, : max(1, w.shape[1] // 2)], tf.float32) for w in weights]
        found = tf.add_n([tf.math.log(tf.reduce_mean(w, 1) + 1e-4) for w in guided])
        return token_mean(-sure * tf.reduce_sum(wanted * found, -1), real)


def _places(real: Tensor) -> Tensor:
    """From 0 at the start of each sentence to 1 at its end."""
    return (tf.cumsum(real, 1) - 0.5) / tf.maximum(tf.reduce_sum(real, 1, keepdims=True), 1)
