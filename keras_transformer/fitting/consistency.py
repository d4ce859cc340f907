"""A consistency loss: two passes over a batch, with different dropout, should predict alike.

This is R-Drop (Liang et al., 2021), but each pass takes the other's prediction as a constant. The
gradient of the logits is then just the difference of the two softmaxes, which costs almost nothing.
"""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.fitting.token_scores import token_mean


def twice(batch: Any) -> Any:
    """Each tensor of `batch`, followed by a copy of its rows."""
    return keras.tree.map_structure(lambda t: None if t is None else tf.concat([t, t], 0), batch)


def other_pass(rows: tf.Tensor) -> tf.Tensor:
    """Swap the halves of what was computed from `twice(batch)`."""
    first, second = tf.split(rows, 2)
    return tf.concat([second, first], axis=0)


def disagreement(logits: tf.Tensor, real: tf.Tensor, sample_weight: tf.Tensor | None) -> tf.Tensor:
    """The mean, over the `real` tokens, of each pass's KL divergence from the other pass."""
    own = tf.nn.log_softmax(tf.cast(logits, tf.float32))
    other = tf.stop_gradient(other_pass(own))
    divergences = tf.reduce_sum(tf.exp(other) * (other - own), axis=-1)
    if sample_weight is not None:  # one for each sentence, or for each token
        divergences *= tf.cast(tf.reshape(sample_weight, [tf.shape(real)[0], -1]), tf.float32)
    return token_mean(divergences, tf.cast(real, tf.float32))
