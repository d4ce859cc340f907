"""Picking tokens from rows of logits: the best ones, or one at random."""

import math

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions


def top_k(logits: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The values and indices of `tf.math.top_k`, several times faster on a large vocabulary.

    `top_k` and `argmax` look at one number at a time, while `reduce_max` is vectorised. The `k`
    best tokens lie in the `k` blocks with the highest maxima, so only those are searched.
    """
    size = logits.shape[-1]
    block = next((n for n in (64, 80, 48, 32, 96, 100, 50, 40) if size % n == 0), 64)
    if size < 4 * k * block:
        return tuple(tf.math.top_k(logits, k))
    if size % block:
        logits = tf.pad(logits, [[0, 0], [0, -size % block]], constant_values=-math.inf)
    blocks = tf.reshape(logits, [-1, block])  # [rows * blocks in a row, block]
    per_row = logits.shape[-1] // block
    chosen = tf.math.top_k(tf.reshape(tf.reduce_max(blocks, axis=1), [-1, per_row]), k).indices
    candidates = tf.gather(blocks, chosen + per_row * tf.range(tf.shape(logits)[0])[:, None])
    values, places = tf.math.top_k(tf.reshape(candidates, [-1, k * block]), k)
    first = chosen if k == 1 else tf.gather(chosen, places // block, batch_dims=1)
    return values, tf.minimum(first * block + places % block, size - 1)


def log_normalizer(logits: tf.Tensor) -> tf.Tensor:
    """`logsumexp` of each row, as `[rows, 1]`."""
    highest = tf.reduce_max(logits, axis=1, keepdims=True)
    return highest + tf.math.log(tf.reduce_sum(tf.exp(logits - highest), axis=1, keepdims=True))


def sample(logits: tf.Tensor, noise: tf.Tensor, options: DecodingOptions) -> tf.Tensor:
    """Draw a token for each row, by finding `noise` (uniform, `[rows]`) in the cumulative sum."""
    size, tokens = logits.shape[-1], None
    if options.top_k is not None or options.top_p is not None:
        logits, tokens = top_k(logits, min(options.top_k or size, size))  # sorted, likeliest first
    probabilities = tf.nn.softmax(tf.cast(logits, tf.float64) / options.temperature)
    if options.top_p is not None:
        before = tf.cumsum(probabilities, axis=1, exclusive=True)
        probabilities *= tf.cast(before < options.top_p, tf.float64)
    cumulative = tf.cumsum(probabilities, axis=1)
    threshold = tf.cast(noise[:, None], tf.float64) * cumulative[:, -1:]
    drawn = tf.reduce_sum(tf.cast(cumulative <= threshold, tf.int32), axis=1)
    drawn = tf.minimum(drawn, logits.shape[-1] - 1)
    return drawn if tokens is None else tf.gather(tokens, drawn, batch_dims=1)
