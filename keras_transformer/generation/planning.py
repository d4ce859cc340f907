"""Deciding how a model is to be searched: with the cache, if its classes can use one."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.generation import cache_check
from keras_transformer.generation.graphs import graphs_of
from keras_transformer.generation.search import Mode, Search
from keras_transformer.generation.steps import has_encoder
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import require_tensorflow
from keras_transformer.serialization.overrides import overrides_any
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

BATCH_TOKENS = 4096  # source tokens in a batch of translations on a CPU, times the beam
_GPU_LOGITS = 1 << 26  # of one step, if sentences have 16 tokens: 256 MB


def plan_search(
    model: DecoderModel,
    options: DecodingOptions,
    bos_id: int | None,
    suppress_ids: Sequence[int] = (),
    **settings: Any,
) -> Search:
    """Decide how `model` is to be searched. `settings` are further fields of `Search`."""
    require_tensorflow("Decoding")
    embedding = model.decoder.embedding
    for token in (bos_id, *options.end_ids):
        if token is not None and not 0 <= token < (embedding.vocab_size or 0):
            raise InputError(f"The id {token} is outside the vocabulary of {embedding.vocab_size}.")
    if options.min_length > embedding.max_seq_len:
        raise InputError(
            f"min_length={options.min_length} is over the limit of {embedding.max_seq_len} tokens."
        )
    fixed_shapes = settings.pop("fixed_shapes", bool(options.jit_compile))
    with_scores = settings.pop("with_scores", True) or options.beam_size > 1  # a beam ranks by them
    mode, pads_left = _mode(model, options.use_cache, fixed_shapes)
    return Search(
        options=dataclasses.replace(options, seed=None),  # an input of the graph, and no part of it
        bos_id=None if bos_id is None else int(bos_id),
        mode=mode,
        suppressed_ids=tuple(map(int, suppress_ids)),
        with_scores=with_scores,
        fixed_shapes=fixed_shapes and mode == "cached",
        pads_left=pads_left and options.logits_processor is None,  # which would see the padding
        **settings,
    )


def plan_translation(
    model: DecoderModel, tokenizer: Tokenizer, options: DecodingOptions, **settings: Any
) -> Search:
    """The search that a translator runs with these options. The exports run it too."""
    never = [] if tokenizer.writes_unknown else [tokenizer.unk_id]
    options = dataclasses.replace(options, eos_id=(tokenizer.eos_id, *options.end_ids))
    settings["reserved_ids"] = tokenizer.reserved_ids
    return plan_search(model, options, tokenizer.bos_id, never, **settings)


def batch_tokens(model: DecoderModel, options: DecodingOptions, on_cpu: bool) -> int:
    """The source tokens of a batch, times the beam. More rows share the reading of the weights.

    On a CPU the logits should stay in its caches. A GPU takes as long for a step of many rows as
    for one of few, so its batches are as large as is safe for a small card.
    """
    logits = len(options.shortlist or range(model.decoder.embedding.vocab_size))
    if on_cpu:
        return BATCH_TOKENS * (2 if logits <= 8192 else 1)
    return min(8 * BATCH_TOKENS, max(BATCH_TOKENS, 16 * _GPU_LOGITS // logits))


def _mode(model: DecoderModel, use_cache: bool, fixed_shapes: bool) -> tuple[Mode, bool]:
    """How a step computes its logits, and whether a prompt may be padded on the left."""
    graphs, prompted = graphs_of(model), not has_encoder(model)
    if not graphs.custom_classes:
        return ("cached", prompted) if use_cache else ("uncached", False)
    with tf.init_scope():
        # A fault can hide behind weights that start at zero, so new weights get a new check.
        weights = graphs.get("sums", lambda: _sums_of_weights(model))().numpy().tobytes()
        with graphs.checking:
            if weights != graphs.checked_weights:
                graphs.modes = {k: x for k, x in graphs.modes.items() if x[0] != "cached"}
                graphs.checked_weights = weights
            if (key := (use_cache, fixed_shapes)) not in graphs.modes:
                mode = _checked_mode(model, graphs.custom_classes, *key)
                pads_left = prompted and mode == "cached" and cache_check.ignores_padding(model)
                graphs.modes[key] = mode, pads_left
                graphs.note_settings()
            return graphs.modes[key]


def _sums_of_weights(model: DecoderModel) -> Any:
    def sums() -> tf.Tensor:
        return tf.stack([tf.reduce_sum(tf.cast(w, tf.float32)) for w in model.weights])

    return tf.function(sums, autograph=False).get_concrete_function()


def _checked_mode(
    model: DecoderModel, classes: list[str], use_cache: bool, fixed_shapes: bool
) -> Mode:
    has_own_decode = has_encoder(model) and overrides_any(model, "decode")
    if has_own_decode and cache_check.decode_misses_a_change(model):
        raise InputError(
            f"{type(model).__name__} changes the logits in `call` or `decoder_output`, and changes "
            "them otherwise in `decode`, so decoding would drop one change. Make the two agree, "
            "and put a rule for decoding alone in a `logits_processor`."
        )
    if use_cache:
        fault = cache_check.cache_fault(model, fixed_shapes)
        if fault is None:
            return "cached"
        warnings.warn(
            f"The model with {', '.join(classes)} cannot use the key/value cache: {fault}. "
            "Decoding without it, which is correct but slower. In `attend`, take positions from "
            "`self.query_positions(q)` and `self.key_positions(k)`.",
            stacklevel=5,
        )
    if has_encoder(model) and not has_own_decode and not cache_check.decode_matches_call(model):
        return "whole model"
    return "uncached"
