"""Adam and Muon for TensorFlow, in few operations: a small model has a hundred small variables."""

import collections
from typing import Any

import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.fitting.orthogonal import orthogonalize, orthogonalize_quickly
from keras_transformer.layers.types import Config, Tensor
from keras_transformer.runtime import require_tensorflow
from keras_transformer.serialization.class_names import serializable


@serializable
class FusedAdam(keras_internals.Adam):
    """`keras.optimizers.Adam` with one TensorFlow operation for each variable."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_tensorflow(f"`{type(self).__name__}`")
        super().__init__(*args, **kwargs)

    def _update_all(self, gradients: list[Tensor], variables: list[Any], rate: Tensor) -> None:
        grads = [tf.convert_to_tensor(gradient) for gradient in gradients]
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync > 1:
            grads = replica.all_reduce("SUM", grads)  # each replica then updates its own copy
        self._update(list(zip(grads, variables, strict=True)), rate)

    def _update(self, pairs: list[tuple[Tensor, Any]], rate: Tensor) -> None:
        numbers = {dtype: self._numbers(rate, dtype) for dtype in {v.dtype for _, v in pairs}}
        for gradient, variable in pairs:
            mean, square = keras_internals.adam_slots(self, variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle,
                m=mean.value.handle,
                v=square.value.handle,
                grad=gradient,
                **numbers[variable.dtype],
            )

    def _numbers(self, rate: Tensor, dtype: str) -> Config:
        """The operation's scalars, which must have the variable's dtype."""
        step = tf.cast(self.iterations + 1, dtype)
        beta1, beta2, epsilon = (
            tf.constant(value, dtype) for value in (self.beta_1, self.beta_2, self.epsilon)
        )
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        return powers | {
            "lr": tf.cast(rate, dtype),
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
        }


@serializable
class BatchedMuon(FusedAdam):
    """Muon (Jordan et al., 2024) for the layers' kernels, and Adam for every other variable.

    Muon makes a matrix's momentum orthogonal before the step, so that weak directions learn as
    fast as strong ones. Keras' own Muon does that for one matrix at a time; this does all of one
    shape in a batch.

    Args:
        learning_rate: Adam's rate, or a schedule.
        matrix_rate_factor: The kernels' rate as a multiple of `learning_rate`. It is multiplied
            again by `√(outputs / inputs)` where that is above 1.
        momentum: The kernels' Nesterov momentum.
        matrix_weight_decay: Each step shrinks the kernels by this times their rate.
        embedding_weight_decay: Each step shrinks the embeddings, and an output matrix that is not
            tied to them, by this times Adam's rate.
        quick: Orthogonalise in three steeper steps, in place of Muon's five.
        **kwargs: Those of `keras.optimizers.Adam`.
    """

    def __init__(
        self,
        learning_rate: Any = 6e-3,
        *,
        matrix_rate_factor: float = 2.5,
        momentum: float = 0.95,
        matrix_weight_decay: float = 0.03,
        embedding_weight_decay: float = 0.0,
        quick: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **{"beta_2": 0.98, "epsilon": 1e-9, **kwargs})
        if self.amsgrad:
            raise ValueError("BatchedMuon has no `amsgrad` form.")
        self.matrix_rate_factor = matrix_rate_factor
        self.momentum = momentum
        self.matrix_weight_decay = matrix_weight_decay
        self.embedding_weight_decay = embedding_weight_decay
        self.quick = quick

    def _update(self, pairs: list[tuple[Tensor, Any]], rate: Tensor) -> None:
        by_shape = collections.defaultdict(list)
        for gradient, variable in pairs:
            is_kernel = variable.name == "kernel" and len(variable.shape) == 2
            kind = (*variable.shape, variable.dtype) if is_kernel else None
            by_shape[kind].append((gradient, variable))
            if self.embedding_weight_decay and variable.name in _TABLES:
                kept = 1 - tf.cast(rate, variable.dtype) * self.embedding_weight_decay
                variable.value.assign(variable.value * kept)
        super()._update(by_shape.pop(None, []), rate)
        for group in by_shape.values():
            for start in range(0, len(group), _MATRICES_IN_A_BATCH):
                batch = group[start : start + _MATRICES_IN_A_BATCH]
                self._update_matrices(
                    batch, tf.cast(rate, batch[0][1].dtype) * self.matrix_rate_factor
                )

    def _update_matrices(self, pairs: list[tuple[Tensor, Any]], rate: Tensor) -> None:
        directions = []
        for gradient, variable in pairs:
            stored = keras_internals.adam_slots(self, variable)[0].value
            velocity = self.momentum * stored + gradient
            stored.assign(velocity)
            directions.append(gradient + self.momentum * velocity)
        inputs, outputs = pairs[0][1].shape
        orthogonal = (orthogonalize_quickly if self.quick else orthogonalize)(tf.stack(directions))
        steps = orthogonal * (rate * max(1, outputs / inputs) ** 0.5)
        for step, (_, variable) in zip(tf.unstack(steps), pairs, strict=True):
            variable.value.assign(variable.value * (1 - rate * self.matrix_weight_decay) - step)

    def get_config(self) -> Config:
        return super().get_config() | {
            "matrix_rate_factor": self.matrix_rate_factor,
            "momentum": self.momentum,
            "matrix_weight_decay": self.matrix_weight_decay,
            "embedding_weight_decay": self.embedding_weight_decay,
            "quick": self.quick,
        }


_TABLES = ("embeddings", "matrix")  # with a row for each token
_MATRICES_IN_A_BATCH = 8  # small enough to stay in the cache, and to leave work for every core
