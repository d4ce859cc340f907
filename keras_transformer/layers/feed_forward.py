"""The position-wise feed-forward network (section 3.3 of the paper), and its gated variant."""

import functools
from typing import Any

import keras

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


@serializable
class GatedFeedForward(FeedForward):
    """`(activation(x W₁) ⊙ x V) W₂` (Shazeer, 2020), as in Llama and the later T5 models.

    It takes the arguments of `FeedForward`. With `activation="silu"` it is called SwiGLU, and with
    "gelu" GEGLU. Two thirds of the `dff` give it as many weights as the plain network has.

    Example:
        >>> import keras
        >>> layer = GatedFeedForward(16, dff=48, activation="silu")
        >>> tuple(layer(keras.random.normal((2, 5, 16))).shape)
        (2, 5, 16)
    """

    def __init__(self, d_model: int, dff: int, **options: Any) -> None:
        super().__init__(d_model, dff, **options)
        use_bias = self.inner.use_bias
        self.value = Linear(self.dff, use_bias=use_bias, dtype=self.dtype_policy, name="value")

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.value.build(input_shape)

    def call(self, x: Tensor) -> Tensor:
        gate = self.inner(x)  # [batch, length, dff], after the activation
        return self.outer(gate * self.value(x))


def gelu_tanh(x: Tensor) -> Tensor:
    """GELU as GPT-2 and T5 compute it, through tanh. Hugging Face calls it `gelu_new`."""
    return keras.activations.gelu(x, approximate=True)


# As a decorator, this would hide the function's type from editors.
keras.saving.register_keras_serializable(package="keras_transformer")(gelu_tanh)
