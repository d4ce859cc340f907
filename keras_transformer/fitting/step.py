"""The training and test steps of a `SequenceModel` on TensorFlow, on one device or many."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.fitting import fused_loss, replicas
from keras_transformer.fitting.consistency import disagreement, twice
from keras_transformer.fitting.sampled_vocabulary import SampledVocabulary
from keras_transformer.layers.any_encoder import any_size
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Config, Shape, Tensor
from keras_transformer.protocols import CompiledModel
from keras_transformer.serialization.overrides import is_ours

Batch = tuple[Any, Tensor, Tensor | None]  # inputs, labels, sample weights
Step = Callable[[Any], Config]  # from data to logs


def train_step(model: CompiledModel, data: Any) -> Config:
    """Make the update of one device on the whole batch, however it is cut up and distributed."""
    x, y, _ = batch = keras.utils.unpack_x_y_sample_weight(data)
    _build(model, x, y)
    all_tokens = tf.distribute.get_replica_context().all_reduce("SUM", _count_tokens(model, batch))
    sampler = fused_loss.sampler(model)
    sample = sampler and sampler.draw(x, y, model.optimizer.iterations.value, model.pad_id)
    side_by_side = model.parallel_parts
    num_parts = model.accumulation_steps * side_by_side

    def gradients_of(parts: list[Batch], all_tokens: Tensor) -> list[Tensor | None]:
        results = [_gradients(model, part, all_tokens, sample) for part in parts]
        # Metrics come last: TensorFlow keeps writes in order, which would serialise the parts.
        for _, record in results:
            record()
        return functools.reduce(_add, [gradients for gradients, _ in results])

    if model.compiles_pieces:
        gradients_of = tf.function(gradients_of, jit_compile=True, autograph=False)

    def piece_gradients(piece: Tensor) -> list[Tensor | None]:
        parts = [_part(batch, piece * side_by_side + i, num_parts) for i in range(side_by_side)]
        return gradients_of(parts, all_tokens)

    if model.accumulation_steps == 1:
        gradients = piece_gradients(0)
    else:
        _, gradients = tf.while_loop(
            lambda piece, _: piece < model.accumulation_steps,
            lambda piece, total: (piece + 1, _add(total, piece_gradients(piece))),
            (0, [tf.zeros(weight.shape, weight.dtype) for weight in model.trainable_weights]),
            parallel_iterations=1,
        )
    model.optimizer.apply(replicas.as_one(model.optimizer, gradients), model.trainable_weights)
    return model.get_metrics_result()


def test_step(model: CompiledModel, data: Any) -> Config:
    """Add one batch to the loss and the metrics."""
    batch = keras.utils.unpack_x_y_sample_weight(data)
    _build(model, *batch[:2])
    _, record = _loss(model, batch, training=False)
    record()
    return model.get_metrics_result()


def step_function(model: CompiledModel, step: Step, training: bool, keras_function: Step) -> Step:
    """Wrap `step` as the function that `fit` or `evaluate` calls with its iterator.

    Keras' own traces the step for the first batch's shape and again for any shape, which doubles
    the start-up, and it cannot reduce scalar logs over several workers.
    """
    strategy = model.distribute_strategy

    def run(data: Any) -> Config:
        logs = strategy.run(step, args=(data,))
        if strategy.num_replicas_in_sync == 1:
            return logs
        if is_ours(step):  # a replica's metrics have its own tokens, and here they have all
            return model.get_metrics_result()
        return {name: strategy.reduce("MEAN", value, axis=None) for name, value in logs.items()}

    graphs: dict[str, Any] = {}

    def next_step(iterator: Any) -> Config:
        if not hasattr(iterator, "element_spec"):  # `train_on_batch` passes a plain generator
            return keras_function(iterator)
        batch = iterator.get_next_as_optional()
        if not batch.has_value():
            raise StopIteration
        key = repr(iterator.element_spec)
        if key not in graphs:
            build_in_scope(model, batch.get_value(), with_optimizer=training)
            graphs[key] = tf.function(run, input_signature=[iterator.element_spec], autograph=False)
        return graphs[key](batch.get_value())

    return next_step


def build_in_scope(model: CompiledModel, data: Any, with_optimizer: bool = False) -> None:
    """Create the variables that a step on `data` needs. A step that creates any is traced twice."""
    strategy = model.distribute_strategy
    local = keras.tree.map_structure(lambda t: strategy.experimental_local_results(t)[0], data)
    x, y, _ = keras.utils.unpack_x_y_sample_weight(local)
    with strategy.scope():
        _build(model, x, y)
        if with_optimizer and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)


def _build(model: CompiledModel, x: Any, y: Tensor) -> None:
    metrics_wait = y is not None and keras_internals.has_unbuilt_metrics(model)
    if model.built and not metrics_wait:
        return

    has_our_encoder = isinstance(getattr(model, "encoder", model.decoder), Stack)

    def shape_of(tensor: Tensor) -> Shape:
        if has_our_encoder or tensor is y:
            return None, None, *tensor.shape[2:]
        return any_size(tuple(tensor.shape), keras.backend.standardize_dtype(tensor.dtype))

    x, y = keras.tree.map_structure(
        lambda t: None if t is None else keras.KerasTensor(shape_of(t), t.dtype), (x, y)
    )
    if has_our_encoder and fused_loss.is_stock(model):  # the output is known without a trace
        if not model.built:
            model.build(keras.tree.map_structure(lambda t: t.shape, x))
        logits = keras.KerasTensor((None, None, model.output_projection.vocab_size))
    else:
        logits = model(x)
    if metrics_wait:
        keras_internals.build_metrics(model, y, logits)


def _part(batch: Batch, index: Tensor, num_parts: int) -> Batch:
    if num_parts == 1:
        return batch
    rows = tf.shape(batch[1])[0]
    start, stop = rows * index // num_parts, rows * (index + 1) // num_parts
    return keras.tree.map_structure(lambda t: None if t is None else t[start:stop], batch)


def _count_tokens(model: CompiledModel, batch: Batch) -> Tensor:
    return tf.reduce_sum(tf.cast(model.real_labels(batch[1]), tf.float32))


def _gradients(
    model: CompiledModel, part: Batch, all_tokens: Tensor, sample: SampledVocabulary | None
) -> tuple[list[Tensor], Any]:
    if model.scheduled_sampling:
        part = (_mix_in_predictions(model, part[0]), *part[1:])
    if model.consistency:
        part, all_tokens = twice(part), 2 * all_tokens
    with tf.GradientTape() as tape:
        loss, record = _loss(model, part, training=True, sample=sample)
        if getattr(model.loss, "reduction", None) != "sum":
            loss *= tf.math.divide_no_nan(_count_tokens(model, part), all_tokens)
        loss = model.optimizer.scale_loss(loss)
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    return [None if g is None else tf.convert_to_tensor(g) for g in gradients], record


def _loss(
    model: CompiledModel, batch: Batch, training: bool, sample: SampledVocabulary | None = None
) -> tuple[Tensor, Any]:
    """The mean loss of the batch's tokens, and a function that adds the batch to the metrics."""
    x, y, sample_weight = batch
    consistency = model.consistency if training else 0.0
    if sample_weight is None and fused_loss.applies(model):
        loss, update_metrics = fused_loss.compute(model, x, y, training, consistency, sample)
    else:
        logits = model(x, **_if_taken(model.call, training))
        loss = model.compute_loss(
            x, y, logits, sample_weight, **_if_taken(model.compute_loss, training)
        )
        if getattr(model.loss, "reduction", None) != "sum":
            loss *= model.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
        if consistency:
            penalty = consistency * disagreement(logits, model.real_labels(y), sample_weight)
            loss += penalty - tf.stop_gradient(penalty)  # it is trained on, but not reported
        update_metrics = functools.partial(model.compute_metrics, x, y, logits, sample_weight)

    def record() -> None:
        keras_internals.track_loss(model, loss, _count_tokens(model, batch))
        update_metrics()

    return loss, record


def _if_taken(method: Callable[..., Any], training: bool) -> Config:
    """`training` as a keyword, unless a subclass's `method` has no such parameter."""
    return {"training": training} if "training" in inspect.signature(method).parameters else {}


def _mix_in_predictions(model: CompiledModel, x: Any) -> Any:
    """Scheduled sampling: a first, teacher-forced pass supplies some inputs of the second."""
    *source, target = keras.tree.flatten(x)
    predicted = tf.cast(tf.argmax(model(x, training=False), axis=-1), target.dtype)
    predicted = tf.concat([target[:, :1], predicted[:, :-1]], axis=1)  # shifted, like the inputs
    chance = keras.random.uniform(tf.shape(target), seed=model.seed_generator)
    swap = (chance < model.scheduled_sampling) & model.real_labels(target)
    mixed = tf.where(swap & model.real_labels(predicted), predicted, target)
    return keras.tree.pack_sequence_as(x, [*source, mixed])


def _add(first: list[Tensor | None], second: list[Tensor | None]) -> list[Tensor | None]:
    return [a if b is None else a + b for a, b in zip(first, second, strict=True)]
