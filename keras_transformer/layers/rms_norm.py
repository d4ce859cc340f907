"""Root-mean-square normalisation (Zhang and Sennrich, 2019), as in T5 and Llama."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class RMSNorm(BaseLayer):
    """`gamma * x / √(mean(x²) + epsilon)`: layer normalisation that only rescales.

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
