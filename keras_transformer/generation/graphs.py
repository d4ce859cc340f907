"""The graphs that have been traced for a model, and running a search as one."""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.decoding.options import Numbers
from keras_transformer.decoding.problem import Result
from keras_transformer.generation.fingerprints import fingerprint
from keras_transformer.generation.search import Mode, Search
from keras_transformer.generation.steps import first_source, has_encoder, has_own_encoder
from keras_transformer.layers.any_encoder import any_size
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import reuse_freed_memory
from keras_transformer.serialization.overrides import custom_classes, has_replaced_method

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
        self._has_classes = bool(custom_classes(model))
        self.note_settings()

    @property
    def outdated(self) -> bool:
        """Whether the model has gained weights, or a value that a user's class reads is new."""
        return self._current_settings() != self._settings

    def note_settings(self) -> None:
        """Call it after running the model, which may leave traces of its own in its attributes."""
        self._settings = self._current_settings()

    def _current_settings(self) -> Hashable:
        has_custom = self._has_classes or any(map(has_replaced_method, self._layers))
        parts = tuple(keras_internals.count_parts(self._layers))
        return parts, fingerprint(self._layers[0]) if has_custom else None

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
                self.note_settings()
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
        inputs = inputs | {"numbers": Numbers.of(search.options)}
        search = dataclasses.replace(search, options=search.options.without_numbers())
        return _call(model, search, inputs)
    sentences = len(first_source(inputs))
    inputs = {
        name: tf.nest.map_structure(functools.partial(_round_up, model, name), tensors)
        for name, tensors in inputs.items()
    }
    ids, scores = _call(model, search, inputs)
    if len(first_source(inputs)) == sentences:
        return Result(ids, scores)
    return Result(ids[:sentences], scores[:sentences])


def _call(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Result:
    def shape_of(tensor: tf.Tensor) -> tuple[int | None, ...]:
        shape = tuple(tensor.shape)
        return shape if search.fixed_shapes or not shape else any_size(shape, tensor.dtype.name)

    paths, tensors = zip(*keras.tree.flatten_with_path(inputs), strict=True)
    tensors = tuple(map(tf.convert_to_tensor, tensors))
    kinds = [(shape_of(tensor), tensor.dtype) for tensor in tensors]

    def trace() -> Any:
        layout = keras.tree.map_structure(lambda _: 0, inputs)
        function = tf.function(
            lambda *tensors: search(model, keras.tree.pack_sequence_as(layout, tensors)),
            autograph=False,
            jit_compile=search.fixed_shapes,
        )
        with _loops_without_onednn():
            return function.get_concrete_function(*(tf.TensorSpec(*kind) for kind in kinds))

    return graphs_of(model).get((*_key(search), paths, *kinds), trace)(*tensors)


def _key(search: Search) -> tuple[Search, Hashable]:
    """A processor counts by its code and by what that reads, not by which object it is."""
    if (processor := search.options.logits_processor) is None:
        return search, None
    options = dataclasses.replace(search.options, logits_processor=None)
    return dataclasses.replace(search, options=options), fingerprint(processor)


def _loops_without_onednn() -> contextlib.AbstractContextManager[None]:
    """Trace in this to keep oneDNN out of a search's steps, whatever the process uses it for.

    oneDNN plans each shape of a product anew, which costs more than a step's small products do.
    TensorFlow puts it into a loop only after inlining that, and a loop traced for this executor
    is not inlined. It still runs on the usual one. Without oneDNN, inlining is a little faster.
    """
    if keras_internals.uses_onednn() and not tf.config.get_visible_devices("GPU"):
        return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
    return contextlib.nullcontext()


def _round_up(model: DecoderModel, name: str, tensor: Any) -> np.ndarray:
    """Pad to powers of two, so that XLA meets few shapes. New rows repeat the last one."""
    array, embedding = np.asarray(tensor), model.decoder.embedding
    rows, *lengths = (1 << (max(size, 1) - 1).bit_length() for size in array.shape[:2])
    fill = embedding.filler_id if array.dtype == np.int32 else 0
    widths = [(0, 0)] * array.ndim
    if name == "prefix" or not has_own_encoder(model):  # which may not ignore padding
        widths[1] = 0, max(min(max(lengths[0], 16), embedding.max_seq_len) - array.shape[1], 0)
    array = np.pad(array, widths, constant_values=fill)
    new_rows = np.full((rows - len(array), *array.shape[1:]), array[-1] if len(array) else fill)
    return np.concatenate([array, new_rows.astype(array.dtype)])
