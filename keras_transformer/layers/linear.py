"""The paper's "Linear", computed on a matrix with one row for each position."""

from collections.abc import Sequence

from keras import ops

from keras_transformer.layers.types import Tensor
from keras_transformer.serialization.class_names import serializable
from keras_transformer.serialization.quantized import QuantizableDense


@serializable
class Linear(QuantizableDense):
    """`x W + b`: a `keras.layers.Dense`, applied to `[batch * length, width]`.

    On a rank-3 input TensorFlow computes one small product, and one kernel gradient, for each
    sentence. A single large product gives the same result faster.
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return from_rows(super().call(as_rows(inputs)), like=inputs)


def as_rows(x: Tensor) -> Tensor:
    """`[..., width]` -> `[positions, width]`."""
    return ops.reshape(x, (-1, x.shape[-1]))


def from_rows(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `as_rows(like)`. The rows may have another width by now."""
    return reshape(rows, (*ops.shape(like)[:-1], rows.shape[-1]))


def reshape(x: Tensor, sizes: Sequence[Tensor]) -> Tensor:
    """`ops.reshape`, which does not look up a size that follows from the others.

    In a decoding step only the batch's size is unknown. Looking it up takes three operations,
    which for one token cost about as much as a layer's arithmetic.
    """
    known = [size if isinstance(size, int) else -1 for size in sizes]
    return ops.reshape(x, known if known.count(-1) == 1 and 0 not in known else sizes)
