"""Where a search starts: its first ids, and each sentence's constraints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.options import Numbers
from keras_transformer.decoding.problem import Constraints
from keras_transformer.generation.steps import first_source
from keras_transformer.protocols import DecoderModel


class Start(NamedTuple):
    """With fixed shapes, `width` and `first_step` are Python integers."""

    ids: tf.Tensor  # [sentences, columns]: the start token and any forced tokens, or the prompt
    constraints: Constraints
    width: Any  # the greatest limit
    first_step: Any = 0  # how many columns need no step of their own


def of_translation(
    model: DecoderModel,
    inputs: dict[str, Any],
    numbers: Numbers,
    bos_id: int,
    reserved_ids: Sequence[int],
    fixed_shapes: bool,
) -> Start:
    """The start token, then any prefix."""
    source, embedding = first_source(inputs), model.decoder.embedding
    real, positions = _real_positions(model, inputs), embedding.max_seq_len
    zeros = tf.zeros(tf.shape(source)[:1], tf.int32)
    # A picture has no length, from which that of its caption might follow.
    lengths = zeros + positions if real is None else tf.reduce_sum(tf.cast(real, tf.int32), axis=1)
    ids, forced, required = zeros[:, None] + bos_id, None, None
    if "prefix" in inputs:
        ids = tf.concat([ids, inputs["prefix"]], axis=1)
        forced = count_through_last(inputs["prefix"] != embedding.filler_id)
    if reserved_ids:
        required = tf.reduce_any(source[:, :, None] == list(reserved_ids), axis=1)

    def limit(length: Any, forced: Any) -> Any:
        default = tf.maximum(2 * length + 10 + forced, numbers.min_length)
        return tf.minimum(tf.where(numbers.max_length > 0, numbers.max_length, default), positions)

    limits = limit(lengths, 0 if forced is None else forced)
    constraints = Constraints(limit=limits, forced=forced, required=required)
    if not fixed_shapes:
        return Start(ids, constraints, _greatest(limits))
    with tf.init_scope():
        width = limit(positions if real is None else source.shape[1], ids.shape[1] - 1)
    return Start(ids, constraints, int(width))


def of_continuation(
    model: DecoderModel,
    ids: tf.Tensor,
    numbers: Numbers,
    bos_id: int | None,
    pads_left: bool,
    fixed_shapes: bool,
) -> Start:
    """A language model's prompts, which are padded on the right.

    With `pads_left` they are moved so that they end together, and all are read in one pass. Without
    it that pass reads as far as the shortest goes, and the rest are forced token by token.
    """
    embedding = model.decoder.embedding
    filler, positions = embedding.filler_id, embedding.max_seq_len
    if bos_id is not None:  # put it before each prompt that lacks it
        started = tf.pad(ids, [[0, 0], [1, 0]], constant_values=bos_id)
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=filler)
        ids = tf.where(ids[:, :1] == bos_id, ids, started)
    prompt = count_through_last(ids[:, 1:] != filler)
    most = tf.where(numbers.max_length > 0, numbers.max_length, positions)
    new_tokens = tf.minimum(most, positions - prompt)
    longest = ids.shape[1] - 1 if fixed_shapes else _greatest(prompt)
    if pads_left:
        padding, first_step = longest - prompt, longest
        columns = tf.range(longest + 1) - padding[:, None]
        ids = tf.where(columns < 0, filler, tf.gather(ids, tf.maximum(columns, 0), batch_dims=1))
        prompt += padding
        constraints = Constraints(limit=prompt + new_tokens, prompt=prompt, padding=padding)
    else:
        first_step = 0 if fixed_shapes else tf.minimum(tf.reduce_min(prompt), longest)
        constraints = Constraints(limit=prompt + new_tokens, prompt=prompt, forced=prompt)
    if fixed_shapes:
        width = longest + min(int(numbers.max_length) or positions, positions)
        return Start(ids, constraints, width if pads_left else min(width, positions), first_step)
    return Start(ids, constraints, _greatest(constraints.limit), first_step)


def _real_positions(model: DecoderModel, inputs: dict[str, Any]) -> tf.Tensor | None:
    """Bool `[sentences, length]`, False at the padding, if the source is a single sequence."""
    source = inputs["source"]
    if tf.nest.is_nested(source):
        return None
    if keep := inputs.get("keep"):
        return keep[0]
    is_ids = source.dtype.is_integer and source.shape.rank == 2
    return source != model.decoder.embedding.filler_id if is_ids else None


def count_through_last(flags: tf.Tensor) -> tf.Tensor:
    """How many places on the last axis lead up to the last True one, and include it."""
    places = tf.range(1, tf.shape(flags)[-1] + 1)
    return tf.maximum(tf.reduce_max(tf.cast(flags, tf.int32) * places, axis=-1), 0)


def _greatest(numbers: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(numbers), 0)  # there may be none
