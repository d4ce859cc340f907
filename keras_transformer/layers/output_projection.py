"""The linear layer that turns the decoder's output into logits (section 3.4 of the paper)."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.linear import as_rows, from_rows
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.runtime import setting
from keras_transformer.serialization.class_names import serializable

Projection = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # (x, W, b) -> logits


def project_rows(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """`x Wᵀ + b` as float32, for `x` of `[rows, d_model]`."""
    logits = ops.cast(_times_transposed(x, matrix), "float32")
    return logits if bias is None else ops.add(logits, bias)


_projection: contextvars.ContextVar[Projection] = contextvars.ContextVar(
    "projection", default=project_rows
)


@serializable
class OutputProjection(BaseLayer):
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
        return from_rows(_projection.get()(as_rows(x), matrix, self.bias), like=x)

    @property
    def output_shape(self) -> Shape:
        """What a model's `summary` shows."""
        return None, None, self.vocab_size


def projecting_with(projection: Projection) -> contextlib.AbstractContextManager[None]:
    """Let `projection` compute the logits inside the block. A decoding loop knows a faster way."""
    return setting(_projection, projection)


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """`a bᵀ`. Given a separate transpose, XLA would copy `b` at every step of decoding."""
    if keras.backend.backend() != "tensorflow" or isinstance(a, keras.KerasTensor):
        return ops.matmul(a, ops.swapaxes(b, -1, -2))
    import tensorflow as tf

    return tf.matmul(a, b, transpose_b=True)
