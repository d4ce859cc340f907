"""Rotary positions (Su et al., 2021): queries and keys turn further the later they stand.

keras-transformer train --output rotary --no-rotary \
    --code examples/rotary_attention.py --attention-cls RotaryAttention
"""

import keras
import numpy as np
from keras import ops

import keras_transformer as kt


def rotate(x, positions):
    """Turn each pair of features of `x` (`[batch, heads, T, depth]`) by its own angle."""
    half = x.shape[-1] // 2
    frequencies = (10000 ** (-np.arange(half) / half)).astype("float32")
    angles = ops.cast(positions, "float32")[:, None] * frequencies
    cos, sin = ops.cast(ops.cos(angles), x.dtype), ops.cast(ops.sin(angles), x.dtype)
    first, second = x[..., :half], x[..., half:]
    return ops.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


@keras.saving.register_keras_serializable(package="examples")
class RotaryAttention(kt.MultiHeadAttention):
    """The score of a query and a key then depends on the distance between them."""

    def attend(self, q, k, v, mask):
        # In cached decoding `q` holds only the newest token, so ask where it stands.
        q, k = rotate(q, self.query_positions(q)), rotate(k, self.key_positions(k))
        return super().attend(q, k, v, mask)


if __name__ == "__main__":
    model = kt.Transformer(
        2, 32, 4, 64, 100, 100, attention_cls=RotaryAttention, sinusoid_layout="none"
    )
    print(kt.generate(model, np.array([[5, 6, 7, 3]]), bos_id=2, eos_id=3, max_length=5).ids)
