"""Matrix products in the forms that TensorFlow computes fastest."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.rows import as_rows, from_rows
from keras_transformer.layers.types import Tensor
from keras_transformer.serialization.class_names import serializable
from keras_transformer.serialization.quantized import pass_over_if_unused


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """`a bᵀ`. Given a separate transpose, XLA would copy `b` at every step of decoding."""
    if keras.backend.backend() != "tensorflow" or isinstance(a, keras.KerasTensor):
        return ops.matmul(a, ops.swapaxes(b, -1, -2))
    import tensorflow as tf

    return tf.matmul(a, b, transpose_b=True)


@serializable
class Linear(keras.layers.Dense):
    """`keras.layers.Dense`, applied to `[batch * length, width]`.

    On a rank-3 input TensorFlow computes one small product, and one kernel gradient, for each
    sentence. A single large product gives the same result faster.
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return from_rows(super().call(as_rows(inputs)), like=inputs)

    def quantize(self, mode: str | None = None, type_check: bool = True, **options: Any) -> None:
        """Keras passes over a subclass of `Dense`, which might compute something else."""
        pass_over_if_unused(self)
        super().quantize(mode, type_check=type_check and type(self) is not Linear, **options)
