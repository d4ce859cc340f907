"""Rotary positions (Su et al., 2021): queries and keys turn further the later they stand.

Each pair of features is a point in a plane. Turning a query by its position and a key by its own
leaves, in their product, only the angle between them: the score depends on their distance.
"""

import numpy as np
from keras import ops

from keras_transformer.layers.linear import reshape
from keras_transformer.layers.types import Tensor


def turning_rates(depth: int, base: float) -> np.ndarray:
    """The angle by which each of the `depth / 2` pairs turns from one position to the next."""
    return base ** (-np.arange(0, depth, 2) / depth)


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Turn features i and i + depth/2 of `x` `[..., T, depth]` by `position / base^(2i/depth)`."""
    half = x.shape[-1] // 2
    rates = turning_rates(2 * half, base).astype("float32")
    # A pair (a, b) becomes (a cos θ − b sin θ, b cos θ + a sin θ). With −θ for a, both read alike.
    angles = ops.cast(positions, "float32")[:, None] * np.concatenate([-rates, rates])  # [T, depth]
    partners = reshape(ops.flip(ops.reshape(x, (-1, 2, half)), axis=1), ops.shape(x))  # (b, a)
    return x * ops.cast(ops.cos(angles), x.dtype) + partners * ops.cast(ops.sin(angles), x.dtype)
