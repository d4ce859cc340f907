"""A model as the step function of a search, with a key/value cache or without."""

import inspect
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.problem import State, Step
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.linear import times_transposed
from keras_transformer.layers.masks import get_keras_mask, with_keras_mask
from keras_transformer.layers.output_projection import Product, projecting_with


def has_encoder(model: Any) -> bool:
    """Whether `model` translates a source, as opposed to continuing a prompt."""
    return hasattr(model, "encoder") and hasattr(model, "decode")


def encode(model: Any, source: tf.Tensor, keep: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
    """The keyword arguments with which `model.decode` reads `source`."""
    if keep is not None:
        source = with_keras_mask(tf.identity(source), keep)
    output = model.encoder(source)
    keep = get_keras_mask(output)
    if keep is None:
        keep = tf.ones(tf.shape(output)[:2], tf.bool)
    return {
        "encoder_output": tf.identity(output),  # without its Keras mask, which would be applied too
        "padding_mask": tf.cast(~keep, tf.float32)[:, None, None, :],
    }


def logits_of(model: Any, ids: tf.Tensor, source: dict[str, tf.Tensor], **cached: Any) -> tf.Tensor:
    """Float32 `[hypotheses, length, vocabulary]`."""
    logits = model.decode(ids, **source, **cached) if source else model(ids, **cached)
    return tf.cast(logits, tf.float32)


def accepts_cache(model: Any) -> bool:
    """Whether the model itself, leaving its layers aside, takes a `cache` argument."""
    method = model.decode if has_encoder(model) else model.call
    return "cache" in inspect.signature(method).parameters


def whole_model_step(
    model: Any, source: tf.Tensor, keep: tf.Tensor, beam_size: int
) -> tuple[Step, State]:
    """A step that calls the model on the source and all tokens so far, exactly as in training."""

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source, keep = (tf.repeat(x, beam_size, axis=0) for x in state.per_sentence)
        logits = model((with_keras_mask(source, keep), ids[:, : t + 1]))
        return tf.cast(logits[:, -1], tf.float32), state

    return step, State((), (source, keep))


def uncached_step(model: Any, source: dict[str, tf.Tensor], beam_size: int) -> tuple[Step, State]:
    """A step that runs the decoder over all tokens so far."""

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source = {name: tf.repeat(x, beam_size, axis=0) for name, x in state.per_sentence.items()}
        return logits_of(model, ids[:, : t + 1], source)[:, -1], state

    return step, State((), source)


def cached_step(
    model: Any, source: dict[str, tf.Tensor], hypotheses: tf.Tensor, capacity: int | None
) -> tuple[Step, State]:
    """A step that runs the decoder over the newest token alone, and its state before any token."""

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source, source_keys = state.per_sentence
        cache = KeyValueCache(t, state.per_hypothesis, source_keys, capacity)
        with projecting_with(product):
            logits = logits_of(model, tf.gather(ids, t, axis=1)[:, None], source, cache=cache)
        past = cache.self_attention.entries
        return tf.reshape(logits, [-1, logits.shape[-1]]), state._replace(per_hypothesis=past)

    # One trial step shows the cache's layout and the output matrix, whatever the layers are, and
    # projects the source. Nothing else of it is used, so TensorFlow prunes the rest.
    trial, matrices = KeyValueCache(), []

    def note_matrix(x: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        matrices.append(matrix)
        return times_transposed(x, matrix)

    with projecting_with(note_matrix):
        logits_of(model, tf.ones([hypotheses, 1], tf.int32), source, cache=trial)
    product: Product = times_transposed
    if len(matrices) == 1 and not capacity:
        product = _transposed_once(matrices[0], hypotheses)

    def empty(keys: tf.Tensor) -> tf.Tensor:
        _, heads, _, depth = keys.shape
        zeros = tf.zeros([hypotheses, heads, capacity or 0, depth], keys.dtype)
        if capacity:
            return zeros
        # Forget that the length is 0, so that the loop lets it grow.
        return tf.compat.v1.placeholder_with_default(zeros, [None, heads, None, depth])

    past = tf.nest.map_structure(empty, trial.self_attention.entries)
    return step, State(past, (source, trial.cross_attention.entries))


def _transposed_once(matrix: tf.Tensor, hypotheses: tf.Tensor) -> Product:
    """`x Wᵀ` for the steps of one search, with `W` transposed before the first of them.

    Otherwise each product rearranges all of `W`, which for a few rows takes longer than the
    arithmetic. The product of a single row does not, so a search for one does without the copy.
    """
    transposed = tf.cond(
        hypotheses > 1, lambda: tf.transpose(matrix), lambda: tf.transpose(matrix[:0])
    )

    def product(x: tf.Tensor, same_matrix: tf.Tensor) -> tf.Tensor:
        logits = tf.cond(
            tf.shape(x)[0] > 1, lambda: x @ transposed, lambda: times_transposed(x, matrix)
        )
        logits.set_shape([None, matrix.shape[0]])
        return logits

    return product
