"""The loss of so many tokens that their logits, kept for the gradient, would fill the memory."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.fitting.token_scores import TokenScores
from keras_transformer.layers.types import Tensor

KEPT_ROWS, CHUNK_ROWS = 4096, 512


def in_chunks(
    score: Callable[..., tuple[Tensor, TokenScores]],
    labels: Tensor,
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, TokenScores]:
    """The result of `score(labels, hidden, matrix, bias)`, which treats each row alone.

    Only the first rows' logits are kept. The gradient computes the rest's again, chunk by chunk.
    """
    weights = [tf.convert_to_tensor(x) for x in (matrix, bias) if x is not None]
    count = tf.shape(labels[KEPT_ROWS:])[0]

    def as_chunks(rows: Tensor) -> Tensor:
        widths = [[0, -count % CHUNK_ROWS]] + [[0, 0]] * (rows.shape.rank - 1)
        return tf.reshape(tf.pad(rows[KEPT_ROWS:], widths), [-1, CHUNK_ROWS, *rows.shape[1:]])

    def columns(labels: Tensor, hidden: Tensor, matrix: Tensor, bias: Any = None) -> Tensor:
        losses, (log_probability, is_top) = score(labels, hidden, matrix, bias)
        return tf.stack([losses, log_probability, tf.cast(is_top, losses.dtype)], axis=1)

    first, label_chunks = (
        columns(labels[:KEPT_ROWS], hidden[:KEPT_ROWS], *weights),
        as_chunks(labels),
    )

    @tf.custom_gradient
    def rest(chunks: Tensor, *weights: Tensor) -> Any:
        def gradient(upstream: Tensor) -> list[Tensor]:
            def step(i: Tensor, parts: tf.TensorArray, totals: list[Tensor]) -> Any:
                with tf.GradientTape() as tape:
                    tape.watch(inputs := [chunks[i], *weights])
                    found = columns(label_chunks[i], *inputs)
                part, *more = map(tf.convert_to_tensor, tape.gradient(found, inputs, upstream[i]))
                totals = [a + tf.reshape(b, a.shape) for a, b in zip(totals, more, strict=True)]
                return i + 1, parts.write(i, part), totals

            size = tf.shape(chunks)[0]
            parts = tf.TensorArray(chunks.dtype, size, element_shape=chunks.shape[1:])
            start = 0, parts, list(map(tf.zeros_like, weights))
            _, parts, totals = tf.while_loop(
                lambda i, *_: i < size, step, start, parallel_iterations=2
            )
            return [parts.stack(), *totals]

        return tf.map_fn(
            lambda chunk: columns(*chunk, *weights),
            (label_chunks, chunks),
            fn_output_signature=tf.TensorSpec([CHUNK_ROWS, 3], first.dtype),
            parallel_iterations=1 if tf.executing_eagerly() else 2,
        ), gradient

    others = tf.reshape(rest(as_chunks(hidden), *weights), [-1, 3])[:count]
    losses, log_probability, is_top = tf.unstack(tf.concat([first, others], axis=0), axis=1)
    return losses, TokenScores(log_probability, is_top > 0)
