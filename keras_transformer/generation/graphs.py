"""The graphs that have been traced for a model, and running a search as one."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.decoding.numbers import Numbers, without_numbers
from keras_transformer.decoding.problem import Result
from keras_transformer.generation.search import Mode, Search
from keras_transformer.generation.steps import has_encoder, has_own_encoder
from keras_transformer.layers.any_encoder import any_size
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import reuse_freed_memory
from keras_transformer.serialization.overrides import custom_classes

MAX_GRAPHS = 16  # for one model. Each takes tens of megabytes


class _Slot:
    """A graph, or the place of one that a thread is tracing."""

    def __init__(self) -> None:
        self.tracing = threading.Lock()
        self.graph: Any = None


class TracedGraphs:
    """The graphs traced for one built model, and what is known of its cache."""

    def __init__(self, model: DecoderModel) -> None:
        # An encoder of the user's runs once before the search, so it cannot upset the cache.
        encoder = model.encoder if has_encoder(model) and has_own_encoder(model) else None
        self.custom_classes = custom_classes(model, but=encoder)
        self.checking = threading.RLock()
        self.modes: dict[tuple[bool, bool], tuple[Mode, bool, float]] = {}  # see `planning`
        self._lock = threading.Lock()
        self._slots: collections.OrderedDict[Hashable, _Slot] = collections.OrderedDict()
        self._layers = keras_internals.all_layers(model)
        self._parts = keras_internals.count_parts(self._layers)

    @property
    def outdated(self) -> bool:
        """Whether the model has gained weights, such as an adapter, that the graphs do not read."""
        return keras_internals.count_parts(self._layers) != self._parts

    def get(self, key: Hashable, trace: Callable[[], Any]) -> Any:
        """The graph `key`, which `trace` makes if it is not among those last used.

        Only a caller who wants that same graph waits for the tracing.
        """
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            if len(self._slots) > MAX_GRAPHS:
                self._slots.popitem(last=False)
        with slot.tracing:
            if slot.graph is None:
                slot.graph = trace()
            return slot.graph


def graphs_of(model: DecoderModel) -> TracedGraphs:
    """Those of `model` as it is now."""
    # On the model, so that the graphs die with it; in `__dict__`, so that Keras does not track it.
    graphs = vars(model).get("_traced_graphs")
    if graphs is None or graphs.outdated:
        with tf.init_scope():
            build(model)
        graphs = vars(model)["_traced_graphs"] = TracedGraphs(model)
    return graphs


def build(model: DecoderModel) -> None:
    """Create any missing weights now: a graph traced while Keras builds is cut off from them."""
    if not model.built:
        ids = tf.ones([1, 1], tf.int32)
        model((ids, ids) if has_encoder(model) else ids)


def run(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Result:
    """Run `search` as a graph, which is traced the first time."""
    reuse_freed_memory()
    if not search.fixed_shapes:
        inputs = inputs | {"numbers": Numbers.of(search.options).as_input()}
        search = dataclasses.replace(search, options=without_numbers(search.options))
        return _call(model, search, inputs)
    sentences = len(inputs["source"])
    inputs = {name: _round_up(model, name, tensor) for name, tensor in inputs.items()}
    ids, scores = _call(model, search, inputs)
    if len(inputs["source"]) == sentences:
        return Result(ids, scores)
    return Result(ids[:sentences], scores[:sentences])


def _call(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Result:
    # TensorFlow's check of the inputs is a noticeable part of the wait for one sentence.
    tensors = [tf.convert_to_tensor(inputs[name]) for name in sorted(inputs)]
    return Result(*keras_internals.call_unchecked(_graph(model, search, inputs), tensors))


def _graph(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Callable[..., Result]:
    def shape_of(tensor: Any) -> tuple[int | None, ...]:
        shape = tuple(tensor.shape)
        if search.fixed_shapes or not shape:
            return shape
        return any_size(shape, tf.as_dtype(tensor.dtype).name)

    specs = {name: tf.TensorSpec(shape_of(x), x.dtype) for name, x in sorted(inputs.items())}

    def trace() -> Any:
        function = tf.function(
            lambda inputs: search(model, inputs), autograph=False, jit_compile=search.fixed_shapes
        )
        with _loops_without_onednn():
            return function.get_concrete_function(specs)

    kinds = [(name, tuple(spec.shape), spec.dtype) for name, spec in specs.items()]
    return graphs_of(model).get((search, *kinds), trace)


def _loops_without_onednn() -> contextlib.AbstractContextManager[None]:
    """Trace in this to keep oneDNN out of a search's steps, whatever the process uses it for.

    oneDNN plans each shape of a product anew, which costs more than a step's small products do.
    TensorFlow puts it into a loop only after inlining that, and a loop traced for this executor
    is not inlined. It must still run on the usual one: on this one, a search with a protected span
    never returns. Without oneDNN, inlining is a little faster.
    """
    if keras_internals.uses_onednn() and not tf.config.get_visible_devices("GPU"):
        return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
    return contextlib.nullcontext()


def _round_up(model: DecoderModel, name: str, tensor: Any) -> np.ndarray:
    """Pad to powers of two, so that XLA meets few shapes. New rows repeat the last one."""
    array, embedding = np.asarray(tensor), model.decoder.embedding
    rows, length = (1 << (max(size, 1) - 1).bit_length() for size in array.shape[:2])
    length = max(min(max(length, 16), embedding.max_seq_len), array.shape[1])
    if has_own_encoder(model) and name != "prefix":  # it may not ignore padding
        length = array.shape[1]
    fill = embedding.filler_id if array.dtype == np.int32 else 0
    padded = np.full((rows, length, *array.shape[2:]), fill, array.dtype)
    padded[: len(array), : array.shape[1]] = array
    padded[len(array) :, : array.shape[1]] = array[-1:] if len(array) else fill
    return padded
