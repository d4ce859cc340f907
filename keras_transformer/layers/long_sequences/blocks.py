"""Attention on TensorFlow for one block of queries at a time, with a hand-written gradient.

Each query's weights depend on no other query, so a block's `[BLOCK, Tk]` weights can be computed,
used and forgotten. Automatic differentiation would keep them all; this gradient computes each
block's again (as in Rabe and Staats, 2021). A causal block reads only the keys up to its own end,
which halves the work. With P for the weights and S for the scores:

    output = P v            dv = Pᵀ d_output        dS = P ⊙ (d_output vᵀ − Σ d_output ⊙ output)
    S = q kᵀ / √depth       dq = dS k / √depth      dk = dSᵀ q / √depth
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.keras_internals import is_compiling_with_xla, is_tape_recording, is_training
from keras_transformer.layers import positions
from keras_transformer.layers.long_sequences.bias import bias_graph
from keras_transformer.layers.masks import HIDDEN
from keras_transformer.layers.types import Tensor

BLOCK = 128  # queries
_IN_FLIGHT = 2  # blocks that may run side by side


def attend_in_blocks(layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    """The output of the layer's `attend`, for a `mask` that does not hold the future yet."""
    # The gradient of a `tf.cond` can read only its own branch's tensors.
    q, k, v, mask = (None if x is None else tf.identity(x) for x in (q, k, v, mask))
    blocks = _Blocks(layer, q, k, mask)
    if not (is_training() or is_tape_recording()):  # an export would lose the hand-written gradient
        return _forward(blocks, q, k, v)

    @tf.custom_gradient
    def attend(q: Tensor, k: Tensor, v: Tensor, *bias_inputs: Tensor) -> Any:
        return _forward(blocks, q, k, v), lambda d: _backward(blocks, q, k, v, output, d)

    output = attend(q, k, v, *blocks.bias_inputs)
    return output


def _forward(blocks: "_Blocks", q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    def one_block(i: Tensor) -> tuple[Tensor, list[Tensor]]:
        queries = blocks.rows_of(q, i)  # [batch, heads, BLOCK, depth]
        weights = blocks.weights(i, queries, blocks.seen(k, i), blocks.bias(i, queries, k))
        weights = blocks.dropped(weights, i)  # [batch, heads, BLOCK, seen keys]
        return tf.cast(weights, v.dtype) @ blocks.seen(v, i), []

    return blocks.map(one_block, like=q)[0]


def _backward(
    blocks: "_Blocks", q: Tensor, k: Tensor, v: Tensor, output: Tensor, d_output: Tensor
) -> list[Tensor]:
    """The gradients of `q`, `k`, `v` and whatever else the score bias reads."""
    wide = blocks.dtype
    # The last block is filled up with copies of the last query, which must add nothing.
    d_output = _lengthened(tf.convert_to_tensor(d_output), blocks.count * blocks.size)

    def one_block(i: Tensor, dk: Tensor, dv: Tensor, *d_bias: Tensor) -> Any:
        queries, keys, values = blocks.rows_of(q, i), blocks.seen(k, i), blocks.seen(v, i)
        d_rows = tf.gather(d_output, i * blocks.size + tf.range(blocks.size), axis=2)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched := [queries, k, *blocks.bias_inputs])
            bias = blocks.bias(i, queries, k)
        weights = blocks.weights(i, queries, keys, bias)

        d_weights = blocks.dropped(tf.cast(tf.matmul(d_rows, values, transpose_b=True), wide), i)
        mean = tf.cast(d_rows, wide) * tf.cast(blocks.rows_of(output, i), wide)
        d_scores = weights * (d_weights - tf.reduce_sum(mean, axis=-1, keepdims=True))

        narrow, used = tf.cast(d_scores, q.dtype), tf.cast(blocks.dropped(weights, i), q.dtype)
        dq = narrow @ keys * blocks.scale
        dk = _add_keys(dk, tf.matmul(narrow, queries * blocks.scale, transpose_a=True))
        dv = _add_keys(dv, tf.matmul(used, d_rows, transpose_a=True))
        if bias is None:
            return dq, [dk, dv]
        more_dq, *more = tape.gradient(bias, watched, _summed_to(d_scores, bias))
        return _plus(dq, more_dq), [dk, dv, *map(_plus, d_bias, more)]

    nothing_yet = tf.zeros_like(k[:, :, :0] if blocks.skips_future else k, wide)
    bias_sources = [] if blocks.bias_graph is None else [k, *blocks.bias_inputs]
    start = [nothing_yet, nothing_yet, *(tf.zeros_like(x, wide) for x in bias_sources)]
    dq, (dk, dv, *d_bias) = blocks.map(one_block, like=q, totals=start)
    dk, dv = (_lengthened(x, tf.shape(k)[2]) for x in (dk, dv))
    gradients = [dq, dk + d_bias[0] if d_bias else dk, dv, *d_bias[1:]]
    pairs = zip(gradients, [q, k, v, *blocks.bias_inputs], strict=True)
    return [tf.ensure_shape(tf.cast(gradient, x.dtype), x.shape) for gradient, x in pairs]


class _Blocks:
    """One call's queries, cut into blocks, with each block's keys, mask, bias and dropout."""

    def __init__(self, layer: Any, q: Tensor, k: Tensor, mask: Tensor | None) -> None:
        self.mask, self.causal, self.scale = mask, layer.causal, q.shape[-1] ** -0.5
        self.dtype = tf.float64 if q.dtype == tf.float64 else tf.float32  # of the softmax
        length, is_xla = tf.shape(q)[2], is_compiling_with_xla()
        self.size = tf.clip_by_value(length, 1, BLOCK) if is_xla else BLOCK
        self.count = (length + self.size - 1) // self.size
        self.positions = positions.of_queries(q)
        self.skips_future = self.causal and not is_xla  # XLA needs fixed shapes
        self.dropout = layer.dropout if layer.dropout.rate and is_training() else None
        self.seed = None if self.dropout is None else self.dropout.next_seed()
        self.bias_graph = bias_graph(layer, q, k)
        captured = [] if self.bias_graph is None else self.bias_graph.captured_inputs
        self.bias_inputs = [x for x in captured if x.dtype.is_floating]

    def map(
        self, one_block: Callable[..., Any], like: Tensor, totals: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """Join the rows that `one_block(i, *totals)` returns, each time beside the new totals."""

        def step(i: Tensor, parts: tf.TensorArray, totals: list[Tensor]) -> Any:
            rows, totals = one_block(i, *totals)
            return i + 1, parts.write(i, rows), totals

        # LiteRT's converter takes an array of unknown sizes only if it starts from a tensor.
        (batch, heads, length), depth = tf.unstack(tf.shape(like)[:3]), like.shape[3]
        zeros = tf.zeros([self.count, batch, heads, self.size, depth], like.dtype)
        growing = [tf.TensorShape([None] * x.shape.rank) for x in totals]
        _, parts, totals = tf.while_loop(
            lambda i, *_: i < self.count,
            step,
            (0, tf.TensorArray(like.dtype, self.count).unstack(zeros), list(totals)),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape(None), growing),
            parallel_iterations=_IN_FLIGHT,
            maximum_iterations=self.count,
        )
        joined = tf.transpose(parts.stack(), [1, 2, 0, 3, 4])  # [batch, heads, count, size, depth]
        joined = tf.reshape(joined, [batch, heads, self.count * self.size, depth])[:, :, :length]
        joined.set_shape(like.shape)
        return joined, list(totals)

    def rows_of(self, x: Tensor, i: Tensor, axis: int = 2) -> Tensor:
        """The part of `x` that belongs to the block's queries, or its only row for each of them."""
        rows = tf.minimum(i * self.size + tf.range(self.size), tf.shape(x)[axis] - 1)
        return tf.gather(x, rows, axis=axis)

    def seen(self, x: Tensor, i: Tensor, axis: int = 2) -> Tensor:
        """The part of `x` that belongs to the keys that the block can see."""
        if not self.skips_future:
            return x
        stop = self.rows_of(self.positions, i, axis=0)[-1] + 1
        return x[:, :, :stop] if axis == 2 else x[..., :stop]

    def bias(self, i: Tensor, queries: Tensor, k: Tensor) -> Tensor | None:
        """The layer's `score_bias`. It gets all keys, as it does in the plain formula."""
        if self.bias_graph is None:
            return None
        bias = self.bias_graph(queries, k, self.rows_of(self.positions, i, axis=0))
        return tf.cast(self.seen(bias, i, axis=-1), self.dtype)

    def weights(self, i: Tensor, queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
        """`softmax(q kᵀ / √depth + bias)` over the visible keys."""
        scores = tf.cast(tf.matmul(queries * self.scale, keys, transpose_b=True), self.dtype)
        if bias is not None:
            scores += bias
        hidden = None
        if self.mask is not None:
            mask = self.mask if self.mask.shape[2] == 1 else self.rows_of(self.mask, i)
            hidden = tf.cast(self.seen(mask, i, axis=-1), self.dtype) * HIDDEN
        if self.causal:
            later = positions.of_keys(keys) > self.rows_of(self.positions, i, axis=0)[:, None]
            visible = tf.zeros([], self.dtype) if hidden is None else hidden
            hidden = tf.where(later, tf.constant(HIDDEN, self.dtype), visible)
        return tf.nn.softmax(scores if hidden is None else scores + hidden)

    def dropped(self, weights: Tensor, i: Tensor) -> Tensor:
        """Dropout with the block's own seed, so that the gradient meets the same mask."""
        if self.dropout is None:
            return weights
        return self.dropout.drop(weights, self.seed + tf.cast(tf.stack([i + 1, 0]), tf.int64))


def _lengthened(x: Tensor, length: Tensor) -> Tensor:
    """`[batch, heads, T, depth]` with rows of zeros up to `length`."""
    return tf.pad(x, [[0, 0], [0, 0], [0, length - tf.shape(x)[2]], [0, 0]])


def _plus(total: Tensor, gradient: Tensor | None) -> Tensor:
    if gradient is None:
        return total
    return total + tf.cast(tf.convert_to_tensor(gradient), total.dtype)


def _add_keys(total: Tensor, part: Tensor) -> Tensor:
    """Add a block's gradient of its keys to that of the blocks before, which saw no more keys."""
    return _lengthened(total, tf.shape(part)[2]) + tf.cast(part, total.dtype)


def _summed_to(gradient: Tensor, x: Tensor) -> Tensor:
    """Undo the broadcast of `x` to the shape of `gradient`."""
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(gradient)).r0
    return tf.reshape(tf.reduce_sum(gradient, axes), tf.shape(x))
