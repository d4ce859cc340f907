"""The linear layer that turns the decoder's output into logits (section 3.4 of the paper)."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import Config, Shape, Tensor, serializable
from keras_transformer.layers.linear import times_transposed

Product = Callable[[Tensor, Tensor], Tensor]  # (x, W) -> x Wᵀ
_product: contextvars.ContextVar[Product] = contextvars.ContextVar(
    "product", default=times_transposed
)


@serializable
class OutputProjection(keras.layers.Layer):
    """`x Wᵀ + b` as float32, where `W` is `[vocab_size, d_model]` like an embedding.

    Args:
        vocab_size: Number of logits.
        tied: Have no `W` of its own; the caller passes the embedding matrix.
        use_bias: Add `b`.
    """

    def __init__(
        self, vocab_size: int, *, tied: bool = False, use_bias: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.vocab_size, self.tied, self.use_bias = vocab_size, tied, use_bias

    def build(self, input_shape: Shape) -> None:
        self.matrix = self.bias = None
        if not self.tied:
            self.matrix = self.add_weight(shape=(self.vocab_size, input_shape[-1]), name="matrix")
        if self.use_bias:
            self.bias = self.add_weight(
                shape=(self.vocab_size,), initializer="zeros", autocast=False, name="bias"
            )

    def call(self, x: Tensor, embeddings: Tensor | None = None) -> Tensor:
        matrix = ops.cast(embeddings if self.tied else self.matrix, x.dtype)
        rows = ops.reshape(x, (-1, x.shape[-1]))
        logits = ops.cast(_product.get()(rows, matrix), "float32")
        if self.use_bias:
            logits = ops.add(logits, self.bias)
        return ops.reshape(logits, (*ops.shape(x)[:-1], self.vocab_size))

    def get_config(self) -> Config:
        config = {"vocab_size": self.vocab_size, "tied": self.tied, "use_bias": self.use_bias}
        return super().get_config() | config


@contextlib.contextmanager
def projecting_with(product: Product) -> Iterator[None]:
    """Let `product` compute `x Wᵀ` inside the block. A decoding loop knows a faster way."""
    token = _product.set(product)
    try:
        yield
    finally:
        _product.reset(token)
