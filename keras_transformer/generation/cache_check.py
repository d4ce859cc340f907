"""Finding out whether a model with a user's classes gives the same logits with the cache."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.generation import steps
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.model import Transformer
from keras_transformer.protocols import DecoderModel
from keras_transformer.serialization.overrides import overrides_any

_SENTENCES, _BEAMS, _LONGEST = 2, 3, 130


def cache_fault(model: DecoderModel, fixed_capacity: bool = False) -> str | None:
    """Compare cached decoding with the plain forward pass. Returns what is wrong, if anything."""
    if not steps.accepts_cache(model):
        return "it takes no `cache` argument"
    source, ids, expected = _reference(model)
    if steps.has_encoder(model) and overrides_any(model, "decode"):  # that is what is to hold
        expected = steps.logits_of(model, ids, _for_each_beam(source))
    length = ids.shape[1]
    # Single tokens, as in decoding, at both ends of one long stride: some faults show only far in.
    cuts = sorted(
        {min(cut, length) for cut in (0, 1, 2, 3, max(3, length - 2), length - 1, length)}
    )
    cache = KeyValueCache(capacity=length + 3 if fixed_capacity else None)
    try:
        parts = [
            steps.logits_of(model, ids[:, start:stop], source, cache=cache)
            for start, stop in itertools.pairwise(cuts)
        ]
    except Exception as error:  # whatever a user's code raises, it did not without the cache
        return f"with the cache it raises {type(error).__name__}"
    if not _close(model, tf.concat(parts, axis=1), expected):
        return "its logits change with the cache"
    return None


def ignores_padding(model: DecoderModel) -> bool:
    """Whether a language model gives the same logits for prompts that are padded on the left.

    It does if only its embedding knows where a token stands, and its attention knows distances.
    """
    _, ids, expected = _reference(model)
    rows, length = ids.shape
    padding = np.arange(rows, dtype="int32") * 2
    places = np.arange(length + padding.max()) - padding[:, None]
    real = (places >= 0) & (places < length)
    padded = np.full(places.shape, model.decoder.embedding.filler_id, "int32")
    padded[real] = np.ravel(ids)
    cache = KeyValueCache(visible=tf.constant(real), padding=tf.constant(padding))
    try:
        logits = steps.logits_of(model, tf.constant(padded), {}, cache=cache)
    except Exception:  # such as an embedding that takes one `start` for all rows
        return False
    return _close(model, tf.reshape(logits[real], expected.shape), expected)


def decode_matches_call(model: DecoderModel) -> bool:
    """Whether `model.decode` gives the logits of `model(...)`. A subclass may have changed one."""
    source, ids, expected = _reference(model)
    return _close(model, steps.logits_of(model, ids, _for_each_beam(source)), expected)


def decode_misses_a_change(model: DecoderModel) -> bool:
    """Whether `model(...)` gives the logits of neither its own `decode` nor the stock one."""
    if decode_matches_call(model):
        return False
    if not isinstance(model, Transformer):
        return True
    source, ids, expected = _reference(model)
    return not _close(model, Transformer.decode(model, ids, **_for_each_beam(source)), expected)


def _for_each_beam(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.repeat(x, _BEAMS, axis=0), tensors)


def _reference(model: DecoderModel) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
    """An encoded random source, several random targets for each sentence, and their logits."""
    rng = np.random.default_rng(0)
    embedding = model.decoder.embedding
    length = min(embedding.max_seq_len, _LONGEST)
    ids = tf.constant(_random_ids(rng, embedding, (_SENTENCES * _BEAMS, length)))
    if not steps.has_encoder(model):
        return {}, ids, model(ids)
    source = tf.nest.map_structure(tf.constant, _random_source(rng, model))
    return steps.encode(model, source), ids, model((_for_each_beam(source), ids))


def _random_source(rng: np.random.Generator, model: Any) -> Any:
    if steps.has_own_encoder(model) and hasattr(model, "example_source"):
        return tf.nest.map_structure(lambda x: np.repeat(x, _SENTENCES, 0), model.example_source())
    embedding = model.encoder.embedding
    shape = (_SENTENCES, min(embedding.max_seq_len, 7))
    if embedding.vocab_size is None:
        return rng.normal(size=(*shape, embedding.projection.kernel.shape[0])).astype("float32")
    source = _random_ids(rng, embedding, shape)
    source[0, 4:] = embedding.filler_id
    return source


def _random_ids(rng: np.random.Generator, embedding: Any, shape: tuple[int, int]) -> np.ndarray:
    real = np.setdiff1d(np.arange(embedding.vocab_size), [embedding.filler_id])
    return rng.choice(real, shape).astype("int32")


def _close(model: DecoderModel, actual: tf.Tensor, expected: tf.Tensor) -> bool:
    tolerance = {"float16": 1e-2, "bfloat16": 5e-2}.get(model.compute_dtype, 1e-4)
    # TensorFlow's default on recent GPUs rounds float32 products to the precision of float16.
    if tf.config.list_logical_devices("GPU"):
        tolerance = max(tolerance, 1e-2)
    expected = np.asarray(tf.cast(expected, tf.float32))
    if actual.shape != expected.shape:
        return False
    # A ban, as -inf or as a huge negative number, must not widen the tolerance for the rest.
    scale = np.abs(expected).max(initial=1.0, where=expected > -1e3)
    return np.allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)
