"""Timing a few training steps on a GPU, before the size of the run's own model is chosen."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Callable

import tensorflow as tf

from keras_transformer.fitting.step import build_in_scope
from keras_transformer.training import models, parts, tailoring
from keras_transformer.training.presets import Recipe
from keras_transformer.training.tailoring import GpuSpeed

_PIECES, _LENGTH = 8192, 32
_TIMED = dataclasses.replace(Recipe(vocab_size=_PIECES, sampled_pieces=0), **tailoring.WIDE)
_FEWEST_TOKENS, _MOST_TOKENS = 256, 32_768
_BUSY = 3  # times the least time of a step. One that takes so long is bound by its arithmetic
_WARM_UP_STEPS, _TIMED_STEPS = 2, 5


def measure(precision: str) -> GpuSpeed:
    """That of the first GPU, on a stock model. The batch doubles until it keeps the GPU busy."""
    seconds_for = _timer(precision)
    tokens = _FEWEST_TOKENS
    least = seconds = seconds_for(tokens)
    with contextlib.suppress(tf.errors.ResourceExhaustedError):
        while tokens < _MOST_TOKENS and seconds < _BUSY * least:
            seconds, tokens = seconds_for(2 * tokens), 2 * tokens
            least = min(least, seconds)
    return GpuSpeed(tokens * tailoring.work(_TIMED) / seconds, least)


def _timer(precision: str) -> Callable[[int], float]:
    """A function that gives the seconds of a step on so many tokens."""
    model = models.new_model(_TIMED, _PIECES, dtype=precision)
    parts.compile_model(model, _TIMED, None)
    ids = tf.ones([1, _LENGTH], tf.int32)
    build_in_scope(model, ((ids, ids), ids))

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)], autograph=False)
    def step(ids: tf.Tensor) -> tf.Tensor:
        return model.train_step(((ids, ids), ids))["loss"]

    def seconds_for(tokens: int) -> float:
        ids = tf.random.stateless_uniform([tokens // _LENGTH, _LENGTH], [0, 0], 1, _PIECES, "int32")
        times = []
        for _ in range(_WARM_UP_STEPS + _TIMED_STEPS):
            start = time.perf_counter()
            step(ids).numpy()  # which waits for the GPU
            times.append(time.perf_counter() - start)
        return statistics.median(times[_WARM_UP_STEPS:])

    return seconds_for
