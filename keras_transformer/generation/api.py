"""`generate` and `generate_n_best`: from ids to ids."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Result
from keras_transformer.errors import InputError
from keras_transformer.generation import devices, graphs
from keras_transformer.generation.inputs import check_lengths, sampling_inputs, search_inputs
from keras_transformer.generation.planning import plan_search
from keras_transformer.generation.search import Search
from keras_transformer.generation.starts import count_through_last
from keras_transformer.generation.steps import first_source
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import MOST_THREADS, require_tensorflow, usable_cores

_LEAST_HYPOTHESES = 32  # for a core of their own. With fewer, reading the weights takes the time


class Generated(NamedTuple):
    """Token ids, with the end token and then padding, and their scores."""

    ids: tf.Tensor
    scores: tf.Tensor


def generate(
    model: DecoderModel,
    source_ids: Any,
    bos_id: int | None = None,
    eos_id: int | Sequence[int] | None = None,
    beam_size: int = 1,
    **options: Any,
) -> Generated:
    """Translate `source_ids` with a `Transformer`, or continue them with a `LanguageModel`.

    The search is a `tf.while_loop`, traced once for all shapes, limits and penalties.

    Args:
        model: A `Transformer` or a `LanguageModel`. A decoder-only model of your own works too, if
            it has a `Decoder` as `.decoder` and maps ids to logits.
        source_ids: `[batch, length]` padded on the right, lists or a ragged tensor of ids, or
            whatever else the encoder reads: vectors, pictures, or a tuple or dict of tensors.
        bos_id: The start token. A language model puts it before each prompt that lacks it, and
            can do without.
        eos_id: The end token, or several. Without one, only the length limit ends a result.
        beam_size: 1 is greedy search.
        **options: The other fields of `DecodingOptions`, and these two.
            `prefix_ids`: `[batch, length]`, padded: tokens that each translation must start with.
            `suppress_ids`: tokens never to produce, beside padding and the start token.

    Returns:
        Ids `[batch, T]` after the start token or the prompt, and scores `[batch]`. A prompt counts
        in neither the score nor the length limits. A model with no `pad_id` pads them with the
        first end token, or with -1 if there is none; pad its prompts with -1.
    """
    if options.get("n_best", 1) != 1:
        raise InputError("`generate` gives one result for each sentence. Use `generate_n_best`.")
    ids, scores = generate_n_best(model, source_ids, bos_id, eos_id, beam_size, **options)
    return Generated(ids[:, 0], scores[:, 0])


def generate_n_best(
    model: DecoderModel,
    source_ids: Any,
    bos_id: int | None = None,
    eos_id: int | Sequence[int] | None = None,
    beam_size: int = 1,
    *,
    prefix_ids: Any = None,
    suppress_ids: Sequence[int] = (),
    **options: Any,
) -> Generated:
    """Like `generate`, with ids `[batch, n_best, T]` and scores `[batch, n_best]`, best first.

    Where fewer than `n_best` different results exist, the rest are padding with a score of -inf.
    """
    require_tensorflow("`generate`")
    chosen = DecodingOptions(beam_size=beam_size, eos_id=eos_id, **options)
    inputs = search_inputs(model, source_ids, prefix_ids, bos_id)
    check_lengths(model, inputs, chosen, bos_id)
    search = plan_search(model, chosen, bos_id, suppress_ids)
    rows = tf.range(tf.shape(first_source(inputs))[0])
    return trimmed(model, _in_parts(model, search, inputs | sampling_inputs(chosen, rows)), chosen)


def _in_parts(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Result:
    """Run `search`. On a CPU, each core takes a part of a large batch."""
    options, count = search.options, first_source(inputs).shape[0]
    is_whole = search.fixed_shapes or options.logits_processor  # which may count on seeing all rows
    if is_whole or not tf.executing_eagerly() or not devices.is_on_cpu(model):
        return graphs.run(model, search, inputs)
    hypotheses = count * max(options.beam_size, options.n_best)
    parts = min(usable_cores(), MOST_THREADS, count, hypotheses // _LEAST_HYPOTHESES)
    if parts < 2:
        return graphs.run(model, search, inputs)

    def search_part(rows: np.ndarray, threads: int | None) -> Result:
        part = tf.nest.map_structure(lambda x: tf.gather(x, rows) if x.shape.rank else x, inputs)
        return graphs.run(model, search, part, threads)

    results = graphs.on_all_cores(search_part, np.array_split(np.arange(count), parts), parts)
    width, filler = max(x.ids.shape[2] for x in results), model.decoder.embedding.filler_id
    ids = [
        tf.pad(x, [[0, 0], [0, 0], [0, width - x.shape[2]]], constant_values=filler)
        for x, _ in results
    ]
    return Result(tf.concat(ids, 0), tf.concat([x.scores for x in results], 0))


def trimmed(model: DecoderModel, result: Result, options: DecodingOptions) -> Generated:
    """A search's `result` without the columns that are all padding."""
    ids, filler = result.ids, model.decoder.embedding.filler_id
    ids = ids[:, :, : count_through_last(tf.reduce_any(ids != filler, axis=[0, 1]))]
    if filler < 0 and options.end_ids:
        ids = tf.where(ids == filler, options.end_ids[0], ids)
    return Generated(ids, result.scores)
