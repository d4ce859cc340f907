"""Running a search's graph well on a CPU, with no setting of the process, and anywhere else.

A step is hundreds of small operations. By default TensorFlow hands them from thread to thread,
splits the larger ones among the cores, and has oneDNN plan each new shape. On a CPU that costs more
than the arithmetic. All that avoids it here is part of the graph, so it holds in a SavedModel too.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from keras_transformer.decoding.loop import single_threaded, when
from keras_transformer.decoding.problem import Result
from keras_transformer.protocols import DecoderModel

T = TypeVar("T")
Specs = Sequence[tf.TensorSpec]


def is_on_cpu(model: DecoderModel) -> bool:
    """Whether that is where the model's weights are."""
    return "CPU" in _a_weight(model).value.device


def _a_weight(model: DecoderModel) -> Any:
    return (model.decoder.embedding.weights or model.weights)[0]  # the first list is the quicker


def by_device(model: DecoderModel, function: Callable[[bool], T]) -> T:
    """`function(on_cpu)`. A graph holds both cases, since it may be loaded on another machine."""
    if tf.executing_eagerly():
        return function(is_on_cpu(model))

    def device_index() -> tf.Tensor:  # to use a weight puts it on that one's device
        with tf.control_dependencies([tf.convert_to_tensor(_a_weight(model))]):
            return tf.raw_ops.DeviceIndex(device_names=["CPU"])

    index = when(True, device_index, tf.constant(0))
    return tf.cond(index == 0, lambda: function(True), lambda: function(False))


def trace(function: Callable[..., Any], specs: Specs, jit_compile: bool = False) -> Any:
    """`function` as a graph that stays whole. Inlined, it would cost time even if not called."""
    return tf.function(
        function,
        autograph=False,
        jit_compile=jit_compile,
        experimental_attributes={"_noinline": True},
    ).get_concrete_function(*specs)


def trace_for_cpu(search: Callable[..., Result], specs: Specs) -> Callable[..., Result]:
    """`search` as a graph that one thread runs from start to end, without oneDNN.

    `when(True, ...)` wraps its function in a loop, which keeps oneDNN out and stays on one device.
    """

    def nothing() -> Result:
        return Result(tf.zeros([0, 0, 0], tf.int32), tf.zeros([0, 0]))

    graph = trace(lambda *tensors: when(True, lambda: search(*tensors), nothing()), specs)
    if _spans_devices(graph):
        return trace(search, specs)
    if _needs_more_threads(graph):
        return graph

    def on_one_thread(*tensors: tf.Tensor) -> Result:
        with single_threaded():
            return graph(*tensors)

    # One thread would wait for ever for a tensor from another device, so those go over first.
    @tf.function(input_signature=specs, autograph=False)
    def beside_the_weights(*tensors: tf.Tensor) -> Result:
        return when(True, lambda: on_one_thread(*tensors), nothing())

    def call(*tensors: tf.Tensor) -> Result:
        is_safe = tf.executing_eagerly() and len(tf.config.list_logical_devices()) == 1
        return on_one_thread(*tensors) if is_safe else beside_the_weights(*tensors)

    return call


def _spans_devices(graph: Any) -> bool:
    """Whether its state may lie on two: tables and int32 variables never go to a GPU."""
    handles = [x for x in graph.captured_inputs if x.dtype == tf.resource]
    movable = [x for x in graph.variables if x.dtype not in (tf.int32, tf.string)]
    return len(handles) > len(movable) or len({x.device for x in handles}) > 1


def _needs_more_threads(graph: Any) -> bool:
    """Whether a user's code has added a branch, a loop, a `tf.function` or a call into Python.

    Each would wait for a second thread of the pool, and with every thread waiting none would come.
    """

    def needs_one(node: Any) -> bool:
        if node.op.endswith("While"):
            return "_lower_using_switch_merge" in node.attr  # it is inlined, and so not ours
        return "PyFunc" in node.op or any(x.func.name or x.list.func for x in node.attr.values())

    functions = graph.graph.as_graph_def().library.function
    return any(needs_one(node) for function in functions for node in function.node_def)


def in_turn(function: Callable[[tf.Tensor], T], count: Any, empty: T) -> T:
    """`function(i)` for each `i` below `count`, joined to `empty` along the first axis."""

    def add(i: tf.Tensor, joined: T) -> tuple[tf.Tensor, T]:
        return i + 1, tf.nest.map_structure(lambda *both: tf.concat(both, 0), joined, function(i))

    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]]), empty)
    invariants = tf.TensorShape([]), shapes
    return tf.while_loop(lambda i, _: i < count, add, (0, empty), invariants, 1)[1]


def side_by_side(function: Callable[[tf.Tensor], T], count: Any, threads: Any) -> T:
    """The same as `in_turn`, on all cores at once.

    Each operation may use `threads` cores. Nothing but `tf.data` lets a graph say so.
    """
    results = tf.data.Dataset.range(tf.cast(count, tf.int64)).map(
        tf.autograph.experimental.do_not_convert(function), num_parallel_calls=tf.data.AUTOTUNE
    )
    specs = tf.nest.flatten(results.element_spec)
    limited = tf.raw_ops.MaxIntraOpParallelismDataset(
        input_dataset=tf.data.experimental.to_variant(results),
        max_intra_op_parallelism=tf.cast(threads, tf.int64),
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    results = tf.data.experimental.from_variant(limited, results.element_spec)
    return results.rebatch(2**40).get_single_element()


def with_threads(graph: Callable[..., T], specs: Specs) -> Callable[..., T]:
    """`graph` with a further first argument: the most cores that each operation may use."""
    return trace(
        lambda threads, *tensors: side_by_side(lambda _: graph(*tensors), 1, threads),
        [tf.TensorSpec([], tf.int32), *specs],
    )
