"""What a caller gives `generate`, checked and made into the inputs of a search."""

import numbers
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.generation.steps import first_source, has_encoder, has_own_encoder
from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.protocols import DecoderModel


def search_inputs(
    model: DecoderModel, source: Any, prefix: Any, bos_id: int | None
) -> dict[str, Any]:
    """The tensors that `Search` takes, from what `generate` does."""
    if not hasattr(model, "decoder"):
        raise InputError("`generate` needs a Transformer, or a model with a Decoder as `.decoder`.")
    pad_id = model.decoder.embedding.filler_id
    if has_encoder(model) and bos_id is None:
        raise InputError("`generate` needs `bos_id`, the token that starts a translation.")
    if not has_encoder(model) and prefix is not None:
        raise InputError("A language model takes no `prefix_ids`. Add them to the prompt.")
    inputs = {} if prefix is None else {"prefix": _id_matrix("prefix_ids", prefix, pad_id)}
    if has_own_encoder(model):
        source = _any_source(source, _built_for(model), pad_id)
    elif has_encoder(model) and model.encoder.embedding.vocab_size is None:
        source = _tensor(source, 0, tf.float32)
    else:
        return inputs | {"source": _id_matrix("source_ids", source, pad_id)}

    tensors = keras.tree.flatten(source)
    if len({x.shape[0] if x.shape.rank else -1 for x in tensors} - {None}) > 1:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise InputError(f"Each source needs one row for each sentence. Received: shapes {shapes}")
    if not model.built:
        symbolic = keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), source)
        with tf.init_scope():
            model((symbolic, keras.KerasTensor((tensors[0].shape[0], None), "int32")))
    masks = [get_keras_mask(x) for x in tensors]
    if has_encoder(model) and not has_own_encoder(model):
        masks = [model.encoder.embedding.compute_mask(source)]
    keep = {index: mask for index, mask in enumerate(masks) if mask is not None}
    return inputs | {"source": source, "keep": keep}


def _built_for(model: Any) -> Any:
    """Symbolic tensors like the model's sources, if those are known."""
    return model.source_spec() if model.built and hasattr(model, "source_spec") else None


def _any_source(source: Any, built_for: Any, pad_id: int) -> Any:
    """A tensor, or a tuple or dict of them. Each keeps its dtype."""
    like = source if built_for is None else built_for
    if isinstance(like, Mapping):
        if not isinstance(source, Mapping) or source.keys() != like.keys():
            raise InputError(f"The source of this model is a dict with the keys {list(like)}.")
        return {k: _any_source(x, built_for and built_for[k], pad_id) for k, x in source.items()}
    if isinstance(like, tuple):
        if not isinstance(source, tuple | list) or len(source) != len(like):
            raise InputError(f"The source of this model is a tuple of {len(like)} tensors.")
        parts = zip(source, built_for or [None] * len(source), strict=True)
        return tuple(_any_source(x, spec, pad_id) for x, spec in parts)
    if isinstance(source, Mapping):
        raise InputError("The source of this model is one tensor, not a dict.")
    tensor = _tensor(source, pad_id)
    is_pixels = tensor.dtype == tf.uint8 and tensor.shape.rank > 2  # exact in any float dtype
    if is_pixels and "float" in getattr(built_for, "dtype", ""):
        return _tensor(tensor, pad_id, tf.float32)
    return tensor


def _tensor(x: Any, pad_id: int, dtype: tf.DType | None = None) -> tf.Tensor:
    """`x` with its Keras mask. Ragged ids are padded with `pad_id`, and ragged vectors masked."""
    keep = get_keras_mask(x)
    if isinstance(x, list | tuple) and all(_is_row(row) for row in x):
        x = _from_rows(x, pad_id)
    if isinstance(x, tf.RaggedTensor):
        is_ids = x.dtype.is_integer and x.shape.rank == 2
        keep = None if is_ids else tf.sequence_mask(x.row_lengths())
        x = x.to_tensor(pad_id if is_ids else None)
    tensor = tf.convert_to_tensor(x)
    tensor = tensor if dtype is None else tf.cast(tensor, dtype)
    return tensor if keep is None else with_keras_mask(tf.identity(tensor), keep)


def _is_row(x: Any) -> bool:
    return isinstance(x, list | tuple) or len(getattr(x, "shape", ())) > 0


def _from_rows(rows: Sequence[Any], pad_id: int) -> Any:
    """Rows of ids as a padded array, and other rows as a ragged tensor if their lengths differ."""
    if all(isinstance(token, numbers.Integral) for row in rows for token in row):
        ids = np.full((len(rows), max(map(len, rows), default=0)), pad_id, "int32")
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids
    if len({len(row) for row in rows}) == 1:
        return rows
    values = tf.concat([tf.convert_to_tensor(row) for row in rows if len(row)], axis=0)
    return tf.RaggedTensor.from_row_lengths(values, [len(row) for row in rows])


def _id_matrix(name: str, ids: Any, pad_id: int) -> tf.Tensor:
    if isinstance(ids, Mapping):
        raise InputError(
            f"`{name}` cannot be a dict. For several inputs, give the model an encoder."
        )
    ids = _tensor(ids, pad_id, tf.int32)
    if ids.shape.rank != 2:
        raise InputError(f"`{name}` must be [batch, length]. Received: shape={ids.shape}")
    return ids


def check_lengths(
    model: DecoderModel, inputs: dict[str, Any], options: DecodingOptions, bos_id: int | None
) -> None:
    """Refuse inputs that the model has too few positions for."""
    embedding, source = model.decoder.embedding, first_source(inputs)
    length, limit = 0 if has_own_encoder(model) else source.shape[1] or 0, embedding.max_seq_len
    if not has_encoder(model) and bos_id is not None and tf.executing_eagerly():
        length += bool(np.any((source[:, :1] != bos_id) & (source[:, -1:] != embedding.filler_id)))
    if length > limit:
        raise InputError(f"The input has {length} positions, over the model's limit of {limit}.")
    if "prefix" in inputs:
        rows, forced = inputs["prefix"].shape
        if rows != source.shape[0]:
            raise InputError(f"There are {source.shape[0]} sources but {rows} prefixes.")
        if (forced or 0) > options.output_limit(limit):
            raise InputError(
                f"A prefix of {forced} tokens exceeds max_length or the model's limit."
            )


def sampling_inputs(options: DecodingOptions, rows: Any) -> dict[str, Any]:
    """What a search needs to sample. `rows` are the sentences' places in the caller's input."""
    if not options.sample:
        return {}
    if options.seed is not None:
        return {"seed": tf.constant(options.seed), "rows": rows}
    if tf.executing_eagerly():
        return {"seed": tf.constant(secrets.randbits(31)), "rows": rows}
    return {"seed": tf.random.uniform([], 0, 2**31 - 1, tf.int32), "rows": rows}
