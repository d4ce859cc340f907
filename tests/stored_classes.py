"""A user's classes that the stored fixtures name. They were written against the first release."""

import keras

import keras_transformer as kt


@keras.saving.register_keras_serializable(package="stored")
class ScaledHeads(kt.MultiHeadAttention):
    def build(self, q_shape, k_shape=None, v_shape=None):
        super().build(q_shape, k_shape, v_shape)
        self.scale = self.add_weight(shape=(self.num_heads, 1, 1), initializer="ones", name="scale")

    def attend(self, q, k, v, mask):
        return super().attend(q * self.scale, k, v, mask)


@keras.saving.register_keras_serializable(package="stored")
class Gated(kt.DecoderLayer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate = keras.layers.Dense(self.d_model, activation="sigmoid", dtype=self.dtype_policy)
        self.gate_dropout = keras.layers.Dropout(0.1, dtype=self.dtype_policy)

    def feed_forward_sublayer(self, x):
        return super().feed_forward_sublayer(x * self.gate_dropout(self.gate(x)))
