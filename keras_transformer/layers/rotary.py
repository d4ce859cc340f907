"""Rotary positions (Su et al., 2021): queries and keys turn further the later they stand.

Each pair of features is a point in a plane. Turning a query by its position and a key by its own
leaves, in their product, only the angle between them: the score depends on their distance.
"""

import numpy as np
from keras import ops

from keras_transformer.layers.rows import as_rows, from_rows
from keras_transformer.layers.types import Tensor


def turning_rates(depth: int, base: float) -> np.ndarray:
    """The angle by which each of the `depth / 2` pairs turns from one position to the next."""
    return base ** (-np.arange(0, depth, 2) / depth)


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Turn features i and i + depth/2 of `x` `[..., T, depth]` by `position / base^(2i/depth)`."""
    depth = x.shape[-1]
    frequencies = np.tile(turning_rates(depth, base), 2).astype("float32")
    angles = ops.cast(positions, "float32")[:, None] * frequencies  # [T, depth]
    cos, sin = (ops.cast(f(angles), x.dtype) for f in (ops.cos, ops.sin))
    # (a, b) -> (-b, a). One small product is quicker than slicing and joining the halves.
    quarter_turn = ops.cast(np.eye(depth, k=depth // 2) - np.eye(depth, k=-depth // 2), x.dtype)
    if x.shape[-2] == 1:  # a decoding step: all rows turn alike, and so by one matrix
        rotation = ops.cast(np.eye(depth), x.dtype) * cos + quarter_turn * sin
        return from_rows(ops.matmul(as_rows(x), rotation), like=x)
    return x * cos + from_rows(ops.matmul(as_rows(x), quarter_turn), like=x) * sin
