"""What a caller gives `generate`, checked and made into the inputs of a search."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.generation.steps import has_encoder, has_own_encoder
from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.protocols import DecoderModel


def search_inputs(
    model: DecoderModel, source: Any, prefix: Any, bos_id: int | None
) -> dict[str, tf.Tensor]:
    """The tensors that `Search` takes, from what `generate` does."""
    if not hasattr(model, "decoder"):
        raise InputError("`generate` needs a Transformer, or a model with a Decoder as `.decoder`.")
    translates, pad_id = has_encoder(model), model.decoder.embedding.filler_id
    if translates and bos_id is None:
        raise InputError("`generate` needs `bos_id`, the token that starts a translation.")
    if not translates and prefix is not None:
        raise InputError("A language model takes no `prefix_ids`. Add them to the prompt.")
    if has_own_encoder(model):
        inputs = _any_source(source, pad_id)
        if not model.built:
            model.build((tuple(inputs["source"].shape), (None, None)))
    elif has_encoder(model) and model.encoder.embedding.vocab_size is None:
        keep, source = get_keras_mask(source), tf.cast(source, tf.float32)
        if not model.built:
            model.build((tuple(source.shape), (None, None)))
        keep = model.encoder.embedding.compute_mask(source) if keep is None else keep
        inputs = {"source": source, "keep": keep}
    else:
        inputs = {"source": _id_matrix("source_ids", source, pad_id)}
    return (
        inputs if prefix is None else inputs | {"prefix": _id_matrix("prefix_ids", prefix, pad_id)}
    )


def _any_source(source: Any, pad_id: int) -> dict[str, tf.Tensor]:
    """Integer `[batch, length]` stays ids, and all else becomes float32."""
    keep = get_keras_mask(source)
    first = source[0] if isinstance(source, list) and source else source
    if isinstance(first, list) and all(isinstance(x, int) for x in first):
        source = _id_matrix("source_ids", source, pad_id)
    source = tf.convert_to_tensor(source)
    is_ids = source.dtype.is_integer and source.shape.rank == 2
    inputs = {"source": tf.cast(source, tf.int32 if is_ids else tf.float32)}
    return inputs if keep is None else inputs | {"keep": keep}


def _id_matrix(name: str, ids: Any, pad_id: int) -> tf.Tensor:
    if isinstance(ids, list) and all(isinstance(row, list) for row in ids):
        ids = Sequences.of(ids).padded(pad_id)
    ids = tf.cast(ids, tf.int32)
    if ids.shape.rank != 2:
        raise InputError(f"`{name}` must be [batch, length]. Received: shape={ids.shape}")
    return ids


def check_lengths(
    model: DecoderModel, inputs: dict[str, tf.Tensor], options: DecodingOptions, bos_id: int | None
) -> None:
    """Refuse inputs that the model has too few positions for."""
    embedding, source = model.decoder.embedding, inputs["source"]
    length, limit = source.shape[1] or 0, embedding.max_seq_len
    if not has_encoder(model) and bos_id is not None and tf.executing_eagerly():
        length += bool(np.any((source[:, :1] != bos_id) & (source[:, -1:] != embedding.filler_id)))
    if length > limit and not has_own_encoder(model):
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
