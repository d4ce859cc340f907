"""A gated feed-forward network (Shazeer, 2020), as in Llama and the later T5 models."""

from typing import Any

from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.linear import Linear
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class GatedFeedForward(FeedForward):
    """`(activation(x W₁) ⊙ x V) W₂`: the activation says how much of a second projection passes.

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
