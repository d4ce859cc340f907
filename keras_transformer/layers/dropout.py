"""Dropout (section 5.4 of the paper)."""

from typing import Any

import keras

from keras_transformer.layers.types import Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class Dropout(keras.layers.Dropout):
    """`keras.layers.Dropout`, with cheaper random numbers on TensorFlow.

    Drawing one float for each element is most of dropout's cost on a CPU, so this draws 16 bits
    instead. It also gives each `tf.distribute` replica a mask of its own, which Keras does not.
    """

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        ordinary = 0 < self.rate < 1 and self.noise_shape is None
        if not (training and ordinary and keras.backend.backend() == "tensorflow"):
            return super().call(inputs, training=training)
        import tensorflow as tf

        return inputs * self.scales(tf.shape(inputs), self.next_seed(), inputs.dtype)

    def next_seed(self) -> Tensor:
        """Int32 `[2]`: a new seed for `scales`, and another on each replica."""
        import tensorflow as tf

        replica = tf.distribute.get_replica_context()
        number = tf.cast(replica.replica_id_in_sync_group if replica else 0, tf.int32)
        return tf.cast(self.seed_generator.next(), tf.int32) + [1_000_003, 0] * number

    def scales(self, shape: Tensor, seed: Tensor, dtype: Any) -> Tensor:
        """0 where an element is dropped and else `1 / (1 - rate)`; the same for the same seed."""
        import tensorflow as tf

        size = tf.reduce_prod(shape)
        words = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.int32)
        draws = tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size]
        keep = draws >= tf.constant(int(self.rate * 2**16) - 2**15, tf.int16)
        return tf.cast(tf.reshape(keep, shape), dtype) * tf.constant(1 / (1 - self.rate), dtype)
