"""Scaled dot-product and multi-head attention (section 3.2 of the paper)."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.base import Config, Shape, Tensor, positive_int, serializable
from keras_transformer.layers.cache import AttentionCache
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.linear import Linear
from keras_transformer.layers.masks import (
    combine_masks,
    get_keras_mask,
    hide_later_keys,
    masked_softmax,
)

# (first position, number of new tokens) of the cached call in progress. It is kept here, and not on
# the layer, so that several threads can share a model.
_new_tokens: contextvars.ContextVar[tuple[Tensor, Tensor] | None] = contextvars.ContextVar(
    "new_tokens", default=None
)
_records: contextvars.ContextVar[list[tuple[Any, Tensor]] | None] = contextvars.ContextVar(
    "records", default=None
)


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, dropout: Any = None
) -> tuple[Tensor, Tensor]:
    """Compute `softmax(q kᵀ / √depth) v`.

    Args:
        q: Queries `[..., Tq, depth]`.
        k: Keys `[..., Tk, depth]`.
        v: Values `[..., Tk, value depth]`.
        mask: Float (1 hides) or bool (True keeps).
        dropout: A layer to apply to the weights before they average the values.

    Returns:
        The output `[..., Tq, value depth]` and the weights `[..., Tq, Tk]`.
    """
    depth = k.shape[-1]
    scores = ops.einsum("...qd,...kd->...qk", q, k) / depth**0.5
    weights = masked_softmax(scores, mask)
    return ops.matmul(weights if dropout is None else dropout(weights), v), weights


@serializable
class MultiHeadAttention(keras.layers.Layer):
    """Attention in `num_heads` subspaces at once. Override `attend` to change how it works.

    Args:
        d_model: Width of the output.
        num_heads: Number of heads. It must divide `d_model`.
        dropout_rate: Dropout on the attention weights.
        causal: Hide from each query the keys that stand after it.

    Call arguments:
        q: `[batch, Tq, width]`.
        k: `[batch, Tk, width]`.
        v: `[batch, Tk, width]`.
        mask: Float (1 hides) or bool (True keeps). It is joined with the Keras mask of `k`.
        cache: The `self_attention` or `cross_attention` part of a `KeyValueCache`.

    Returns:
        The output `[batch, Tq, d_model]` and the weights `[batch, heads, Tq, Tk]`.

    Example:
        >>> x = keras.random.normal((2, 5, 16))
        >>> output, weights = MultiHeadAttention(16, num_heads=4)(x, x, x)
        >>> tuple(weights.shape)
        (2, 4, 5, 5)
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        *,
        dropout_rate: float = 0.0,
        causal: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.d_model = positive_int("d_model", d_model)
        self.num_heads = positive_int("num_heads", num_heads)
        if d_model % num_heads:
            raise ValueError(
                "`num_heads` must divide `d_model`. "
                f"Received: d_model={d_model}, num_heads={num_heads}"
            )
        self.depth = self.d_model // self.num_heads
        self.causal = causal
        self.wq = Linear(self.d_model, dtype=self.dtype_policy, name="wq")
        self.wk = Linear(self.d_model, dtype=self.dtype_policy, name="wk")
        self.wv = Linear(self.d_model, dtype=self.dtype_policy, name="wv")
        self.dense = Linear(self.d_model, dtype=self.dtype_policy, name="dense")
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")

    def build(
        self, q_shape: Shape, k_shape: Shape | None = None, v_shape: Shape | None = None
    ) -> None:
        self.wq.build(q_shape)
        self.wk.build(k_shape or q_shape)
        self.wv.build(v_shape or q_shape)
        self.dense.build((None, None, self.d_model))

    def split_heads(self, x: Tensor, batch_size: Tensor) -> Tensor:
        """`[batch, T, d_model]` -> `[batch, heads, T, depth]`."""
        x = ops.reshape(x, (batch_size, ops.shape(x)[1], self.num_heads, self.depth))
        return ops.transpose(x, (0, 2, 1, 3))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Attention within each head: the method to override.

        Args:
            q: `[batch, heads, Tq, depth]`; `query_positions(q)` says where they stand.
            k: `[batch, heads, Tk, depth]`; in cached decoding, all keys so far.
            v: `[batch, heads, Tk, depth]`.
            mask: None, or float of rank 4 in which 1 hides. `masked_softmax` applies it.

        Returns:
            The output `[batch, heads, Tq, depth]` and the weights `[batch, heads, Tq, Tk]`.
        """
        return scaled_dot_product_attention(q, k, v, mask, dropout=self.dropout)

    def query_positions(self, q: Tensor) -> Tensor:
        """Integer `[Tq]`: the place of each query in its sentence, in cached decoding too."""
        rows = ops.arange(ops.shape(q)[-2], dtype="int32")
        new_tokens = _new_tokens.get()
        return rows if new_tokens is None else new_tokens[0] + rows % new_tokens[1]

    def key_positions(self, k: Tensor) -> Tensor:
        """Integer `[Tk]`: the place of each key that `attend` receives."""
        return ops.arange(ops.shape(k)[-2], dtype="int32")

    def call(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        cache: AttentionCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        if cache is not None:
            return self._call_with_cache(q, k, v, mask, cache)
        mask = combine_masks(q.shape[1], k.shape[1], mask, get_keras_mask(k))
        return self._attend_and_merge(q, *self._keys_and_values(k, v), mask)

    def _keys_and_values(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        batch_size = ops.shape(k)[0]
        return self.split_heads(self.wk(k), batch_size), self.split_heads(self.wv(v), batch_size)

    def _attend_and_merge(
        self, q: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        batch_size, length = ops.shape(q)[:2]
        queries = self.split_heads(self.wq(q), batch_size)  # [batch, heads, Tq, depth]
        if self.causal:
            future = hide_later_keys(self.query_positions(queries), self.key_positions(keys))
            mask = combine_masks(None, None, mask, future)
        output, weights = self.attend(queries, keys, values, mask)
        if (records := _records.get()) is not None:
            records.append((self, weights))
        output = ops.transpose(output, (0, 2, 1, 3))  # [batch, Tq, heads, depth]
        return self.dense(ops.reshape(output, (batch_size, length, self.d_model))), weights

    def _call_with_cache(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, cache: AttentionCache
    ) -> tuple[Tensor, Tensor]:
        rows, length, width = ops.shape(q)
        token = _new_tokens.set((cache.owner.position, length))
        try:
            keys, values = cache.fetch(lambda: self._keys_and_values(k, v))
            if self.causal:
                return self._attend_and_merge(q, keys, values, combine_masks(None, None, mask))
            # A sentence's beams share its keys: they become that sentence's rows of queries.
            q = ops.reshape(q, (ops.shape(keys)[0], -1, width))
            mask = combine_masks(None, None, mask, get_keras_mask(k))
            output, weights = self._attend_and_merge(q, keys, values, mask)
            return ops.reshape(output, (rows, length, self.d_model)), weights
        finally:
            _new_tokens.reset(token)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> list[Tensor | None]:
        return [get_keras_mask(inputs), None]

    def get_config(self) -> Config:
        return super().get_config() | {
            "d_model": self.d_model,
            "num_heads": self.num_heads,
            "dropout_rate": self.dropout.rate,
            "causal": self.causal,
        }


@contextlib.contextmanager
def record_attention() -> Iterator[list[tuple[MultiHeadAttention, Tensor]]]:
    """Collect `(layer, weights)` from each attention layer that is called inside the block."""
    records: list[tuple[MultiHeadAttention, Tensor]] = []
    token = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(token)
