"""Rotary positions (Su et al., 2021): queries and keys turn further the later they stand.

Each pair of features is a point in a plane. Turning a query by its position and a key by its own
leaves, in their product, only the angle between them: the score depends on their distance.
"""

import numpy as np
from keras import ops

from keras_transformer.layers.types import Tensor


def turning_rates(depth: int, base: float) -> np.ndarray:
    """The angle by which each of the `depth / 2` pairs turns from one position to the next."""
    return base ** (-np.arange(0, depth, 2) / depth)


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Turn features i and i + depth/2 of `x` `[..., T, depth]` by `position / base^(2i/depth)`."""
    rates = turning_rates(x.shape[-1], base).astype("float32")
    angles = ops.cast(positions, "float32")[:, None] * rates  # [T, depth / 2]
    cos, sin = ops.cast(ops.cos(angles), x.dtype), ops.cast(ops.sin(angles), x.dtype)
    a, b = ops.split(x, 2, axis=-1)
    return ops.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)
