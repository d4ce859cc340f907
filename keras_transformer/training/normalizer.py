"""The softmax's normaliser over the vocabulary: the most expensive part of a small model's step."""

from typing import Any

import tensorflow as tf

from keras_transformer.consistency import other_pass


def log_normalizer(
    hidden: tf.Tensor, matrix: tf.Tensor, bias: Any, labels: tf.Tensor, consistency: float = 0.0
) -> tuple[tf.Tensor, tf.Tensor]:
    """`logsumexp(hidden matrixᵀ + bias)` for each row, and 1.0 where no logit beats the label's.

    The gradient is written by hand. It is the softmax times a factor for each row, and moving that
    factor onto the narrow operands saves every pass over `[tokens, vocabulary]` but the products.

    With `consistency`, the rows are two passes over the same tokens, and the gradient includes that
    of `consistency.disagreement`. That is linear in the softmax, so it too moves onto the operands.
    """

    def pulled(rows: tf.Tensor) -> tf.Tensor:
        return rows + consistency * (rows - other_pass(rows)) if consistency else rows

    @tf.custom_gradient
    def compute(hidden: tf.Tensor, matrix: tf.Tensor, *bias: tf.Tensor) -> Any:
        logits = tf.cast(tf.matmul(hidden, matrix, transpose_b=True), tf.float32)
        if bias:
            logits = tf.nn.bias_add(logits, bias[0])
        highest = tf.reduce_max(logits, axis=1)
        is_top = tf.cast(tf.gather(logits, labels, batch_dims=1) >= highest, tf.float32)
        with tf.control_dependencies([is_top]):  # so that the softmax can reuse the logits' memory
            softmax = tf.nn.softmax(logits)
        normalizer = highest - tf.math.log(tf.reduce_max(softmax, axis=1))

        def gradient(upstream: tf.Tensor, _: Any) -> list[tf.Tensor]:
            factor, narrow = (
                tf.cast(upstream[:, None], hidden.dtype),
                tf.cast(softmax, hidden.dtype),
            )
            return [
                factor * pulled(tf.matmul(narrow, matrix)),
                tf.matmul(narrow, factor * pulled(hidden), transpose_a=True),
                *(tf.matmul(upstream[None], softmax)[0] for _ in bias),
            ]

        return (normalizer, is_top), gradient

    return compute(hidden, matrix, *([] if bias is None else [tf.convert_to_tensor(bias)]))
