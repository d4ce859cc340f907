"""Layer normalisation (section 3.1 of the paper)."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.rows import as_rows, from_rows
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class LayerNorm(BaseLayer):
    """`gamma * (x - mean) / √(variance + epsilon) + beta` over the last axis, in float32 or wider.

    It gives the result of `keras.layers.LayerNormalization` in fewer passes over the data.
    """

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1],)
        self.gamma = self.add_weight(shape=shape, initializer="ones", autocast=False, name="gamma")
        self.beta = self.add_weight(shape=shape, initializer="zeros", autocast=False, name="beta")

    def call(self, x: Tensor) -> Tensor:
        dtype = keras.backend.result_type(x.dtype, "float32")
        rows = ops.cast(as_rows(x), dtype)
        centered = rows - ops.mean(rows, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
        rows = centered * ops.rsqrt(variance + self.epsilon)
        rows = ops.add(rows * ops.cast(self.gamma, dtype), ops.cast(self.beta, dtype))
        return from_rows(ops.cast(rows, x.dtype), like=x)
