"""Masks: which keys each query may not see (section 3.2.3 of the paper).

Inside the layers a mask is float `[batch, heads, Tq, Tk]`, in which 1 hides and any axis may have
size 1. Padding also travels with a tensor, as its Keras mask: bool `[batch, T]`, True if real.
"""

import keras
from keras import ops

from keras_transformer.keras_internals import get_note, set_note
from keras_transformer.layers.mask_reading import read_mask, read_mask_for
from keras_transformer.layers.types import Tensor


def create_padding_mask(ids: Tensor, pad_id: int = 0) -> Tensor:
    """Hide padding: float `[batch, 1, 1, length]`, 1 where `ids` is `pad_id`."""
    return ops.cast(ops.equal(ids, pad_id), "float32")[:, None, None, :]


def create_look_ahead_mask(size: int) -> Tensor:
    """Hide the future: float `[size, size]`, 1 above the diagonal."""
    positions = ops.arange(size)
    return hide_later_keys(None, positions, positions)[0, 0]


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


def masked_softmax(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """Turn scores `[batch, heads, Tq, Tk]` into weights that are 0 at hidden keys.

    A row whose keys are all hidden gets finite weights, which are spread over those keys.
    """
    dtype = keras.backend.standardize_dtype(scores.dtype)
    if dtype in ("float16", "bfloat16"):
        scores = ops.cast(scores, "float32")  # -1e9 does not fit float16
    if mask is not None:
        if not (_is_joined(mask) and len(scores.shape) == 4):  # it comes straight from a caller
            mask = read_mask_for(scores, mask)
        scores = scores + ops.cast(mask, scores.dtype) * -1e9  # the paper's minus infinity
    if scores.shape[-1] == 1:  # Keras would warn about the softmax of one number
        return ops.cast(scores * 0 + 1, dtype)
    weights = ops.softmax(scores, axis=-1)  # over the keys
    return ops.cast(weights, dtype)


def hide_padding(
    mask: Tensor | None, keep: Tensor | None, num_queries: int | None, num_keys: int | None
) -> Tensor | None:
    """Join a caller's `mask`, of either convention, with the keys' Keras mask `keep`.

    Each layer asks for this, since each can be used alone. In a stack the work is done once: a
    mask that holds this padding already is returned as it is. So is None, if nothing is hidden.
    `num_queries` and `num_keys` serve to check a mask's shape, and are None where not known.
    """
    if mask is not None and _is_joined(mask, keep):
        return mask
    given = [part for part in (None if mask is keep else mask, keep) if part is not None]
    hidden = [read_mask(part, num_queries, num_keys) for part in given]
    if not hidden:
        return None
    return mark_joined(ops.maximum(*hidden) if len(hidden) == 2 else hidden[0], keep)


def hide_later_keys(mask: Tensor | None, query_positions: Tensor, key_positions: Tensor) -> Tensor:
    """Hide as well each key that stands after its query."""
    later = ops.cast(key_positions[None, :] > query_positions[:, None], "float32")[None, None]
    return mark_joined(later if mask is None else ops.maximum(mask, later))


def narrowed(keep: Tensor | None, mask: Tensor | None) -> Tensor | None:
    """The Keras mask to pass on: `keep`, less what `mask` hides if that is a Keras mask too."""
    if mask is None or len(mask.shape) != 2:
        return keep
    if keras.backend.standardize_dtype(mask.dtype) != "bool":
        return keep
    return mask if keep is None or keep is mask else ops.logical_and(keep, mask)


def mark_joined(mask: Tensor, keep: Tensor | None = None) -> Tensor:
    """Note on `mask` that it is in the layers' own form, and holds the padding of `keep`."""
    return set_note(mask, "joined_with", (keep,))


def _is_joined(mask: Tensor, keep: Tensor | None = None) -> bool:
    note = get_note(mask, "joined_with")
    return note is not None and (keep is None or keep is note[0])
