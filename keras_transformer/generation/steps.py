"""A model as the step function of a search, with a key/value cache or without."""

import inspect
from typing import Any, NamedTuple, TypeGuard

import keras
import tensorflow as tf

from keras_transformer.decoding.loop import users_code, when
from keras_transformer.decoding.problem import State, Step
from keras_transformer.decoding.shortlist import Shortlist
from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.encoder import Encoder
from keras_transformer.layers.masks import mark_joined
from keras_transformer.layers.output_projection import Projection, project_rows, projecting_with
from keras_transformer.protocols import DecoderModel, EncoderDecoderModel


class Prompt(NamedTuple):
    """The first `length` columns of `ids`, of which each row's first `padding` are not real."""

    ids: tf.Tensor
    length: Any
    padding: tf.Tensor | None
    beam_size: int


def has_encoder(model: DecoderModel) -> TypeGuard[EncoderDecoderModel]:
    """Whether `model` translates a source, as opposed to continuing a prompt."""
    return hasattr(model, "encoder") and hasattr(model, "decode")


def has_own_encoder(model: DecoderModel) -> bool:
    """Whether the source is read by some layer of the user's, of which nothing is known."""
    return has_encoder(model) and not isinstance(model.encoder, Encoder)


def first_source(inputs: dict[str, Any]) -> tf.Tensor:
    """The source or, of several, any one: they all have a row for each sentence."""
    return tf.nest.flatten(inputs["source"])[0]


def with_masks(source: Any, keep: dict[int, tf.Tensor]) -> Any:
    """`source` with its Keras masks, which a graph's inputs lose. `keep` numbers its tensors."""
    tensors = keras.tree.flatten(source)
    for index, mask in keep.items():
        tensors[index] = with_keras_mask(tf.identity(tensors[index]), mask)
    return keras.tree.pack_sequence_as(source, tensors)


@users_code
def encode(model: EncoderDecoderModel, source: Any) -> dict[str, tf.Tensor]:
    """The keyword arguments with which `model.decode` reads `source`."""
    output = model.encoder(source)
    keep = get_keras_mask(output)
    if keep is None:
        keep = tf.ones(tf.shape(output)[:2], tf.bool)
    return {
        "encoder_output": tf.identity(output),  # without its Keras mask, which would be applied too
        "padding_mask": tf.cast(~keep, tf.float32)[:, None, None, :],
    }


@users_code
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
    parameters = inspect.signature(method).parameters.values()
    return any(p.name == "cache" or p.kind is p.VAR_KEYWORD for p in parameters)


def _for_each_hypothesis(per_sentence: Any, ids: tf.Tensor) -> Any:
    return tf.nest.map_structure(
        lambda x: tf.repeat(x, tf.shape(ids)[0] // tf.shape(x)[0], axis=0), per_sentence
    )


def whole_model_step(
    model: DecoderModel, source: Any, keep: dict[int, tf.Tensor]
) -> tuple[Step, State]:
    """A step that calls the model on the source and all tokens so far, exactly as in training."""

    @users_code
    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source = with_masks(*_for_each_hypothesis(state.per_sentence, ids))
        return tf.cast(model((source, ids[:, : t + 1]))[:, -1], tf.float32), state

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
    shortlist: Shortlist | None,
    with_padding: bool,
    prompt: Prompt,
    on_cpu: bool,
) -> tuple[Step, State]:
    """A step that runs the decoder over the newest token alone, and its first state.

    With a `shortlist`, the model must end in a plain projection, and gives only that list's logits.
    `with_padding` hides any padding among the tokens so far, as a pass over all of them does.
    The first state has read the `prompt`, in one pass.
    """

    def visible(ids: tf.Tensor, length: tf.Tensor, padding: Any) -> tf.Tensor | None:
        if not with_padding:
            return None
        read = ids[:, : capacity or length]
        first = tf.range(tf.shape(read)[1]) == (0 if padding is None else padding[:, None])
        return (read != model.decoder.embedding.filler_id) | first

    def step(ids: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        source, source_keys = state.per_sentence
        past, *rest = state.per_hypothesis
        padding = rest[0] if rest else None
        cache = KeyValueCache(t, past, source_keys, capacity, visible(ids, t + 1, padding), padding)
        with projecting_with(projection):
            logits = logits_of(model, tf.gather(ids, t, axis=1)[:, None], source, cache=cache)
        state = state._replace(per_hypothesis=(cache.self_attention.entries, *rest))
        return tf.reshape(logits, [-1, logits.shape[-1]]), state

    # One trial step shows the cache's layout and the output matrix, whatever the layers are, and
    # projects the source. Nothing else of it is used, so TensorFlow prunes the rest.
    trial, noted = KeyValueCache(), []

    def note_weights(x: tf.Tensor, matrix: tf.Tensor, bias: Any) -> tf.Tensor:
        noted.append((matrix, None if bias is None else tf.cast(bias, tf.float32)))
        return project_rows(x, matrix, bias)

    with projecting_with(note_weights):
        logits_of(model, tf.ones([hypotheses, 1], tf.int32), source, cache=trial)
    projection: Projection = project_rows
    if len(noted) == 1:
        matrix, bias = shortlist.narrow(*noted[0]) if shortlist else noted[0]
        transpose = on_cpu and (prompt.beam_size > 1 or hypotheses > 1)
        projection = _prepared_projection(matrix, bias, transpose)

    def empty(keys: tf.Tensor) -> tf.Tensor:
        _, heads, _, depth = keys.shape
        zeros = tf.zeros([hypotheses, heads, capacity or 0, depth], keys.dtype)
        if capacity:
            return zeros
        # Forget that the length is 0, so that the loop lets it grow.
        return tf.compat.v1.placeholder_with_default(zeros, [None, heads, None, depth])

    past = tf.nest.map_structure(empty, trial.self_attention.entries)
    per_sentence = source, trial.cross_attention.entries
    ids, length, padding, beam_size = prompt

    def read_prompt() -> Any:
        cache = KeyValueCache(0, (), (), capacity, visible(ids, length, padding), padding)
        logits_of(model, ids[:, :length], source, cache=cache)  # the logits are pruned
        return tf.nest.map_structure(for_each_beam, cache.self_attention.entries)

    def for_each_beam(x: tf.Tensor) -> tf.Tensor:
        return x if beam_size == 1 else tf.gather(x, tf.range(hypotheses) // beam_size)

    if isinstance(length, int):
        read = read_prompt() if length else past
    else:
        read = when(length > 0, read_prompt, past, on_cpu)
    return step, State((read,) if padding is None else (read, for_each_beam(padding)), per_sentence)


def _prepared_projection(matrix: tf.Tensor, bias: Any, transpose: Any) -> Projection:
    """`x Wᵀ + b` for the steps of one search, with `W` transposed before the first if `transpose`.

    Otherwise a CPU rearranges all of `W` in each product, which for a few rows takes longer than
    the arithmetic. The product of a single row does not, so a search for one saves the copy.
    """

    def plainly(x: tf.Tensor, *_: Any) -> tf.Tensor:
        return project_rows(x, matrix, bias)

    def with_transposed(x: tf.Tensor, *_: Any) -> tf.Tensor:
        logits = tf.cast(x @ transposed, tf.float32)
        return logits if bias is None else tf.nn.bias_add(logits, bias)

    def either(x: tf.Tensor, *_: Any) -> tf.Tensor:
        logits = when(transpose, lambda: with_transposed(x), tf.zeros([0, 0]))
        return when(~transpose, lambda: plainly(x), logits)

    if not tf.is_tensor(transpose):
        transposed = tf.transpose(matrix)
        return with_transposed if transpose else plainly
    transposed = when(transpose, lambda: tf.transpose(matrix), tf.transpose(matrix[:0]))
    return either
