"""Python callbacks from a `tf.function`. It is traced once, so it knows each by a number."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

Listener = Callable[[np.ndarray], bool]  # from a step's tokens to whether to stop

_listeners: dict[int, Listener] = {}
_numbers = itertools.count()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[tf.Tensor]:
    """Yield the number under which `tell` reaches `listener`."""
    _listeners[number := next(_numbers)] = listener
    try:
        yield tf.constant(number, tf.int64)
    finally:
        del _listeners[number]


def tell(number: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """Hand `tokens` to a listener, and return its answer."""
    answer = tf.numpy_function(lambda n, x: _listeners[int(n)](x), [number, tokens], tf.bool)
    return tf.ensure_shape(answer, [])
