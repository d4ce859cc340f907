"""From rows of logits to tokens, the best or at random, and from those to scores."""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.decoding.loop import when
from keras_transformer.decoding.problem import Constraints, Problem

BLOCK = 64  # `top_k` is fastest on a multiple of this many logits


def top_k(
    logits: tf.Tensor, k: int, bias: tf.Tensor | None = None, biased_ids: Sequence[int] = ()
) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k(logits + bias, k)`, several times faster on a large vocabulary.

    `top_k` and `argmax` look at one number at a time, while `reduce_max` is vectorised. The `k`
    best tokens lie in the `k` blocks with the highest maxima, so only those are searched, and only
    they get the bias. That is `[vocabulary]`: negative at `biased_ids` and 0 elsewhere.
    """
    size = logits.shape[-1]
    block = next((n for n in (BLOCK, 80, 48, 32, 96, 100, 50, 40) if size % n == 0), BLOCK)
    count = k + len({token // block for token in biased_ids})  # those blocks may look too good
    if size < 4 * count * block:
        return tuple(tf.math.top_k(logits if bias is None else logits + bias, k))
    per_row = -(-size // block)

    def as_blocks(rows: tf.Tensor) -> tf.Tensor:
        if size % block:
            rows = tf.pad(rows, [[0, 0], [0, -size % block]], constant_values=-math.inf)
        return tf.reshape(rows, [-1, block])

    blocks = as_blocks(logits)  # [rows * per_row, block]
    chosen = tf.math.top_k(tf.reshape(tf.reduce_max(blocks, axis=1), [-1, per_row]), count).indices
    candidates = tf.gather(blocks, chosen + per_row * tf.range(tf.shape(logits)[0])[:, None])
    if bias is not None:
        candidates += tf.gather(as_blocks(bias[None]), chosen)
    values, places = tf.math.top_k(tf.reshape(candidates, [-1, count * block]), k)
    tokens = tf.gather(chosen, places // block, batch_dims=1) * block + places % block
    return values, tf.minimum(tokens, size - 1)


def sample(logits: tf.Tensor, noise: tf.Tensor, problem: Problem) -> tf.Tensor:
    """Draw a token for each row, by finding `noise` (uniform, `[rows]`) in the cumulative sum."""
    options, numbers, tokens = problem.options, problem.numbers, None
    is_cut = options.top_k is not None or options.top_p is not None
    if is_cut:  # sorted, likeliest first
        logits, tokens = tf.math.top_k(logits, tf.minimum(numbers.top_k, logits.shape[-1]))
    probabilities = tf.nn.softmax(tf.cast(logits, tf.float64) / numbers.temperature)
    if is_cut:
        before = tf.cumsum(probabilities, axis=1, exclusive=True)
        probabilities *= tf.cast(before < numbers.top_p, tf.float64)
    cumulative = tf.cumsum(probabilities, axis=1)
    threshold = tf.cast(noise[:, None], tf.float64) * cumulative[:, -1:]
    drawn = tf.reduce_sum(tf.cast(cumulative <= threshold, tf.int32), axis=1)
    drawn = tf.minimum(drawn, tf.shape(logits)[-1] - 1)
    return drawn if tokens is None else tf.gather(tokens, drawn, batch_dims=1)


def row_logsumexp(logits: tf.Tensor, on_cpu: bool) -> tf.Tensor:
    """`logsumexp` of each row, as `[rows, 1]`.

    Subtracting the maximum first more than doubles the cost, and only extreme logits need it.
    """
    safely = functools.partial(tf.reduce_logsumexp, logits, axis=1, keepdims=True)
    if not on_cpu:
        return safely()
    sums = tf.reduce_sum(tf.exp(logits), axis=1, keepdims=True)
    return when(~tf.reduce_all((sums > 1e-20) & (sums < 1e35)), safely, tf.math.log(sums))


def length_divisor(length: tf.Tensor, constraints: Constraints, problem: Problem) -> tf.Tensor:
    """What the log-probability of `length` tokens is divided by to give a score."""
    length = constraints.without_prompt(length)
    return tf.cast(tf.maximum(length, 1), tf.float32) ** problem.numbers.length_penalty
