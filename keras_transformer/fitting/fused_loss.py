"""The smoothed cross-entropy and the output projection as one operation, on TensorFlow.

The vocabulary is a third of a small model's step. `fit` takes this path by itself wherever it gives
the plain path's loss and gradients: it never differentiates through `[tokens, vocabulary]` logits,
and on a CPU it projects real positions only.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.fitting.chunked_loss import in_chunks
from keras_transformer.fitting.consistency import other_pass
from keras_transformer.fitting.sampled_vocabulary import SampledVocabulary
from keras_transformer.fitting.token_scores import TokenScores, token_mean
from keras_transformer.layers.long_sequences import SHORT_MODEL
from keras_transformer.layers.types import Tensor
from keras_transformer.protocols import CompiledModel
from keras_transformer.serialization.overrides import projects_plainly


def is_stock(model: CompiledModel) -> bool:
    """Whether the logits, the loss and the metrics are computed by this package's methods."""
    return projects_plainly(model, "build", "call", "project", "compute_loss", "compute_metrics")


def applies(model: CompiledModel) -> bool:
    """Whether `compute` gives what the model, its loss and its metrics would."""
    metrics = keras_internals.compiled_metrics(model)
    # A subclass of the loss or of a metric may have changed its formula, so it must opt in itself.
    return (
        is_stock(model)
        and "from_projection" in vars(type(model.loss))
        and model.loss.reduction == "sum_over_batch_size"
        and not keras_internals.has_loss_weights(model)
        and all("update_from_scores" in vars(type(metric)) for metric in metrics)
        and all(getattr(x, "pad_id", None) in (None, model.pad_id) for x in [model.loss, *metrics])
    )


def sampler(model: CompiledModel) -> Any:
    """The loss's `VocabularySampler`, if a training step can use it. XLA needs fixed shapes."""
    given = getattr(model.loss, "sampler", None)
    if given is None or model.jit_compile or model.compiles_pieces or not applies(model):
        return None
    if len(given.counts) != (size := model.output_projection.vocab_size):
        raise ValueError(
            f"The sampler needs a count for each of the {size} ids. Received: {len(given.counts)}"
        )
    return given


def compute(
    model: CompiledModel,
    x: Any,
    y: Tensor,
    training: bool,
    consistency: float,
    sample: SampledVocabulary | None,
) -> tuple[Tensor, Callable[[], object]]:
    """The mean loss of the batch's tokens, and a function that adds them to the metrics."""
    keras_internals.clear_losses(model)
    hidden = model.decoder_output(x, training=training)
    hidden = tf.reshape(hidden, [-1, hidden.shape[-1]])  # [tokens, d_model]
    keep = tf.reshape(model.real_labels(y) & model.compute_mask(x, None), [-1])
    labels = tf.maximum(tf.reshape(tf.cast(y, tf.int32), [-1]), 0)  # negative ones are padding
    is_xla = keras_internals.is_compiling_with_xla()
    # XLA needs shapes that do not depend on the data, and the host would wait for a GPU to count.
    if not (is_xla or tf.config.get_visible_devices("GPU")):
        real = tf.where(keep)[:, 0]
        hidden, labels, keep = (tf.gather(t, real) for t in (hidden, labels, keep))
    weights = tf.cast(keep, tf.float32)
    projection = labels, hidden, model.output_matrix, model.output_projection.bias
    score = functools.partial(model.loss.from_projection, consistency=consistency, sample=sample)
    may_be_long = (y.shape[1] or model.max_seq_len) > SHORT_MODEL
    if may_be_long and not (consistency or is_xla):  # those need all rows at once
        score = functools.partial(in_chunks, score)
    losses, scores = score(*projection)
    loss = token_mean(losses, weights)
    loss += sum(tf.reduce_sum(tf.cast(extra, loss.dtype)) for extra in model.losses)

    def update_metrics() -> None:
        for metric in keras_internals.compiled_metrics(model):
            metric.update_from_scores(scores, weights)

    return loss, update_metrics


def terms(
    labels: Tensor,
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    consistency: float,
    sample: SampledVocabulary | None,
) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor, TokenScores]:
    """The logsumexp, the label's logit and the mean of each row of `hidden matrixᵀ + bias`.

    The last two are products with one row and with the mean row, so only the first touches
    `[tokens, vocabulary]`. With `sample`, the first and the last are estimates from those pieces.
    After them come zeros whose gradient is that of the `consistency` loss, and the labels' scores.
    """
    matrix = tf.convert_to_tensor(matrix)
    if bias is not None:
        bias = tf.cast(tf.convert_to_tensor(bias), tf.float32)
    shift = bias
    if sample is not None:
        labels = tf.gather(sample.places, labels)
        matrix = tf.gather(matrix, sample.ids)
        shift = tf.math.log(sample.stands_for)
        if bias is not None:
            bias = tf.gather(bias, sample.ids)
            shift += bias

    def mean_of(rows: Tensor) -> Tensor:
        if sample is None:
            return tf.reduce_mean(rows, axis=0)
        shares = sample.stands_for[None] / tf.reduce_sum(sample.stands_for)
        return (shares @ rows)[0]

    def dot(rows: Tensor) -> Tensor:  # without `keepdims`, the gradient's shape comes from a GPU
        return tf.squeeze(tf.reduce_sum(hidden * rows, axis=1, keepdims=True), 1)

    narrow = tf.cast(matrix, hidden.dtype)
    normalizer, pull, is_top = _projected_logsumexp(hidden, narrow, shift, labels, consistency)
    hidden, matrix = tf.cast(hidden, tf.float32), tf.cast(matrix, tf.float32)
    chosen, mean = dot(tf.gather(matrix, labels)), dot(mean_of(matrix))
    if bias is not None:
        chosen, mean = chosen + tf.gather(bias, labels), mean + mean_of(bias[:, None])
    return (normalizer, chosen, mean), pull, TokenScores(chosen - normalizer, is_top > 0)


def _projected_logsumexp(
    hidden: tf.Tensor, matrix: tf.Tensor, bias: Any, labels: tf.Tensor, consistency: float = 0.0
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """`logsumexp(hidden matrixᵀ + bias)` for each row; zeros; and 1.0 where the label's is top.

    The gradient is written by hand. It is the softmax times a factor for each row, and moving that
    factor onto the narrow operands saves every pass over `[tokens, vocabulary]` but the products.

    With `consistency`, the rows are two passes over the same tokens, and the zeros have the
    gradient of `consistency.disagreement`. It is linear in the softmax, so it moves likewise.
    """

    @tf.custom_gradient
    def forward(hidden: tf.Tensor, matrix: tf.Tensor, *bias: tf.Tensor) -> Any:
        logits = tf.cast(tf.matmul(hidden, matrix, transpose_b=True), tf.float32)
        if bias:
            logits = tf.nn.bias_add(logits, bias[0])
        highest = tf.reduce_max(logits, axis=1)
        is_top = tf.cast(tf.gather(logits, labels, batch_dims=1) >= highest, tf.float32)
        with tf.control_dependencies([is_top]):  # so that the softmax can reuse the logits' memory
            softmax = tf.nn.softmax(logits)
        normalizer = highest - tf.math.log(tf.reduce_max(softmax, axis=1))

        def gradient(upstream: tf.Tensor, of_pull: tf.Tensor, _: Any) -> list[tf.Tensor]:
            def weighted(rows: tf.Tensor) -> tf.Tensor:
                result = tf.cast(upstream[:, None], rows.dtype) * rows
                if consistency:
                    pull = tf.cast(consistency * of_pull[:, None], rows.dtype)
                    result += pull * (rows - other_pass(rows))
                return result

            narrow = tf.cast(softmax, hidden.dtype)
            return [
                weighted(tf.matmul(narrow, matrix)),
                tf.matmul(narrow, weighted(hidden), transpose_a=True),
                *(tf.matmul(upstream[None], softmax)[0] for _ in bias),
            ]

        return (normalizer, tf.zeros_like(normalizer), is_top), gradient

    biases = [] if bias is None else [bias]
    return forward(hidden, matrix, *biases)
