"""Adam and Muon for TensorFlow, in few operations: a small model has a hundred small variables."""

import collections
from typing import Any

import tensorflow as tf

from keras_transformer import keras_internals
from keras_transformer.layers.class_names import serializable
from keras_transformer.layers.types import Config, Tensor


@serializable
class FusedAdam(keras_internals.Adam):
    """`keras.optimizers.Adam` with one TensorFlow operation for each variable."""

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
        embedding_weight_decay: Each step shrinks the embeddings by this times Adam's rate.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **{"beta_2": 0.98, "epsilon": 1e-9, **kwargs})
        if self.amsgrad:
            raise ValueError("BatchedMuon has no `amsgrad` form.")
        self.matrix_rate_factor = matrix_rate_factor
        self.momentum = momentum
        self.matrix_weight_decay = matrix_weight_decay
        self.embedding_weight_decay = embedding_weight_decay

    def _update(self, pairs: list[tuple[Tensor, Any]], rate: Tensor) -> None:
        by_shape = collections.defaultdict(list)
        for gradient, variable in pairs:
            is_kernel = variable.name == "kernel" and len(variable.shape) == 2
            kind = (*variable.shape, variable.dtype) if is_kernel else None
            by_shape[kind].append((gradient, variable))
            if self.embedding_weight_decay and variable.name == "embeddings":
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
        steps = orthogonalize(tf.stack(directions)) * (rate * max(1, outputs / inputs) ** 0.5)
        for step, (_, variable) in zip(tf.unstack(steps), pairs, strict=True):
            variable.value.assign(variable.value * (1 - rate * self.matrix_weight_decay) - step)

    def get_config(self) -> Config:
        names = ("matrix_rate_factor", "momentum", "matrix_weight_decay", "embedding_weight_decay")
        return super().get_config() | {name: getattr(self, name) for name in names}


_MATRICES_IN_A_BATCH = 8  # small enough to stay in the cache, and to leave work for every core


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Move the singular values of `[batch, m, n]` towards 1, by Muon's Newton-Schulz iteration.

    Each step multiplies X by a polynomial in its Gram matrix. For an oblong X several steps are
    made on the small Gram matrix alone. Rounding can make that matrix's least eigenvalues negative,
    and each step multiplies them by 12. In TF32, the default on recent GPUs, five steps are too
    many for that, so it is computed afresh after two.
    """
    _, rows, columns = matrices.shape
    x = matrices * tf.math.rsqrt(tf.reduce_sum(matrices**2, [1, 2], keepdims=True) + 1e-30)
    for count in [1] * steps if rows == columns else [min(2, steps), steps - 2]:
        x = _newton_schulz(x, count) if count > 0 else x
    return x


def _newton_schulz(x: Tensor, steps: int) -> Tensor:
    a, b, c = 3.4445, -4.7750, 2.0315
    tall, identity = x.shape[1] > x.shape[2], tf.eye(min(x.shape[1:]), dtype=x.dtype)
    gram, product = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall), None
    for step in range(steps):
        factor = a * identity + tf.matmul(gram, b * identity + c * gram)
        product = factor if product is None else tf.matmul(factor, product)
        if step < steps - 1:
            gram = tf.matmul(tf.matmul(factor, gram), factor)
    return tf.matmul(x, product, transpose_b=True) if tall else tf.matmul(product, x)
