"""Scaled dot-product and multi-head attention (section 3.2 of the paper).

In the shapes, Tq and Tk count the queries and the keys, and `depth` is the paper's d_k. `ops` is
Keras' NumPy, which runs on TensorFlow, JAX and PyTorch. The two kinds of mask have opposite senses;
masks.py explains them.
"""

import functools
from typing import Any

from keras import ops

from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.layers import positions
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.cache import AttentionCache, cacheable
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.linear import Linear, reshape
from keras_transformer.layers.long_sequences import in_linear_memory
from keras_transformer.layers.masks import hide_later_keys, hide_padding, masked_softmax
from keras_transformer.layers.recording import recorded
from keras_transformer.layers.rotary import rotate
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.arguments import head_sizes, positive_int
from keras_transformer.serialization.class_names import serializable


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    dropout: Any = None,
) -> tuple[Tensor, Tensor]:
    """Compute `softmax(q kᵀ / √depth) v`, the paper's equation 1.

    Args:
        q: Queries `[..., Tq, depth]`.
        k: Keys `[..., Tk, depth]`.
        v: Values `[..., Tk, value depth]`.
        mask: Float (1 hides) or bool (True keeps).
        bias: Added to the scores. Not in the paper.
        dropout: A layer to apply to the weights before they average the values.

    Returns:
        The output `[..., Tq, value depth]` and the weights `[..., Tq, Tk]`.
    """
    depth = k.shape[-1]
    scores = ops.einsum("...qd,...kd->...qk", q, k) / depth**0.5  # q kᵀ: [..., Tq, Tk]
    weights = masked_softmax(scores if bias is None else scores + bias, mask)  # rows sum to 1
    return ops.matmul(weights if dropout is None else dropout(weights), v), weights


@serializable
class MultiHeadAttention(BaseLayer):
    """Attention in `num_heads` subspaces at once. Override `attend` or `score_bias` to change it.

    Args:
        d_model: Width of the output.
        num_heads: Number of heads. It must divide `d_model`, unless `head_dim` is given.
        dropout_rate: Dropout on the attention weights.
        causal: Hide from each query the keys that stand after it.
        rotary: Turn queries and keys by their positions, before `attend`. Not in the paper.
        rotary_base: The slowest pair of features turns by about 1 / this for each position.
        num_kv_heads: Fewer heads of keys and values, each of which serves a group of query heads
            (Ainslie et al., 2023). That makes the cache smaller. Not in the paper.
        head_dim: The depth of a head, in place of `d_model / num_heads`.
        use_bias: Give the four projections a bias, which the paper's formulas leave out.

    Call arguments:
        q: `[batch, Tq, width]`.
        k: `[batch, Tk, width]`.
        v: `[batch, Tk, width]`.
        mask: Float (1 hides) or bool (True keeps). It is joined with the Keras mask of `k`.
        cache: The `self_attention` or `cross_attention` part of a `KeyValueCache`. Only decoding
            passes one.
        training: Turns dropout on. Keras hands it to the sublayers by itself.

    Returns:
        The output `[batch, Tq, d_model]` and the weights `[batch, heads, Tq, Tk]`.

    Example:
        >>> x = ops.ones((2, 5, 16))
        >>> output, weights = MultiHeadAttention(16, num_heads=4)(x, x, x)
        >>> tuple(weights.shape)
        (2, 4, 5, 5)
    """

    # A `DecoderLayer` sets it on the one that reads the source, for subclasses that treat that one
    # differently, as `RelativeAttention` does.
    is_cross_attention = False

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        *,
        dropout_rate: float = 0.0,
        causal: bool = False,
        rotary: bool = False,
        rotary_base: float = 10_000.0,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.d_model = positive_int("d_model", d_model)
        self.num_heads = positive_int("num_heads", num_heads)
        self.depth, self._kv_heads = head_sizes(d_model, num_heads, head_dim, num_kv_heads, rotary)
        self.causal = causal
        self.rotary, self.rotary_base = rotary, float(rotary_base)
        # The paper's W^Q, W^K and W^V, with the matrices of all heads side by side, and its W^O.
        linear = functools.partial(Linear, use_bias=use_bias, dtype=self.dtype_policy)
        self.wq = linear(self.num_heads * self.depth, name="wq")
        self.wk = linear(self._kv_heads * self.depth, name="wk")
        self.wv = linear(self._kv_heads * self.depth, name="wv")
        self.dense = linear(self.d_model, name="dense")
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")

    @cacheable  # cache.py: fits a decoding step to the cache, and does nothing without one
    @recorded  # recording.py: shows the weights to `record_attention`, for plots
    def call(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        cache: AttentionCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`Concat(head₁, …, headₕ) Wᴼ`, where `headᵢ = Attention(Q Wᵢ^Q, K Wᵢ^K, V Wᵢ^V)`."""
        queries = self.split_heads(self.wq(q), ops.shape(q)[0])  # [batch, heads, Tq, depth]
        queries = self._rotate_if_rotary(queries)  # not in the paper
        keys, values = self._keys_and_values(k, v, cache)  # the same with wk and wv, and Tk
        mask = hide_padding(mask, get_keras_mask(k), queries.shape[2], keys.shape[2])
        output, weights = self._masked_attend(queries, keys, values, mask)  # each head's result
        return self.dense(self.merge_heads(output)), weights  # Concat, then W^O

    @in_linear_memory  # long_sequences/: the same output for a long sequence, block by block
    def _masked_attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self.causal:
            mask = hide_later_keys(mask, self.query_positions(q), self.key_positions(k))
        return self.attend(q, k, v, mask)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Attention within each head: the method to override.

        Args:
            q: `[batch, heads, Tq, depth]`; `query_positions(q)` says where they stand.
            k: `[batch, heads, Tk, depth]`; in cached decoding, all keys so far.
            v: `[batch, heads, Tk, depth]`.
            mask: None, or float of rank 4 in which 1 hides. `masked_softmax` applies it.

        Returns:
            The output `[batch, heads, Tq, depth]` and the weights `[batch, heads, Tq, Tk]`. If
            nothing reads the weights, they may be None.

        `self.dropout(weights)` applies the dropout; return the weights from before it. With
        `num_kv_heads`, `k` and `v` come repeated for each query head.
        """
        bias = self.score_bias(q, k)  # None, as in the paper
        return scaled_dot_product_attention(q, k, v, mask, bias=bias, dropout=self.dropout)

    def score_bias(self, q: Tensor, k: Tensor) -> Tensor | None:
        """What to add to the scores `[batch, heads, Tq, Tk]`, such as a cost of distance.

        `q` may be only some of the queries: `query_positions(q)` says which. So a query's bias
        must not depend on the other queries: take the sequence's length from `k`.
        """
        return None

    def split_heads(self, x: Tensor, batch_size: Tensor) -> Tensor:
        """Give each head its share: `[batch, T, d_model]` -> `[batch, heads, T, depth]`."""
        x = reshape(x, (batch_size, ops.shape(x)[1], x.shape[-1] // self.depth, self.depth))
        return ops.transpose(x, (0, 2, 1, 3))

    def merge_heads(self, x: Tensor) -> Tensor:
        """The paper's Concat: `[batch, heads, T, depth]` -> `[batch, T, d_model]`."""
        x = ops.transpose(x, (0, 2, 1, 3))
        return reshape(x, (*ops.shape(x)[:2], self.num_heads * self.depth))

    def _keys_and_values(
        self, k: Tensor, v: Tensor, cache: AttentionCache | None
    ) -> tuple[Tensor, Tensor]:
        """Project `k` and `v` for each head. A cache supplies those that it has seen before."""

        def compute() -> tuple[Tensor, Tensor]:
            batch = ops.shape(k)[0]
            keys, values = self.split_heads(self.wk(k), batch), self.split_heads(self.wv(v), batch)
            return self._rotate_if_rotary(keys), values

        keys, values = compute() if cache is None else cache.fetch(compute)
        return self._for_each_query_head(keys), self._for_each_query_head(values)

    def _for_each_query_head(self, x: Tensor) -> Tensor:
        """With `num_kv_heads`, repeat each head of keys or values for its group of queries."""
        group = self.num_heads // self._kv_heads
        return x if group == 1 else ops.take(x, [h // group for h in range(self.num_heads)], axis=1)

    def _rotate_if_rotary(self, x: Tensor) -> Tensor:
        """If `rotary`, turn queries by their positions; new keys too, which stand where they do."""
        return rotate(x, self.query_positions(x), self.rotary_base) if self.rotary else x

    def query_positions(self, q: Tensor) -> Tensor:
        """Integer `[Tq]`: the place of each query in its sentence, in cached decoding too."""
        return positions.of_queries(q)

    def key_positions(self, k: Tensor) -> Tensor:
        """Integer `[Tk]`: the place of each key that `attend` receives."""
        return positions.of_keys(k)

    def build(
        self, q_shape: Shape, k_shape: Shape | None = None, v_shape: Shape | None = None
    ) -> None:
        """Create the weights. Keras calls this once, when it first sees the inputs' widths."""
        self.wq.build(q_shape)
        self.wk.build(k_shape or q_shape)
        self.wv.build(v_shape or q_shape)
        self.dense.build((None, None, self.num_heads * self.depth))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> list[Tensor | None]:
        """Tell Keras that the output is padded where the queries are. The weights get no mask.

        `previous_mask` is `call`'s `mask`, which hides keys and so says nothing of the output.
        """
        return [get_keras_mask(inputs), None]
