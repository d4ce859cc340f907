"""`generate`: join a model and its cache to a search, and keep the traced graphs."""

import dataclasses
import secrets
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer import cache_check, stepping
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Result
from keras_transformer.errors import InputError
from keras_transformer.layers.base import custom_classes
from keras_transformer.layers.masks import get_keras_mask
from keras_transformer.search_graph import Mode, Search
from keras_transformer.text.batching import Sequences


class Generated(NamedTuple):
    """Token ids, with the end token and then padding, and their scores."""

    ids: tf.Tensor
    scores: tf.Tensor


def generate(
    model: Any,
    source_ids: Any,
    bos_id: int | None = None,
    eos_id: int | None = None,
    beam_size: int = 1,
    **options: Any,
) -> Generated:
    """Translate `source_ids` with a `Transformer`, or continue them with a `LanguageModel`.

    The search is a `tf.while_loop`, traced once for each set of options and for all shapes.

    Args:
        model: A `Transformer` or a `LanguageModel`. A decoder-only model of your own works too, if
            it has a `Decoder` as `.decoder` and maps ids to logits.
        source_ids: `[batch, length]` padded on the right, lists of ids, or an encoder's vectors.
        bos_id: The start token. A language model puts it before each prompt that lacks it, and
            can do without.
        eos_id: The end token. Without one, only the length limit ends a result.
        beam_size: 1 is greedy search.
        **options: The other fields of `DecodingOptions`, and these two.
            `prefix_ids`: `[batch, length]`, padded: tokens that each translation must start with.
            `suppress_ids`: tokens never to produce, beside padding and the start token.

    Returns:
        Ids `[batch, T]` after the start token or the prompt, and scores `[batch]`.
    """
    if options.get("n_best", 1) != 1:
        raise InputError("`generate` gives one result for each sentence. Use `generate_n_best`.")
    ids, scores = generate_n_best(model, source_ids, bos_id, eos_id, beam_size, **options)
    return Generated(ids[:, 0], scores[:, 0])


def generate_n_best(
    model: Any,
    source_ids: Any,
    bos_id: int | None = None,
    eos_id: int | None = None,
    beam_size: int = 1,
    *,
    prefix_ids: Any = None,
    suppress_ids: Sequence[int] = (),
    **options: Any,
) -> Generated:
    """Like `generate`, with ids `[batch, n_best, T]` and scores `[batch, n_best]`, best first.

    Where fewer than `n_best` different results exist, the rest are padding with a score of -inf.
    """
    chosen = DecodingOptions(beam_size=beam_size, **options)
    inputs = _inputs(model, source_ids, prefix_ids, bos_id)
    _check_lengths(model, inputs, chosen, bos_id)
    search = plan_search(model, chosen, bos_id, eos_id, suppress_ids)
    rows = tf.range(tf.shape(inputs["source"])[0])
    ids, scores = run(model, search, inputs | sampling_inputs(chosen, rows))
    used = tf.reduce_any(ids != model.decoder.embedding.pad_id, axis=[0, 1])
    return Generated(ids[:, :, : tf.reduce_sum(tf.cast(used, tf.int32))], scores)


def sampling_inputs(options: DecodingOptions, rows: Any) -> dict[str, Any]:
    """What a search needs to sample. `rows` are the sentences' places in the caller's input."""
    if not options.sample:
        return {}
    if options.seed is not None:
        return {"seed": tf.constant(options.seed), "rows": rows}
    if tf.executing_eagerly():
        return {"seed": tf.constant(secrets.randbits(31)), "rows": rows}
    return {"seed": tf.random.uniform([], 0, 2**31 - 1, tf.int32), "rows": rows}


def plan_search(
    model: Any,
    options: DecodingOptions,
    bos_id: int | None,
    eos_id: int | None,
    suppress_ids: Sequence[int] = (),
    **settings: bool,
) -> Search:
    """Decide how `model` is to be searched. `settings` are further fields of `Search`."""
    embedding = model.decoder.embedding
    for token in (bos_id, eos_id):
        if token is not None and not 0 <= token < embedding.vocab_size:
            raise InputError(f"The id {token} is outside the vocabulary of {embedding.vocab_size}.")
    if options.min_length > embedding.max_seq_len:
        raise InputError(
            f"min_length={options.min_length} is over the limit of {embedding.max_seq_len} tokens."
        )
    fixed_shapes = settings.pop("fixed_shapes", options.jit_compile)
    mode = _memory(model).mode(model, options.use_cache, fixed_shapes)
    return Search(
        dataclasses.replace(options, seed=None),  # an input of the graph, and no part of it
        None if bos_id is None else int(bos_id),
        -1 if eos_id is None else int(eos_id),  # an id that never comes
        mode,
        tuple(map(int, suppress_ids)),
        fixed_shapes=fixed_shapes and mode == "cached",
        **settings,
    )


def run(model: Any, search: Search, inputs: dict[str, Any]) -> Result:
    """Run `search` as a graph, which is traced the first time."""
    if not search.fixed_shapes:
        return _memory(model).graph(model, search, inputs)(inputs)
    sentences = len(inputs["source"])
    inputs = {name: _round_up(model, tensor) for name, tensor in inputs.items()}
    ids, scores = _call_unchecked(_memory(model).graph(model, search, inputs), inputs)
    if len(inputs["source"]) == sentences:
        return Result(ids, scores)
    return Result(ids[:sentences], scores[:sentences])


def _call_unchecked(graph: Any, inputs: dict[str, Any]) -> Result:
    """`graph(inputs)`, for inputs of the very shapes and types that it was traced with.

    TensorFlow's check of them is a noticeable part of the wait for one sentence.
    """
    tensors = [tf.convert_to_tensor(inputs[name]) for name in sorted(inputs)]
    return graph._call_flat(tensors, graph.captured_inputs)


def _round_up(model: Any, tensor: Any) -> np.ndarray:
    """Pad to powers of two, so that XLA meets few shapes. New rows repeat the last one."""
    array, embedding = np.asarray(tensor), model.decoder.embedding
    rows, length = (1 << (max(size, 1) - 1).bit_length() for size in array.shape[:2])
    length = max(min(max(length, 16), embedding.max_seq_len), array.shape[1])
    fill = embedding.pad_id if array.dtype == np.int32 else 0
    padded = np.full((rows, length, *array.shape[2:]), fill, array.dtype)
    padded[: len(array), : array.shape[1]] = array
    padded[len(array) :, : array.shape[1]] = array[-1:] if len(array) else fill
    return padded


class _Memory:
    """The graphs traced for one model, and what is known of its cache."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.graphs: dict[Any, Callable[..., Result]] = {}
        self.custom_classes: list[str] | None = None
        self.modes: dict[tuple[bool, bool], tuple[Mode, float]] = {}

    def graph(self, model: Any, search: Search, inputs: dict[str, Any]) -> Callable[..., Result]:
        def spec(tensor: Any) -> tf.TensorSpec:
            free = 0 if search.fixed_shapes else min(2, len(tensor.shape))
            return tf.TensorSpec([None] * free + list(tensor.shape[free:]), tensor.dtype)

        shapes = (
            [tuple(inputs[name].shape) for name in sorted(inputs)] if search.fixed_shapes else []
        )
        key = (search, *sorted(inputs), *shapes)
        with self.lock:
            if key not in self.graphs:
                function = tf.function(
                    lambda inputs: search(model, inputs),
                    autograph=False,
                    jit_compile=search.fixed_shapes,
                )
                specs = {name: spec(tensor) for name, tensor in inputs.items()}
                self.graphs[key] = function.get_concrete_function(specs)
            return self.graphs[key]

    def mode(self, model: Any, use_cache: bool, fixed_shapes: bool) -> Mode:
        with self.lock, tf.init_scope():
            if self.custom_classes is None:
                build(model)
                self.custom_classes = custom_classes(model)
            if not self.custom_classes:
                return "cached" if use_cache else "uncached"
            # A fault can hide behind weights that start at zero, so new weights get a new check.
            weights = float(sum(tf.reduce_sum(tf.cast(w, tf.float64)) for w in model.weights))
            known = self.modes.get(key := (use_cache, fixed_shapes))
            if known is None or (known[0] == "cached" and known[1] != weights):
                self.modes[key] = self._check(model, use_cache, fixed_shapes), weights
            return self.modes[key][0]

    def _check(self, model: Any, use_cache: bool, fixed_shapes: bool) -> Mode:
        if use_cache:
            fault = cache_check.cache_fault(model, fixed_shapes)
            if fault is None:
                return "cached"
            warnings.warn(
                f"The model with {', '.join(self.custom_classes or ())} cannot use the key/value "
                f"cache: {fault}. Decoding without it, which is correct but slower. In `attend`, "
                "take positions from `self.query_positions(q)` and `self.key_positions(k)`.",
                stacklevel=5,
            )
        if stepping.has_encoder(model) and not cache_check.decode_matches_call(model):
            return "whole model"
        return "uncached"


def _memory(model: Any) -> _Memory:
    # On the model, so that the graphs die with it; in `__dict__`, so that Keras does not track it.
    return vars(model).get("_search_memory") or vars(model).setdefault("_search_memory", _Memory())


def build(model: Any) -> None:
    """Create any missing weights now: a graph traced while Keras builds is cut off from them."""
    if not model.built:
        ids = tf.ones([1, 1], tf.int32)
        model((ids, ids) if stepping.has_encoder(model) else ids)


def _inputs(model: Any, source: Any, prefix: Any, bos_id: int | None) -> dict[str, tf.Tensor]:
    if not hasattr(model, "decoder"):
        raise InputError("`generate` needs a Transformer, or a model with a Decoder as `.decoder`.")
    translates, pad_id = stepping.has_encoder(model), model.decoder.embedding.pad_id
    if translates and bos_id is None:
        raise InputError("`generate` needs `bos_id`, the token that starts a translation.")
    if not translates and prefix is not None:
        raise InputError("A language model takes no `prefix_ids`. Add them to the prompt.")
    if translates and model.encoder.embedding.vocab_size is None:
        keep, source = get_keras_mask(source), tf.cast(source, tf.float32)
        if not model.built:
            model.build((tuple(source.shape), (None, None)))
        keep = tf.ones(tf.shape(source)[:2], tf.bool) if keep is None else keep
        inputs = {"source": source, "keep": keep}
    else:
        inputs = {"source": _id_matrix("source_ids", source, pad_id)}
    return (
        inputs if prefix is None else inputs | {"prefix": _id_matrix("prefix_ids", prefix, pad_id)}
    )


def _id_matrix(name: str, ids: Any, pad_id: int) -> tf.Tensor:
    if isinstance(ids, list) and all(isinstance(row, list) for row in ids):
        ids = Sequences.of(ids).padded(pad_id)
    ids = tf.cast(ids, tf.int32)
    if ids.shape.rank != 2:
        raise InputError(f"`{name}` must be [batch, length]. Received: shape={ids.shape}")
    return ids


def _check_lengths(
    model: Any, inputs: dict[str, tf.Tensor], options: DecodingOptions, bos_id: int | None
) -> None:
    embedding, source = model.decoder.embedding, inputs["source"]
    length, limit = source.shape[1] or 0, embedding.max_seq_len
    if not stepping.has_encoder(model) and bos_id is not None and tf.executing_eagerly():
        length += bool(np.any((source[:, :1] != bos_id) & (source[:, -1:] != embedding.pad_id)))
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
