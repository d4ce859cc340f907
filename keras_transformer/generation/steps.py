"""A model as the step function of a search, with a key/value cache or without."""

import inspect
from typing import Any, TypeGuard

import tensorflow as tf

from keras_transformer.decoding.problem import State, Step
from keras_transformer.decoding.shortlist import Shortlist
from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.masks import mark_joined
from keras_transformer.layers.output_projection import Projection, project_rows, projecting_with
from keras_transformer.protocols import DecoderModel, EncoderDecoderModel


def has_encoder(model: DecoderModel) -> TypeGuard[EncoderDecoderModel]:
    """Whether `model` translates a source, as opposed to continuing a prompt."""
    return hasattr(model, "encoder") and hasattr(model, "decode")


def encode(
    model: EncoderDecoderModel, source: tf.Tensor, keep: tf.Tensor | None = None
) -> dict[str, tf.Tensor]:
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


def logits_of(
    model: DecoderModel, ids: tf.Tensor, source: dict[str, tf.Tensor], **cached: Any
) -> tf.Tensor:
    """Float32 `[hypotheses, length, vocabulary]`."""
    if not has_encoder(model):
        return tf.cast(model(ids, **cached), tf.float32)
    mark_joined(source["padding_mask"])  # `encode` made it, so no step needs to check it
    return tf.cast(model.decode(ids, **source, **cached), tf.float32)


def accepts_cache(model: DecoderModel) -> bool:
    """Whether the model itself, leaving its layers aside, takes a `cache` argument."""
    method = model.decode if has_encoder(model) else model.call
    return "cache" in inspect.signature(method).parameters


def _for_each_hypothesis(per_sentence: Any, ids: tf.Tensor) -> Any:
    return tf.nest.map_structure(
        lambda x: tf.repeat(x, tf.shape(ids)[0] // tf.shape(x)[0], axis=0), per_sentence
    )


def whole_model_step(model: DecoderModel, source: tf.Tensor, keep: tf.Tensor) -> tuple[Step, State]:
    """A step that calls the model on the source and all tokens so far, exactly as in training."""

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source, keep = _for_each_hypothesis(state.per_sentence, ids)
        logits = model((with_keras_mask(source, keep), ids[:, : t + 1]))
        return tf.cast(logits[:, -1], tf.float32), state

    return step, State((), (source, keep))


def uncached_step(model: DecoderModel, source: dict[str, tf.Tensor]) -> tuple[Step, State]:
    """A step that runs the decoder over all tokens so far."""

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source = _for_each_hypothesis(state.per_sentence, ids)
        return logits_of(model, ids[:, : t + 1], source)[:, -1], state

    return step, State((), source)


def cached_step(
    model: DecoderModel,
    source: dict[str, tf.Tensor],
    hypotheses: tf.Tensor,
    capacity: int | None,
    shortlist: Shortlist | None = None,
    with_padding: bool = False,
) -> tuple[Step, State]:
    """A step that runs the decoder over the newest token alone, and its state before any token.

    With a `shortlist`, the model must end in a plain projection, and gives only that list's logits.
    `with_padding` hides any padding among the tokens so far, as a pass over all of them does.
    """

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source, source_keys = state.per_sentence
        visible = None
        if with_padding:
            read = ids[:, : capacity or t + 1]
            visible = (read != model.decoder.embedding.pad_id) | (tf.range(tf.shape(read)[1]) == 0)
        cache = KeyValueCache(t, state.per_hypothesis, source_keys, capacity, visible)
        with projecting_with(projection):
            logits = logits_of(model, tf.gather(ids, t, axis=1)[:, None], source, cache=cache)
        past = cache.self_attention.entries
        return tf.reshape(logits, [-1, logits.shape[-1]]), state._replace(per_hypothesis=past)

    # One trial step shows the cache's layout and the output matrix, whatever the layers are, and
    # projects the source. Nothing else of it is used, so TensorFlow prunes the rest.
    trial, noted = KeyValueCache(), []

    def note_weights(x: tf.Tensor, matrix: tf.Tensor, bias: Any) -> tf.Tensor:
        noted.append((matrix, None if bias is None else tf.cast(bias, tf.float32)))
        return project_rows(x, matrix, bias)

    with projecting_with(note_weights):
        logits_of(model, tf.ones([hypotheses, 1], tf.int32), source, cache=trial)
    projection: Projection = project_rows
    if len(noted) == 1 and (shortlist or not capacity):
        weights = shortlist.narrow(*noted[0]) if shortlist else noted[0]
        projection = _prepared_projection(*weights, None if capacity else hypotheses)

    def empty(keys: tf.Tensor) -> tf.Tensor:
        _, heads, _, depth = keys.shape
        zeros = tf.zeros([hypotheses, heads, capacity or 0, depth], keys.dtype)
        if capacity:
            return zeros
        # Forget that the length is 0, so that the loop lets it grow.
        return tf.compat.v1.placeholder_with_default(zeros, [None, heads, None, depth])

    past = tf.nest.map_structure(empty, trial.self_attention.entries)
    return step, State(past, (source, trial.cross_attention.entries))


def _prepared_projection(matrix: tf.Tensor, bias: Any, hypotheses: tf.Tensor | None) -> Projection:
    """`x Wᵀ + b` for the steps of one search, with `W` transposed before the first of them.

    Otherwise each product rearranges all of `W`, which for a few rows takes longer than the
    arithmetic. The product of a single row does not, so a search for one does without the copy.
    So does a search of fixed shapes, for which `hypotheses` is None.
    """
    if hypotheses is None:
        return lambda x, *_: project_rows(x, matrix, bias)
    transposed = tf.cond(
        hypotheses > 1, lambda: tf.transpose(matrix), lambda: tf.transpose(matrix[:0])
    )

    def many_rows(x: tf.Tensor) -> tf.Tensor:
        logits = tf.cast(x @ transposed, tf.float32)
        return logits if bias is None else tf.nn.bias_add(logits, bias)  # fused with the product

    def projection(x: tf.Tensor, *_: Any) -> tf.Tensor:
        many = tf.minimum(tf.shape(x)[0], hypotheses) > 1  # a subclass may project more rows
        logits = tf.cond(many, lambda: many_rows(x), lambda: project_rows(x, matrix, bias))
        logits.set_shape([None, matrix.shape[0]])
        return logits

    return projection
