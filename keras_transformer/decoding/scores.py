"""From logits to log-probabilities, and from those to a hypothesis's score."""

import tensorflow as tf

from keras_transformer.decoding.problem import Problem, Terms


def row_logsumexp(logits: tf.Tensor) -> tf.Tensor:
    """`logsumexp` of each row, as `[rows, 1]`.

    Subtracting the maximum first more than doubles the cost, and only extreme logits need it.
    """
    sums = tf.reduce_sum(tf.exp(logits), axis=1, keepdims=True)
    return tf.cond(
        tf.reduce_all((sums > 1e-20) & (sums < 1e35)),
        lambda: tf.math.log(sums),
        lambda: tf.reduce_logsumexp(logits, axis=1, keepdims=True),
    )


def length_divisor(length: tf.Tensor, terms: Terms, problem: Problem) -> tf.Tensor:
    """What the log-probability of `length` tokens is divided by to give a score."""
    length = length - terms["prompt"] if "prompt" in terms else length
    return tf.cast(tf.maximum(length, 1), tf.float32) ** problem.numbers.length_penalty
