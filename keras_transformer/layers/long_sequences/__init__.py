"""When attention over a long sequence does without its `[Tq, Tk]` weights. Not in the paper.

The weights are all that is quadratic in memory. Where no one reads them, the same output comes from
blocks of queries on TensorFlow (blocks.py), and from the backend's own kernel elsewhere.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import keras
from keras import ops

from keras_transformer.keras_internals import is_compiling_with_xla, is_symbolic_call, is_training
from keras_transformer.layers import positions
from keras_transformer.layers.recording import is_recording, is_skipping
from keras_transformer.layers.types import AttentionCall, Tensor
from keras_transformer.serialization.overrides import overrides_any

SHORT = 256  # up to this many queries, or keys, the plain formula is as fast
# A graph for any length must hold both ways, which takes longer to trace. One that can never get
# more queries than this, as a model of sentences cannot, holds the formula alone.
SHORT_MODEL = 1024

Formula = Callable[[], tuple[Tensor, Tensor]]


def in_linear_memory(attend: AttentionCall) -> AttentionCall:
    """Stand in for a layer's masked `attend` where the sequence is long and its weights unread."""

    @functools.wraps(attend)
    def attend_at_any_length(
        layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        formula = functools.partial(attend, layer, q, k, v, mask)
        if _is_short(q, k) or is_recording():
            return formula()
        if overrides_any(layer, "attend", "query_positions", "key_positions"):
            return formula()
        way = _on_tensorflow if keras.backend.backend() == "tensorflow" else _on_other_backends
        return way(layer, q, k, v, mask, formula)

    return cast(AttentionCall, attend_at_any_length)


def _is_short(q: Tensor, k: Tensor) -> bool:
    """Whether that is certain. In a graph, a length may be unknown until it runs."""
    queries, keys, most = q.shape[2], k.shape[2], positions.most_queries()
    if any(length is not None and length <= SHORT for length in (queries, keys, most)):
        return True
    return queries is None and most is not None and most <= SHORT_MODEL


def _on_tensorflow(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, formula: Formula
) -> tuple[Tensor, Tensor]:
    import tensorflow as tf

    from keras_transformer.layers.long_sequences.bias import works_in_blocks
    from keras_transformer.layers.long_sequences.blocks import attend_in_blocks

    is_eager = tf.executing_eagerly()
    if (is_eager and not is_skipping()) or is_symbolic_call() or not works_in_blocks(layer, q, k):
        return formula()
    in_blocks = functools.partial(attend_in_blocks, layer, q, k, v, mask)
    # XLA cannot compile the gradient of this choice, so there a short sequence is a single block.
    if None not in (q.shape[2], k.shape[2]) or is_compiling_with_xla():
        output = in_blocks()
    else:
        is_long = tf.minimum(tf.shape(q)[2], tf.shape(k)[2]) > SHORT
        output = tf.cond(is_long, in_blocks, lambda: formula()[0])
    # A graph computes only what is read, so there the weights cost nothing until someone does.
    return output, None if is_eager else formula()[1]


def _on_other_backends(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, formula: Formula
) -> tuple[Tensor, Tensor]:
    """`ops.dot_product_attention` knows no dropout and no cache, and takes a bias only whole."""
    drops = layer.dropout.rate and is_training()
    if not is_skipping() or drops or layer.score_bias(q, k) is not None:
        return formula()
    if layer.causal and q.shape[2] != k.shape[2]:
        return formula()
    depth, keep = q.shape[-1], None
    if mask is not None and mask.shape[2] == 1:
        q, k, v = _with_padding_as_a_feature(q, k, v, mask)
    elif mask is not None:
        keep = ops.equal(mask, 0)
    q, k, v = (ops.swapaxes(x, 1, 2) for x in (q, k, v))  # [batch, T, heads, depth]
    output = ops.dot_product_attention(
        q, k, v, mask=keep, scale=depth**-0.5, is_causal=layer.causal
    )
    return ops.swapaxes(output, 1, 2)[..., :depth], None


def _with_padding_as_a_feature(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> list[Tensor]:
    """Hide keys by the dot product itself. Given a mask, Keras would spread it to `[Tq, Tk]`."""

    def widened(x: Tensor, feature: Tensor) -> Tensor:  # fused kernels want a multiple of 8
        feature = ops.broadcast_to(ops.cast(feature, x.dtype), (*x.shape[:3], 8))
        return ops.concatenate([x, feature], axis=-1)

    large = 1e4  # as much as float16 holds
    return [widened(q, large), widened(k, -large * ops.swapaxes(mask, 2, 3)), widened(v, 0.0)]
