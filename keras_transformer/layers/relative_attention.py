"""T5's relative positions (Raffel et al., 2020): each head learns a score for each distance."""

from typing import Any

import numpy as np
from keras import ops

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class RelativeAttention(MultiHeadAttention):
    """Self-attention with a learned bias for how far each key stands from its query.

    Near distances have a bucket each, and far ones share buckets that grow logarithmically.
    Cross-attention gets no bias: a distance between two sentences means nothing. With this class
    a model needs no other positions, so give it `sinusoid_layout="none"`.

    Args:
        d_model: Width of the output.
        num_heads: Number of heads.
        num_buckets: Number of biases that each head learns.
        max_distance: All keys that are further away share the last bucket.
        **options: Those of `MultiHeadAttention`.

    Example:
        >>> x = ops.ones((2, 5, 16))
        >>> tuple(RelativeAttention(16, num_heads=4)(x, x, x)[1].shape)
        (2, 4, 5, 5)
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        *,
        num_buckets: int = 32,
        max_distance: int = 128,
        **options: Any,
    ) -> None:
        super().__init__(d_model, num_heads, **options)
        if not 4 <= num_buckets < 2 * max_distance:
            raise ValueError(
                "`num_buckets` is 4 or more, and under twice `max_distance`. "
                f"Received: num_buckets={num_buckets}, max_distance={max_distance}"
            )
        self.num_buckets, self.max_distance = num_buckets, max_distance
        self.buckets = bucket_table(num_buckets, max_distance, self.causal)

    def build(
        self, q_shape: Shape, k_shape: Shape | None = None, v_shape: Shape | None = None
    ) -> None:
        super().build(q_shape, k_shape, v_shape)
        if not self.is_cross_attention:
            shape = (self.num_buckets, self.num_heads)
            self.biases = self.add_weight(shape=shape, initializer="random_normal", name="biases")

    def score_bias(self, q: Tensor, k: Tensor) -> Tensor | None:
        if self.is_cross_attention:
            return None
        offsets = self.key_positions(k)[None, :] - self.query_positions(q)[:, None]  # [Tq, Tk]
        offsets = ops.clip(offsets, -self.max_distance, self.max_distance)
        buckets = ops.take(self.buckets, offsets + self.max_distance)  # [Tq, Tk]
        return ops.take(ops.transpose(self.biases), buckets, axis=1)  # [heads, Tq, Tk]


def bucket_table(num_buckets: int, max_distance: int, causal: bool) -> np.ndarray:
    """The bucket of each offset of a key from its query, from -max_distance to max_distance."""
    offsets = np.arange(-max_distance, max_distance + 1)
    count = num_buckets if causal else num_buckets // 2  # for each direction that is seen
    distance = np.maximum(-offsets, 0) if causal else np.abs(offsets)
    near = count // 2
    share = np.log(np.maximum(distance, near) / near) / np.log(max_distance / near)  # 0 to 1
    far = np.minimum(near + (share * (count - near) + 1e-9).astype(int), count - 1)
    later = 0 if causal else count * (offsets > 0)
    return (np.where(distance < near, distance, far) + later).astype("int32")
