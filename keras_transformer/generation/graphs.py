"""The graphs that have been traced for a model, and running a search as one."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.decoding.problem import Result
from keras_transformer.generation.search import Mode, Search
from keras_transformer.generation.steps import has_encoder
from keras_transformer.layers.overrides import custom_classes
from keras_transformer.protocols import DecoderModel


class TracedGraphs:
    """The graphs traced for one built model, and what is known of its cache."""

    def __init__(self, model: DecoderModel) -> None:
        self.lock = threading.RLock()
        self.custom_classes = custom_classes(model)
        self.modes: dict[tuple[bool, bool], tuple[Mode, float]] = {}  # see `planning`
        self._graphs: dict[Hashable, Any] = {}
        self._layers = keras_internals.all_layers(model)
        self._parts = keras_internals.count_parts(self._layers)

    @property
    def outdated(self) -> bool:
        """Whether the model has gained weights, such as an adapter, that the graphs do not read."""
        return keras_internals.count_parts(self._layers) != self._parts

    def get(self, key: Hashable, trace: Callable[[], Any]) -> Any:
        """The graph `key`, which `trace` makes the first time."""
        with self.lock:
            if key not in self._graphs:
                self._graphs[key] = trace()
            return self._graphs[key]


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
    if not search.fixed_shapes:
        return _graph(model, search, inputs)(inputs)
    sentences = len(inputs["source"])
    inputs = {name: _round_up(model, tensor) for name, tensor in inputs.items()}
    # TensorFlow's check of the inputs is a noticeable part of the wait for one sentence.
    tensors = [tf.convert_to_tensor(inputs[name]) for name in sorted(inputs)]
    ids, scores = keras_internals.call_unchecked(_graph(model, search, inputs), tensors)
    if len(inputs["source"]) == sentences:
        return Result(ids, scores)
    return Result(ids[:sentences], scores[:sentences])


def _graph(model: DecoderModel, search: Search, inputs: dict[str, Any]) -> Callable[..., Result]:
    def spec(tensor: Any) -> tf.TensorSpec:
        free = 0 if search.fixed_shapes else min(2, len(tensor.shape))
        return tf.TensorSpec([None] * free + list(tensor.shape[free:]), tensor.dtype)

    def trace() -> Any:
        function = tf.function(
            lambda inputs: search(model, inputs), autograph=False, jit_compile=search.fixed_shapes
        )
        return function.get_concrete_function({name: spec(x) for name, x in inputs.items()})

    shapes = [tuple(inputs[name].shape) for name in sorted(inputs)] if search.fixed_shapes else []
    return graphs_of(model).get((search, *sorted(inputs), *shapes), trace)


def _round_up(model: DecoderModel, tensor: Any) -> np.ndarray:
    """Pad to powers of two, so that XLA meets few shapes. New rows repeat the last one."""
    array, embedding = np.asarray(tensor), model.decoder.embedding
    rows, length = (1 << (max(size, 1) - 1).bit_length() for size in array.shape[:2])
    length = max(min(max(length, 16), embedding.max_seq_len), array.shape[1])
    fill = embedding.pad_id if array.dtype == np.int32 else 0
    padded = np.full((rows, length, *array.shape[2:]), fill, array.dtype)
    padded[: len(array), : array.shape[1]] = array
    padded[len(array) :, : array.shape[1]] = array[-1:] if len(array) else fill
    return padded
