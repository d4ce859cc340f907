"""The training and test steps of a `SequenceModel` on TensorFlow, on one device or many.

All use of Keras' private training attributes is in this file and `fitting.py`; setup.cfg bounds
the Keras version for their sake.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.consistency import disagreement, twice
from keras_transformer.fitting import SequenceModel
from keras_transformer.layers.base import Config, Tensor
from keras_transformer.layers.output_projection import projects_plainly

Batch = tuple[Any, Tensor, Tensor | None]  # inputs, labels, sample weights


def train_step(model: SequenceModel, data: Any) -> Config:
    """Make the update of one device on the whole batch, however it is cut up and distributed."""
    batch = keras.utils.unpack_x_y_sample_weight(data)
    _build(model, *batch[:2])
    replica = tf.distribute.get_replica_context()
    all_tokens = replica.all_reduce("SUM", _count_tokens(model, batch))
    num_parts = model.accumulation_steps * model.parallel_parts

    def piece_gradients(piece: Tensor) -> list[Tensor | None]:
        first = piece * model.parallel_parts
        parts = [_part(batch, first + i, num_parts) for i in range(model.parallel_parts)]
        results = [_gradients(model, part, all_tokens) for part in parts]
        # Metrics come last: TensorFlow keeps writes in order, which would serialise the parts.
        for _, record in results:
            record()
        return functools.reduce(_add, [gradients for gradients, _ in results])

    if model.accumulation_steps == 1:
        gradients = piece_gradients(0)
    else:
        _, gradients = tf.while_loop(
            lambda piece, _: piece < model.accumulation_steps,
            lambda piece, total: (piece + 1, _add(total, piece_gradients(piece))),
            (0, [tf.zeros(weight.shape, weight.dtype) for weight in model.trainable_weights]),
            parallel_iterations=1,
        )
    model.optimizer.apply(_clip_across_replicas(model, gradients), model.trainable_weights)
    return model.get_metrics_result()


def test_step(model: SequenceModel, data: Any) -> Config:
    """Add one batch to the loss and the metrics."""
    batch = keras.utils.unpack_x_y_sample_weight(data)
    _build(model, *batch[:2])
    _, record = _loss(model, batch, training=False)
    record()
    return model.get_metrics_result()


def step_function(model: SequenceModel, step: Callable[[Any], Config]) -> Callable[[Any], Config]:
    """Wrap `step` as the function that `fit` or `evaluate` calls with its iterator.

    Keras' own traces the step for the first batch's shape and again for any shape, which doubles
    the start-up, and it cannot reduce scalar logs over several workers.
    """
    strategy = model.distribute_strategy

    def run(data: Any) -> Config:
        logs = strategy.run(step, args=(data,))
        return {name: strategy.reduce("MEAN", value, axis=None) for name, value in logs.items()}

    graphs: dict[str, Any] = {}

    def next_step(iterator: Any) -> Config:
        batch = iterator.get_next_as_optional()
        if not batch.has_value():
            raise StopIteration
        key = repr(iterator.element_spec)
        if key not in graphs:
            build_in_scope(model, batch.get_value(), with_optimizer=step == model.train_step)
            graphs[key] = tf.function(run, input_signature=[iterator.element_spec], autograph=False)
        return graphs[key](batch.get_value())

    return next_step


def build_in_scope(model: SequenceModel, data: Any, with_optimizer: bool = False) -> None:
    """Create the variables that a step on `data` needs. A step that creates any is traced twice."""
    strategy = model.distribute_strategy
    local = keras.tree.map_structure(lambda t: strategy.experimental_local_results(t)[0], data)
    x, y, _ = keras.utils.unpack_x_y_sample_weight(local)
    with strategy.scope():
        _build(model, x, y)
        if with_optimizer and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)


def _build(model: SequenceModel, x: Any, y: Tensor) -> None:
    metrics = model._compile_metrics
    if model.built and (metrics is None or metrics.built or y is None):
        return
    x, y = keras.tree.map_structure(
        lambda t: None if t is None else keras.KerasTensor((None, None, *t.shape[2:]), t.dtype),
        (x, y),
    )
    if _is_stock(model):  # its output is known, so there is no need to trace it
        if not model.built:
            model.build(keras.tree.map_structure(lambda t: t.shape, x))
        logits = keras.KerasTensor((None, None, model.output_projection.vocab_size))
    else:
        logits = model(x)
    if metrics is not None and y is not None and not metrics.built:
        metrics.build(y, logits)


def _part(batch: Batch, index: Tensor, num_parts: int) -> Batch:
    if num_parts == 1:
        return batch
    rows = tf.shape(batch[1])[0]
    start, stop = rows * index // num_parts, rows * (index + 1) // num_parts
    return keras.tree.map_structure(lambda t: None if t is None else t[start:stop], batch)


def _count_tokens(model: SequenceModel, batch: Batch) -> Tensor:
    return tf.reduce_sum(tf.cast(model.real_labels(batch[1]), tf.float32))


def _gradients(model: SequenceModel, part: Batch, all_tokens: Tensor) -> tuple[list[Tensor], Any]:
    if model.scheduled_sampling:
        part = (_mix_in_predictions(model, part[0]), *part[1:])
    if model.consistency:
        part, all_tokens = twice(part), 2 * all_tokens
    with tf.GradientTape() as tape:
        loss, record = _loss(model, part, training=True)
        if getattr(model.loss, "reduction", None) != "sum":
            loss *= tf.math.divide_no_nan(_count_tokens(model, part), all_tokens)
        loss = model.optimizer.scale_loss(loss)
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    return [None if g is None else tf.convert_to_tensor(g) for g in gradients], record


def _loss(model: SequenceModel, batch: Batch, training: bool) -> tuple[Tensor, Any]:
    """The mean loss of the batch's tokens, and a function that adds the batch to the metrics."""
    x, y, sample_weight = batch
    consistency = model.consistency if training else 0.0
    if sample_weight is None and _can_skip_logits(model):
        loss, update_metrics = _loss_without_logits(model, x, y, training, consistency)
    else:
        logits = model(x, **({"training": training} if model._call_has_training_arg else {}))
        loss = model._compute_loss(x, y, logits, sample_weight, training)
        if getattr(model.loss, "reduction", None) != "sum":
            loss *= model.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
        if consistency:
            penalty = consistency * disagreement(logits, model.real_labels(y), sample_weight)
            loss += penalty - tf.stop_gradient(penalty)  # it is trained on, but not reported
        update_metrics = functools.partial(model.compute_metrics, x, y, logits, sample_weight)

    def record() -> None:
        model._loss_tracker.update_state(loss, sample_weight=_count_tokens(model, batch))
        update_metrics()

    return loss, record


def _is_stock(model: SequenceModel) -> bool:
    """Whether the logits, the loss and the metrics are computed by this package's methods."""
    return projects_plainly(model, "build", "call", "project", "compute_loss", "compute_metrics")


def _compiled_metrics(model: SequenceModel) -> list[Any]:
    return [] if model._compile_metrics is None else model._compile_metrics.metrics


def _can_skip_logits(model: SequenceModel) -> bool:
    # A subclass of the loss or of a metric may have changed its formula, so it must opt in itself.
    return (
        _is_stock(model)
        and "from_projection" in vars(type(model.loss))
        and model.loss.reduction == "sum_over_batch_size"
        and model._compile_loss._user_loss_weights is None
        and all("update_from_scores" in vars(type(metric)) for metric in _compiled_metrics(model))
        and all(
            getattr(part, "pad_id", None) in (None, model.pad_id)
            for part in [model.loss, *_compiled_metrics(model)]
        )
    )


def _loss_without_logits(
    model: SequenceModel, x: Any, y: Tensor, training: bool, consistency: float
) -> tuple[Tensor, Any]:
    """Let the loss do the projection: of real positions only, and with no gradient of logits."""
    model._clear_losses()
    hidden = model.decoder_output(x, training=training)
    hidden = tf.reshape(hidden, [-1, hidden.shape[-1]])
    keep = tf.reshape(model.real_labels(y) & model.compute_mask(x, None), [-1])
    labels = tf.reshape(tf.cast(y, tf.int32), [-1])
    if not model.jit_compile:  # XLA needs shapes that do not depend on the data
        real = tf.where(keep)[:, 0]
        hidden, labels, keep = (tf.gather(t, real) for t in (hidden, labels, keep))
    weights = tf.cast(keep, tf.float32)
    losses, scores = model.loss.from_projection(
        labels, hidden, model.output_matrix, model.output_projection.bias, consistency=consistency
    )
    loss = tf.math.divide_no_nan(tf.reduce_sum(losses * weights), tf.reduce_sum(weights))
    loss += sum(tf.reduce_sum(tf.cast(extra, loss.dtype)) for extra in model.losses)

    def update_metrics() -> None:
        for metric in _compiled_metrics(model):
            metric.update_from_scores(scores, weights)

    return loss, update_metrics


def _mix_in_predictions(model: SequenceModel, x: Any) -> Any:
    """Scheduled sampling: a first, teacher-forced pass supplies some inputs of the second."""
    *source, target = keras.tree.flatten(x)
    predicted = tf.cast(tf.argmax(model(x, training=False), axis=-1), target.dtype)
    predicted = tf.concat([target[:, :1], predicted[:, :-1]], axis=1)  # shifted, like the inputs
    chance = keras.random.uniform(tf.shape(target), seed=model.seed_generator)
    swap = (chance < model.scheduled_sampling) & (target != model.pad_id)
    mixed = tf.where(swap & (predicted != model.pad_id), predicted, target)
    return keras.tree.pack_sequence_as(x, [*source, mixed])


def _add(first: list[Tensor | None], second: list[Tensor | None]) -> list[Tensor | None]:
    return [a if b is None else a + b for a, b in zip(first, second, strict=True)]


def _clip_across_replicas(model: SequenceModel, gradients: list[Tensor]) -> list[Tensor]:
    """Keras clips each replica's gradient and then sums. Give each a share of the clipped sum."""
    replica = tf.distribute.get_replica_context()
    optimizer: Any = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    clips = optimizer.global_clipnorm or optimizer.clipnorm or optimizer.clipvalue
    if replica.num_replicas_in_sync == 1 or not clips:
        return gradients
    scale = model.optimizer.scale_loss(1.0)
    summed = replica.all_reduce("SUM", [g / scale for g in gradients if g is not None])
    clipped = iter(optimizer._clip_gradients(summed))
    share = scale / replica.num_replicas_in_sync
    return [None if g is None else next(clipped) * share for g in gradients]
