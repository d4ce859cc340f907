"""Masks: the classic builders, and the one function that reads both mask conventions."""

import functools

import keras
from keras import ops
from keras.src.backend.common import masking

from keras_transformer.layers.base import Tensor


def create_padding_mask(ids: Tensor, pad_id: int = 0) -> Tensor:
    """Hide padding: float `[batch, 1, 1, length]`, 1 where `ids` is `pad_id`."""
    return ops.cast(ops.equal(ids, pad_id), "float32")[:, None, None, :]


def create_look_ahead_mask(size: int) -> Tensor:
    """Hide the future: float `[size, size]`, 1 above the diagonal."""
    positions = ops.arange(size)
    return hide_later_keys(positions, positions)


def create_masks(source: Tensor, target: Tensor, pad_id: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """Make the masks of encoder self-attention, decoder self-attention and cross-attention.

    Returns:
        Source padding `[batch, 1, 1, S]`, target padding joined with the look-ahead mask
        `[batch, 1, T, T]`, and source padding again.
    """
    source_padding = create_padding_mask(source, pad_id)
    look_ahead = create_look_ahead_mask(ops.shape(target)[1])
    combined = ops.maximum(create_padding_mask(target, pad_id), look_ahead)
    return source_padding, combined, source_padding


def get_keras_mask(x: Tensor) -> Tensor | None:
    """The bool `[batch, length]` mask that Keras carries along with `x`, if any."""
    return masking.get_keras_mask(x)


def with_keras_mask(x: Tensor, keep: Tensor | None) -> Tensor:
    """Set the Keras mask of `x` to `keep`, and return `x`."""
    masking.set_keras_mask(x, keep)
    return x


def hide_later_keys(query_positions: Tensor, key_positions: Tensor) -> Tensor:
    """Float `[Tq, Tk]`, 1 where the key stands after the query."""
    return ops.cast(key_positions[None, :] > query_positions[:, None], "float32")


def masked_softmax(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """Turn scores `[batch, heads, Tq, Tk]` into weights that are 0 at hidden keys.

    A row whose keys are all hidden gets finite weights.
    """
    dtype = keras.backend.standardize_dtype(scores.dtype)
    if dtype in ("float16", "bfloat16"):
        scores = ops.cast(scores, "float32")  # -1e9 does not fit float16
    if mask is not None:
        hidden = combine_masks(scores.shape[-2], scores.shape[-1], mask)
        if len(scores.shape) < 4:  # attention without heads, or without a batch
            hidden = hidden[:, 0] if len(scores.shape) == 3 else hidden[0, 0]
        scores = scores + ops.cast(hidden, scores.dtype) * -1e9
    lone_key = scores.shape[-1] == 1  # Keras would warn about the softmax of one number
    return ops.cast(scores * 0 + 1 if lone_key else ops.softmax(scores), dtype)


def combine_masks(num_queries: int | None, num_keys: int | None, *masks: Tensor | None) -> Tensor:
    """Join masks of either convention into one float mask of rank 4 in which 1 hides.

    The dtype decides how a mask is read: in a float mask 1 hides, in a bool mask True keeps.
    Lengths that are unknown while tracing are None. Returns None when every mask is.
    """
    hidden = [_as_hidden(mask, num_queries, num_keys) for mask in masks if mask is not None]
    return functools.reduce(ops.maximum, hidden) if hidden else None


def _as_hidden(mask: Tensor, num_queries: int | None, num_keys: int | None) -> Tensor:
    mask = ops.convert_to_tensor(mask)
    dtype, shape = keras.backend.standardize_dtype(mask.dtype), tuple(mask.shape)
    if dtype == "bool" and len(shape) in (2, 3, 4):
        hidden = ops.cast(ops.logical_not(mask), "float32")
        while len(hidden.shape) < 4:
            hidden = ops.expand_dims(hidden, 1)
    elif "float" in dtype and len(shape) == 4:
        hidden = ops.cast(mask, "float32")
    elif "float" in dtype and len(shape) == 2 and _fit(shape, (num_queries, num_keys)):
        hidden = ops.cast(mask, "float32")[None, None]
    else:
        raise ValueError(
            "A mask is float (1 hides; rank 4, or exactly [Tq, Tk]) or bool (True keeps; [B, Tk], "
            "[B, Tq, Tk] or rank 4). If its ones mark real tokens, use `ops.cast(mask, 'bool')`; "
            "if they hide, use `ops.cast(mask, 'float32')` and rank 4. "
            f"Received: dtype={dtype}, shape={shape}, with Tq={num_queries}, Tk={num_keys}"
        )
    lengths = [None if size == 1 else size for size in hidden.shape[2:]]  # 1 broadcasts
    if not _fit(tuple(lengths), (num_queries, num_keys)):
        raise ValueError(
            f"A mask must fit Tq={num_queries} queries and Tk={num_keys} keys. "
            f"Received: dtype={dtype}, shape={shape}"
        )
    return hidden


def _fit(sizes: tuple[int | None, ...], wanted: tuple[int | None, ...]) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(sizes, wanted, strict=True))
