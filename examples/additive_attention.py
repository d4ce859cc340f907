"""Additive attention (Bahdanau et al., 2015) in place of the dot product.

keras-transformer train --output additive \
    --code examples/additive_attention.py --attention-cls AdditiveAttention
"""

import keras
import numpy as np
from keras import ops

import keras_transformer as kt


@keras.saving.register_keras_serializable(package="examples")
class AdditiveAttention(kt.MultiHeadAttention):
    """Scores a query against a key as `w · tanh(q + k)`, with one `w` for each head."""

    def build(self, q_shape, k_shape=None, v_shape=None):
        super().build(q_shape, k_shape, v_shape)
        self.w = self.add_weight(shape=(self.num_heads, self.depth), name="w")

    def attend(self, q, k, v, mask):
        pairs = ops.tanh(q[:, :, :, None] + k[:, :, None])  # [batch, heads, Tq, Tk, depth]
        scores = ops.sum(pairs * self.w[:, None, None], axis=-1)
        weights = kt.masked_softmax(scores, mask)
        return ops.matmul(self.dropout(weights), v), weights


if __name__ == "__main__":
    model = kt.Transformer(2, 32, 4, 64, 100, 100, attention_cls=AdditiveAttention)
    print(kt.generate(model, np.array([[5, 6, 7, 3]]), bos_id=2, eos_id=3, max_length=5).ids)
