"""Dropout (section 5.4 of the paper)."""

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
        return self.drop(inputs, self.next_seed())

    def next_seed(self) -> Tensor:
        """Int64 `[2]`: a new seed for `drop`, and another on each replica."""
        import tensorflow as tf

        replica = tf.distribute.get_replica_context()
        number = tf.cast(replica.replica_id_in_sync_group if replica else 0, tf.int64)
        return tf.cast(self.seed_generator.next(), tf.int64) + [1_000_003, 0] * number

    def drop(self, x: Tensor, seed: Tensor) -> Tensor:
        """Zero some elements, the same for the same seed, and divide the rest by `1 - rate`."""
        import tensorflow as tf

        # The host would have to wait for a GPU to read a `tf.random` seed. A key is read in place.
        key, size = tf.bitcast(tf.cast(seed[None], tf.int32), tf.uint64), tf.size(x)
        words = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[(size + 1) // 2],
            key=key,
            counter=tf.zeros([2], tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
            dtype=tf.int32,
        )
        draws = tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size]
        keep = draws >= tf.constant(int(self.rate * 2**16) - 2**15, tf.int16)
        scale = tf.constant(1 / (1 - self.rate), x.dtype)
        return x * (tf.cast(tf.reshape(keep, tf.shape(x)), x.dtype) * scale)
