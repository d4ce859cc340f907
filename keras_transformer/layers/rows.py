"""A tensor as a matrix with one row for each position, on which TensorFlow computes fastest."""

from keras import ops

from keras_transformer.layers.types import Tensor


def as_rows(x: Tensor) -> Tensor:
    """`[..., width]` -> `[positions, width]`."""
    return ops.reshape(x, (-1, x.shape[-1]))


def from_rows(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `as_rows(like)`. The rows may have another width by now."""
    sizes = tuple(like.shape)[:-1]
    # In a decoding step only the batch's size is unknown. Looking it up takes three operations,
    # which for one token cost about as much as the layer's arithmetic.
    if sizes.count(None) == 1 and 0 not in sizes:
        return ops.reshape(rows, (*(size or -1 for size in sizes), rows.shape[-1]))
    return ops.reshape(rows, (*ops.shape(like)[:-1], rows.shape[-1]))
