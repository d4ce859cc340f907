"""A dense layer that multiplies in two dimensions."""

import keras
from keras import ops

from keras_transformer.layers.base import Tensor, serializable


@serializable
class Linear(keras.layers.Dense):
    """`keras.layers.Dense`, applied to `[batch * length, width]`.

    On a rank-3 input TensorFlow computes one small product, and one kernel gradient, for each
    sentence. A single large product gives the same result faster.
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        rows = super().call(ops.reshape(inputs, (-1, inputs.shape[-1])))
        return ops.reshape(rows, (*ops.shape(inputs)[:-1], self.units))
