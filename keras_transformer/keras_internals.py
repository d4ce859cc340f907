"""Every use of a private part of Keras or TensorFlow, and what older versions of Keras lack.

A new version of either can break this file alone. test_versions.py checks that Keras still
calls each hook that is overridden here, and ruff refuses private attributes anywhere else.
"""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import ops
from keras.src.backend.common import global_state, symbolic_scope, tensor_attributes

from keras_transformer.files import replacing_file

# Somewhere after 3.10, Keras learned to keep masks in the three places that use this.
_DROPS_MASKS = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


def get_note(tensor: Any, name: str) -> Any:
    """What `set_note` attached to `tensor`, or None."""
    return tensor_attributes.get_tensor_attr(tensor, name)


def set_note(tensor: Any, name: str, value: Any) -> Any:
    """Attach `value` to a tensor of any backend, and return the tensor."""
    tensor_attributes.set_tensor_attr(tensor, name, value)
    return tensor


def get_keras_mask(x: Any) -> Any:
    """The bool `[batch, length]` mask that Keras carries along with `x`, if any."""
    return get_note(x, "_keras_mask")


def with_keras_mask(x: Any, keep: Any) -> Any:
    """Set the Keras mask of `x` to `keep`, and return `x`."""
    return set_note(x, "_keras_mask", keep)


def is_training() -> bool:
    """The `training` that Keras would hand to a layer that was called now."""
    return bool(getattr(global_state.get_global_attribute("current_call_ctx"), "training", False))


def is_symbolic_call() -> bool:
    """Whether Keras is calling the layers only to learn the shapes of their outputs."""
    return symbolic_scope.in_symbolic_scope()


class TracesShapes(keras.layers.Layer):
    """A layer that finds its output's shape by tracing `call`, so a subclass may change that."""

    def compute_output_shape(self, *shapes: Any, **named: Any) -> Any:
        """For wrappers such as `TimeDistributed`."""
        if not self.built:
            self.build(*shapes, **named)
        args = [keras.tree.map_shape_structure(keras.KerasTensor, shape) for shape in shapes]
        kwargs = {k.removesuffix("_shape"): keras.KerasTensor(shape) for k, shape in named.items()}
        output = self.compute_output_spec(*args, **kwargs)
        return keras.tree.map_structure(lambda x: x.shape, output)

    compute_output_shape._is_default = True  # type: ignore[attr-defined]  # so Keras still traces

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """Keras wants a tensor for each output, also for attention weights that are None."""
        outputs = super().compute_output_spec(*args, **kwargs)
        return keras.tree.map_structure(
            lambda x: keras.KerasTensor((None,) * 4) if x is None else x, outputs
        )


class MaskCarrier(keras.layers.Layer):
    """A layer that keeps its inputs' masks when it casts them, and hands on an explicit `mask`."""

    autograph_info__ = None  # AutoGraph leaves `__call__` alone, as it does Keras' own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _DROPS_MASKS:
            return super().__call__(*args, **kwargs)
        args, kwargs = keras.tree.map_structure(self._cast_with_mask, (args, kwargs))
        output = super().__call__(*args, **kwargs)
        if args and kwargs.get("mask") is not None and ops.is_tensor(output) | _symbolic(output):
            with_keras_mask(output, self.compute_mask(args[0], kwargs["mask"]))
        return output

    def _cast_with_mask(self, x: Any) -> Any:
        if (keep := get_keras_mask(x)) is None:
            return x
        cast = self.dtype_policy.convert_input(x, self.autocast, self.input_dtype)
        if _symbolic(x) and cast is not x:  # when a Functional model runs, only a layer keeps it
            return CastWithMask(dtype=self.dtype_policy)(x)
        return with_keras_mask(cast, keep)


@keras.saving.register_keras_serializable(package="keras_transformer")
class CastWithMask(keras.layers.Layer):
    """Casts to its compute dtype and keeps the mask. A file from an older Keras may hold it."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.supports_masking = True

    def call(self, x: Any) -> Any:
        return ops.cast(x, self.compute_dtype)


def _symbolic(x: Any) -> bool:
    return isinstance(x, keras.KerasTensor)


def all_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """`layer` and every layer inside it."""
    return layer._flatten_layers()


def own_parts(layer: keras.layers.Layer) -> list[Any]:
    """The variables, seed generators and layers that `layer` holds itself."""
    variables = layer._trainable_variables + layer._non_trainable_variables
    return variables + layer._seed_generators + layer._layers


def attributes(layer: keras.layers.Layer) -> dict[str, Any]:
    """`vars(layer)`, with the sublayers that PyTorch keeps apart."""
    return vars(layer) | vars(layer).get("_modules", {})


def count_parts(layers: Sequence[keras.layers.Layer]) -> list[int]:
    """Numbers that change when one of `layers` gains or loses a weight. They are quick to get."""
    return [len(x._trainable_variables) + 64 * len(x._non_trainable_variables) for x in layers]


def _replacing(path: Any, extension: str, applies: bool) -> contextlib.AbstractContextManager[Any]:
    """`replacing_file` for one local file. Keras also takes folders and remote addresses."""
    is_local = str(path).endswith(extension) and Path(path).parent.is_dir()
    return replacing_file(path) if applies and is_local else contextlib.nullcontext(path)


class Model(keras.Model):
    """A model that builds itself under a TensorFlow strategy.

    Keras' way averages the first batch over the replicas, which fails on several workers and on a
    batch that splits unevenly.
    """

    def save(self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> None:
        """`keras.Model.save`, but an existing file is replaced only by a whole one."""
        with _replacing(filepath, ".keras", overwrite) as path:
            super().save(path, overwrite, *args, **kwargs)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, max_shard_size: float | None = None
    ) -> None:
        """`keras.Model.save_weights`, in the same way, unless the weights are sharded."""
        with _replacing(filepath, ".weights.h5", overwrite and not max_shard_size) as path:
            super().save_weights(path, overwrite, max_shard_size)

    def _build_under_strategy(self, batch: Any) -> None:
        raise NotImplementedError

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if keras.backend.backend() != "tensorflow":
            super()._maybe_symbolic_build(iterator, data_batch)
        elif self._distribute_strategy is not None:
            if iterator is not None:
                data_batch = next(iter(iterator.data_adapter.get_tf_dataset()))
            self._build_under_strategy(data_batch)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        compiled, keep = self._compile_metrics, get_keras_mask(y_pred)
        if not _DROPS_MASKS or compiled is None or keep is None:
            return super().compute_metrics(x, y, y_pred, sample_weight)
        # These versions apply the mask only to a metric that is given weights.
        build_metrics(self, y, y_pred)
        lists = compiled._flat_metrics[0], compiled._flat_weighted_metrics[0]
        for group, weights in zip(lists, (None, sample_weight), strict=True):
            for metric in group.metrics if group else ():
                forgets = weights is None and isinstance(metric, keras.metrics.MeanMetricWrapper)
                given = ops.cast(keep, "float32") if forgets else weights
                metric.update_state(y, y_pred, sample_weight=given)
        return self.get_metrics_result()


def compiled_metrics(model: Any) -> list[keras.metrics.Metric]:
    """The metrics that `compile` was given."""
    return [] if model._compile_metrics is None else model._compile_metrics.metrics


def wrap_metric_functions(model: Any, wrap: Callable[[Any], Any]) -> None:
    """Replace the function of each compiled `MeanMetricWrapper` with `wrap` of it."""
    for metric in compiled_metrics(model):
        if type(metric) is keras.metrics.MeanMetricWrapper:
            metric._fn = wrap(metric._fn)


def has_unbuilt_metrics(model: Any) -> bool:
    """Whether the metrics that `compile` was given have yet to see the model's output."""
    return model._compile_metrics is not None and not model._compile_metrics.built


def build_metrics(model: Any, labels: Any, logits: Any) -> None:
    """Create the variables of those metrics."""
    if has_unbuilt_metrics(model):
        model._compile_metrics.build(labels, logits)


def has_loss_weights(model: Any) -> bool:
    """Whether `compile` was given `loss_weights`."""
    return model._compile_loss._user_loss_weights is not None


def track_loss(model: Any, loss: Any, weight: Any) -> None:
    """Add `loss` to the mean that `fit` and `evaluate` report."""
    model._loss_tracker.update_state(loss, sample_weight=weight)


def clear_losses(model: Any) -> None:
    """Forget what `add_loss` collected, as a call of the whole model does."""
    model._clear_losses()


def set_direction(metric: keras.metrics.Metric, direction: str) -> None:
    """Tell Keras' callbacks whether "up" or "down" is better."""
    metric._direction = direction


class Adam(keras.optimizers.Adam):
    """Adam, with all variables handed to `_update_all` at once. Keras' public hook takes one."""

    def _update_all(self, gradients: list[Any], variables: list[Any], rate: Any) -> None:
        raise NotImplementedError

    def _backend_update_step(self, grads: list[Any], variables: list[Any], rate: Any) -> None:
        update = super()._backend_update_step if self.amsgrad else self._update_all
        update(grads, variables, rate)


def adam_slots(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[Any, Any]:
    """The running means of the gradient of `variable` and of its square."""
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def resources_of(graph: Any) -> list[Any]:
    """The variables and lookup tables that a concrete function reads, which an export must hold."""
    owners = (getattr(handle, "_parent_trackable", None) for handle in graph.captured_inputs)
    return [*graph.variables, *(owner() for owner in owners if owner is not None)]


def is_compiling_with_xla() -> bool:
    """Whether the graph that is being traced is, or is part of, one with `jit_compile=True`."""
    import tensorflow as tf
    from tensorflow.python.ops import control_flow_util

    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def is_tape_recording() -> bool:
    """Whether a `tf.GradientTape` may be watching."""
    from tensorflow.python.eager import record

    return record.could_possibly_record()
