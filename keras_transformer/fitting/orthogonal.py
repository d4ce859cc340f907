"""Muon's Newton-Schulz iteration, which moves a matrix's singular values towards 1.

Each step multiplies X by a polynomial in its Gram matrix, which takes a singular value s to
`a s + b s³ + c s⁵`. For an oblong X several steps are made on the small Gram matrix alone. Rounding
can make that matrix's least eigenvalues negative, and each step multiplies them by a². In TF32, the
default on recent GPUs, all the steps are too many for that, so it is computed afresh on the way.
"""

from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.layers.types import Tensor

Polynomial = tuple[float, float, float]

_MUON = (3.4445, -4.7750, 2.0315)
# As in Amsel et al. (2025), each is the nearest to 1 over the range that the one before leaves,
# widened by 2% for rounding. The first range is 0.007 to 1. The last is scaled to Muon's step size.
_STEEP = ((8.0598, -22.7326, 16.1642), (3.74, -2.6885, 0.5004), (2.6869, -1.9414, 0.4044))


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Muon's own iteration on `[batch, m, n]`."""
    _, rows, columns = matrices.shape
    x = matrices * _inverse_norm(matrices)
    for count in [1] * steps if rows == columns else [min(2, steps), steps - 2]:
        x = _newton_schulz(x, _gram(x), [_MUON] * count) if count > 0 else x
    return x


def orthogonalize_quickly(matrices: Tensor) -> Tensor:
    """In three steps: the values from a hundredth of the greatest up end between 0.5 and 1.3."""
    _, rows, columns = matrices.shape
    x = matrices * _inverse_norm(matrices)
    gram = _gram(x)
    # The Gram matrix's norm bounds the greatest value more tightly, so the small ones start higher.
    scale = _inverse_norm(gram)
    x = _newton_schulz(x * tf.sqrt(scale), gram * scale, _STEEP[:1])
    for polynomials in [_STEEP[1:2], _STEEP[2:]] if rows == columns else [_STEEP[1:]]:
        x = _newton_schulz(x, _gram(x), polynomials)
    return x


def _inverse_norm(x: Tensor) -> Tensor:
    return tf.math.rsqrt(tf.reduce_sum(x**2, [1, 2], keepdims=True) + 1e-30)


def _gram(x: Tensor) -> Tensor:
    """The smaller of `x xᵀ` and `xᵀ x`."""
    tall = x.shape[1] > x.shape[2]
    return tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)


def _newton_schulz(x: Tensor, gram: Tensor, polynomials: Sequence[Polynomial]) -> Tensor:
    identity, product = tf.eye(gram.shape[1], dtype=x.dtype), None
    for step, (a, b, c) in enumerate(polynomials, start=1):
        factor = a * identity + tf.matmul(gram, b * identity + c * gram)
        product = factor if product is None else tf.matmul(factor, product)
        if step < len(polynomials):
            gram = tf.matmul(tf.matmul(factor, gram), factor)
    tall = x.shape[1] > x.shape[2]
    return tf.matmul(x, product, transpose_b=True) if tall else tf.matmul(product, x)
