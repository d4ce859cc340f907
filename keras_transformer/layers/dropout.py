"""Dropout (section 5.4 of the paper)."""

from collections.abc import Callable

import keras

from keras_transformer.layers.types import Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class Dropout(keras.layers.Dropout):
    """`keras.layers.Dropout`, with cheaper random numbers on TensorFlow.

    Drawing one float for each element is most of dropout's cost on a CPU, so this draws 16 bits
    instead. It also gives each `tf.distribute` replica a mask of its own, which Keras does not.
    """

    # From `rate` to the rate of this step, in a run of `train` that changes it as it goes.
    current_rate: Callable[[float], Tensor] | None = None

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        ordinary = 0 < self.rate < 1 and self.noise_shape is None
        if not (training and ordinary and keras.backend.backend() == "tensorflow"):
            return super().call(inputs, training=training)
        import tensorflow as tf

        replica = tf.distribute.get_replica_context()
        seed = tf.cast(self.seed_generator.next(), tf.int32)
        seed += [1_000_003, 0] * tf.cast(
            replica.replica_id_in_sync_group if replica else 0, tf.int32
        )
        size = tf.size(inputs)
        words = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.int32)
        draws = tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size]
        rate = self.rate if self.current_rate is None else self.current_rate(self.rate)
        least = tf.cast(tf.cast(rate * 2**16, tf.int32) - 2**15, tf.int16)
        keep = tf.cast(tf.reshape(draws >= least, tf.shape(inputs)), inputs.dtype)
        return inputs * (keep * tf.cast(1 / (1 - rate), inputs.dtype))
