"""A subclass's `score_bias` for one block of queries, and the checks that it is right for one."""

import functools
import warnings
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers import positions
from keras_transformer.layers.types import Tensor
from keras_transformer.runtime import require_all


def works_in_blocks(layer: Any, q: Tensor, k: Tensor) -> bool:
    """Whether the layer's `score_bias` can tell one block of queries from another, or need not."""
    asked = []

    def noted(rows: Tensor) -> Tensor:
        asked.append(rows)
        return rows

    try:
        with positions.queries_at(noted):
            bias = layer.score_bias(tf.gather(q, [0, 0], axis=2), k)
        if bias is None:
            return True
        is_placed = asked or [1, 1, *tf.convert_to_tensor(bias).shape][-2] == 1
        if is_placed and not _traced(layer, q, k).trainable_variables:
            return True
    except (TypeError, ValueError, tf.errors.InvalidArgumentError):  # it counts on all the queries
        pass
    warnings.warn(
        f"With `{type(layer).__name__}.score_bias`, long sequences take quadratic memory. It must "
        "take its positions from `self.query_positions(q)`, and train only its layer's weights.",
        stacklevel=2,
    )
    return False


def bias_graph(layer: Any, q: Tensor, k: Tensor) -> Any:
    """`score_bias` as a graph of some queries, all keys and the queries' positions, or None.

    The gradient runs outside the layer's call, where Keras no longer casts the layer's weights. A
    graph has those casts in it, and its `captured_inputs` are all else that may need a gradient.
    """
    if layer.score_bias(tf.gather(q, [0, 0], axis=2), k) is None:
        return None
    _refuse_a_bias_that_differs(layer, q, k)
    graph = _traced(layer, q, k)
    if tf.inside_function():  # the gradient of a `tf.cond` can read only its own branch's tensors
        graph.set_external_captures([tf.identity(x) for x in graph.captured_inputs])
    return graph


def _traced(layer: Any, q: Tensor, k: Tensor) -> Any:
    """The graph captures the values of the weights, as a hand-written gradient needs them."""
    values = [(weight, tf.convert_to_tensor(weight.value)) for weight in layer.weights]
    with keras.StatelessScope(values):
        function = tf.function(functools.partial(_bias_at, layer), autograph=False)
        return function.get_concrete_function(
            tf.TensorSpec([*q.shape[:2], None, q.shape[3]], q.dtype),
            tf.TensorSpec(k.shape, k.dtype),
            tf.TensorSpec([None], tf.int32),
        )


def _bias_at(layer: Any, queries: Tensor, k: Tensor, places: Tensor) -> Tensor:
    """`score_bias`, of rank 4, for `queries` that stand at `places`."""
    with positions.queries_at(lambda rows: tf.gather(places, rows)):
        bias = tf.convert_to_tensor(layer.score_bias(queries, k))
    return bias[(None,) * (4 - bias.shape.rank) + (...,)]


def _refuse_a_bias_that_differs(layer: Any, q: Tensor, k: Tensor) -> None:
    """Compare the first query's bias alone with its bias beside the last query."""
    places = positions.of_queries(q)

    def of_the_first(*rows: Tensor) -> Tensor:
        bias = _bias_at(layer, tf.gather(q, rows, axis=2), k, tf.gather(places, rows))
        return tf.cast(bias[:, :, :1], tf.float32)

    alone, beside = of_the_first(0), of_the_first(0, tf.shape(q)[2] - 1)
    require_all(
        tf.where(alone == beside, 0.0, tf.abs(alone - beside) / (1 + tf.abs(alone))),
        lambda difference: difference < 0.01,
        f"`{type(layer).__name__}.score_bias` gives a query a bias that depends on the other "
        "queries, but gets those of a long sequence in blocks. Take the length from `k`, or "
        "override `attend`, which gets them all.",
    )
