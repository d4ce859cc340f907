"""Layer normalisation (section 3.1 of the paper), and its variant that only rescales."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.linear import as_rows, from_rows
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


@serializable
class RMSNorm(BaseLayer):
    """`gamma * x / √(mean(x²) + epsilon)` (Zhang and Sennrich, 2019), as in T5 and Llama.

    It subtracts no mean and adds no bias. Give it to a layer, a stack or a model as `norm_cls`.

    Example:
        >>> ops.convert_to_numpy(RMSNorm()(ops.array([[3.0, -3.0]]))).round(3).tolist()
        [[1.0, -1.0]]
    """

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1],)
        self.gamma = self.add_weight(shape=shape, initializer="ones", autocast=False, name="gamma")

    def call(self, x: Tensor) -> Tensor:
        wide = ops.cast(x, keras.backend.result_type(x.dtype, "float32"))  # x² overflows float16
        mean_square = ops.mean(ops.square(wide), axis=-1, keepdims=True)
        normalized = wide * ops.rsqrt(mean_square + self.epsilon)
        return ops.cast(normalized * ops.cast(self.gamma, wide.dtype), x.dtype)
