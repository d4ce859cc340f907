"""The position-wise feed-forward network (section 3.3 of the paper)."""

import functools
from typing import Any

from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.linear import Linear
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.arguments import positive_int
from keras_transformer.serialization.class_names import serializable


@serializable
class FeedForward(BaseLayer):
    """`activation(x W₁ + b₁) W₂ + b₂`, applied to each position alone.

    Args:
        d_model: Width of the output.
        dff: Width of the hidden layer.
        activation: The name of a Keras activation, or a function.
        use_bias: Have `b₁` and `b₂`.

    Example:
        >>> import keras
        >>> tuple(FeedForward(16, dff=64)(keras.random.normal((2, 5, 16))).shape)
        (2, 5, 16)
    """

    def __init__(
        self,
        d_model: int,
        dff: int,
        *,
        activation: Any = "relu",
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.d_model = positive_int("d_model", d_model)
        self.dff = positive_int("dff", dff)
        linear = functools.partial(Linear, use_bias=use_bias, dtype=self.dtype_policy)
        self.inner = linear(self.dff, activation=activation, name="inner")
        self.outer = linear(self.d_model, name="outer")

    def build(self, input_shape: Shape) -> None:
        self.inner.build(input_shape)
        self.outer.build((None, None, self.dff))

    def call(self, x: Tensor) -> Tensor:
        return self.outer(self.inner(x))
