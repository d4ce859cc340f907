"""Masks: which keys each query may not see (section 3.2.3 of the paper).

Inside the layers a mask is float `[batch, heads, Tq, Tk]`, in which 1 hides and any axis may have
size 1. Padding also travels with a tensor, as its Keras mask: bool `[batch, T]`, True if real.
"""

import keras
from keras import ops

from keras_transformer.keras_internals import get_note, set_note
from keras_transformer.layers.types import Tensor
from keras_transformer.runtime import require_all

HIDDEN = -1e9  # the score of a hidden key: the paper's minus infinity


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
        scores = ops.cast(scores, "float32")  # HIDDEN does not fit float16
    if mask is not None:
        if not (_is_joined(mask) and len(scores.shape) == 4):  # it comes straight from a caller
            mask = read_mask_for(scores, mask)
        scores = scores + ops.cast(mask, scores.dtype) * HIDDEN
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


def read_mask(mask: Tensor, num_queries: int | None, num_keys: int | None) -> Tensor:
    """`mask` as float32 of rank 4 in which 1 hides. A length that is not known yet is None.

    The dtype decides how it is read: in a float mask 1 hides, in a bool mask True keeps.
    """
    mask = ops.convert_to_tensor(mask)
    dtype, shape = keras.backend.standardize_dtype(mask.dtype), tuple(mask.shape)
    is_square = len(shape) == 2 and _fit(shape, (num_queries, num_keys))
    if dtype == "bool" and len(shape) in (2, 3, 4):
        hidden = ops.cast(ops.logical_not(mask), "float32")
        while len(hidden.shape) < 4:
            hidden = ops.expand_dims(hidden, 1)
    elif "float" in dtype and (len(shape) == 4 or is_square):
        _refuse_additive(mask, dtype)
        hidden = ops.cast(mask[None, None] if is_square else mask, "float32")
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


def read_mask_for(scores: Tensor, mask: Tensor) -> Tensor:
    """`read_mask`, for scores that may lack the axis of the heads, or that of the batch too."""
    shape, mask = tuple(scores.shape), ops.convert_to_tensor(mask)
    is_bool_matrix = len(mask.shape) == 2 and keras.backend.standardize_dtype(mask.dtype) == "bool"
    if is_bool_matrix and len(shape) == 2:  # with no batch, its rows can only be the queries
        mask, is_bool_matrix = mask[None], False
    hidden = read_mask(mask, *shape[-2:])
    lacking = {2: (0, 1), 3: (1,)}.get(len(shape), ())
    wrong_batch = is_bool_matrix and shape[0] == 1 and mask.shape[0] not in (None, 1)
    if wrong_batch or any(hidden.shape[axis] not in (None, 1) for axis in lacking):
        raise ValueError(
            "A mask cannot have more sentences or heads than the scores. A bool matrix is [B, Tk]; "
            f"for [Tq, Tk], pass `mask[None]`. Received: mask {tuple(mask.shape)}, scores {shape}"
        )
    return hidden[0, 0] if len(shape) == 2 else hidden[:, 0] if lacking else hidden


def _fit(sizes: tuple[int | None, ...], wanted: tuple[int | None, ...]) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(sizes, wanted, strict=True))


def _refuse_additive(mask: Tensor, dtype: str) -> None:
    # In half precision Keras casts a mask anew for each layer: too often to check it in a graph.
    require_all(
        mask,
        lambda values: values >= 0,
        "In a float mask 1 hides and 0 keeps, but this one has negative values, like a mask that "
        "is added to the scores. Convert it with `ops.cast(mask < 0, 'float32')`.",
        in_graphs=dtype in ("float32", "float64"),
    )
