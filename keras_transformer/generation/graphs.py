"""The graphs that have been traced for a model, and running a search as one."""

import collections
import concurrent.futures
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.decoding.options import Numbers
from keras_transformer.decoding.problem import Result
from keras_transformer.generation import devices
from keras_transformer.generation.fingerprints import fingerprint
from keras_transformer.generation.search import Mode, Search
from keras_transformer.generation.steps import first_source, has_encoder, has_own_encoder
from keras_transformer.layers.any_encoder import any_size
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import reuse_freed_memory, threads_for_each
from keras_transformer.serialization.overrides import custom_classes, has_replaced_method

MAX_GRAPHS = 16  # for one model. Each takes tens of megabytes
T = TypeVar("T")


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
        self.modes: dict[tuple[bool, bool], tuple[Mode, bool]] = {}  # see `planning`
        self.checked_weights = b""  # those that a cache was found to work with
        self._lock = threading.Lock()
        self._slots: collections.OrderedDict[Hashable, _Slot] = collections.OrderedDict()
        self._layers = keras_internals.all_layers(model)
        self.has_classes = bool(custom_classes(model))
        self.note_settings()

    @property
    def outdated(self) -> bool:
        """Whether the model has gained weights, or a value that a user's class reads is new."""
        return self._current_settings() != self._settings

    def note_settings(self) -> None:
        """Call it after running the model, which may leave traces of its own in its attributes."""
        self._settings = self._current_settings()

    def _current_settings(self) -> Hashable:
        has_custom = self.has_classes or any(map(has_replaced_method, self._layers))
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


def run(
    model: DecoderModel, search: Search, inputs: dict[str, Any], threads: int | None = None
) -> Result:
    """Run `search` as a graph, which is traced the first time.

    `threads` limits the cores of each operation, for a caller who runs several searches at once.
    """
    reuse_freed_memory()
    if search.fixed_shapes and tf.executing_eagerly():
        rounded = {
            name: tf.nest.map_structure(functools.partial(_round_up, model, name), tensors)
            for name, tensors in inputs.items()
        }
        return Result(*(x[: len(first_source(inputs))] for x in bind(model, search, rounded)()))
    if search.fixed_shapes or search.on_cpu is not None:
        return bind(model, search, inputs, threads)()
    return devices.by_device(
        model,
        lambda on_cpu: run(model, dataclasses.replace(search, on_cpu=on_cpu), inputs, threads),
    )


def on_all_cores(
    search_batch: Callable[[Any, int | None], T], batches: Sequence[Any], workers: int
) -> list[T]:
    """`search_batch(batch, threads)` for each of `batches`, and for `workers` of them at once.

    The operations of one step are too small to keep every core busy, and batches are not.
    """
    if (workers := min(workers, len(batches))) <= 1:
        return [search_batch(batch, None) for batch in batches]
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        return list(pool.map(search_batch, batches, [threads_for_each(workers)] * len(batches)))


def bind(
    model: DecoderModel, search: Search, inputs: dict[str, Any], threads: int | None = None
) -> Callable[[], Result]:
    """The model's graph of `search`, with `inputs` as its arguments."""
    if not search.fixed_shapes:  # one graph serves all numbers
        inputs = inputs | {"numbers": Numbers.of(search.options)}
        search = dataclasses.replace(search, options=search.options.without_numbers())
    paths, tensors, specs = _flat(search, inputs)
    graphs, key = graphs_of(model), (*_key(search), paths, specs)
    graph = graphs.get(key, lambda: trace(model, search, inputs))
    if threads is None:
        return functools.partial(graph, *tensors)
    limited = graphs.get((*key, "limited"), lambda: devices.with_threads(graph, specs))
    return functools.partial(limited, tf.constant(threads), *tensors)


def trace(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Callable[..., Result]:
    """A new graph of `search`, which takes the tensors of such `inputs` one by one."""
    layout, specs = keras.tree.map_structure(lambda _: 0, inputs), _flat(search, inputs)[2]

    def function(*tensors: tf.Tensor) -> Result:
        return search(model, keras.tree.pack_sequence_as(layout, tensors))

    if search.is_tuned_for_cpu:
        return devices.trace_for_cpu(function, specs)
    return devices.trace(function, specs, jit_compile=search.fixed_shapes)


def _flat(search: Search, inputs: dict[str, Any]) -> tuple[tuple, tuple, tuple]:
    """The paths to the tensors of `inputs`, the tensors, and what a graph takes in their place."""

    def spec(tensor: tf.Tensor) -> tf.TensorSpec:
        shape, dtype = tuple(tensor.shape), tensor.dtype
        is_fixed = search.fixed_shapes or not shape
        return tf.TensorSpec(shape if is_fixed else any_size(shape, dtype.name), dtype)

    paths, values = zip(*keras.tree.flatten_with_path(inputs), strict=True)
    tensors = tuple(map(tf.convert_to_tensor, values))
    return paths, tensors, tuple(map(spec, tensors))


def _key(search: Search) -> tuple[Search, Hashable]:
    """A processor counts by its code and by what that reads, not by which object it is."""
    if (processor := search.options.logits_processor) is None:
        return search, None
    options = dataclasses.replace(search.options, logits_processor=None)
    return dataclasses.replace(search, options=options), fingerprint(processor)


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
