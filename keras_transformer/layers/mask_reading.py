"""Reading a mask of either convention, and refusing one whose meaning is in doubt."""

import contextlib

import keras
from keras import ops

from keras_transformer.layers.types import Tensor

_ADDITIVE = (
    "In a float mask 1 hides and 0 keeps, but this one has negative values, like a mask that is "
    "added to the scores. Convert it with `ops.cast(mask < 0, 'float32')`."
)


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
    """Now if the values can be seen, and else when the TensorFlow graph runs."""
    if isinstance(mask, keras.KerasTensor):
        return
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        values = tf.get_static_value(tf.convert_to_tensor(mask))
        negative = values is not None and (values < 0).any()
        # In half precision Keras casts a mask anew for each layer: too often to check it.
        if values is None and dtype in ("float32", "float64"):
            tf.debugging.Assert(~tf.reduce_any(mask < 0), [_ADDITIVE])
    else:
        negative = False
        with contextlib.suppress(TypeError, RuntimeError):  # it is being traced
            negative = bool(ops.any(mask < 0))
    if negative:
        raise ValueError(_ADDITIVE)
