"""Cross-entropy with label smoothing (section 5.4 of the paper)."""

from typing import Any

import keras
from keras import ops

from keras_transformer.fitting.token_scores import TokenScores
from keras_transformer.keras_internals import with_keras_mask
from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class SmoothedCrossentropy(keras.losses.Loss):
    """Cross-entropy from logits, against labels that spread a share evenly over the vocabulary.

    It equals `CategoricalCrossentropy(from_logits=True, label_smoothing=...)`, but takes ids and
    builds no one-hot tensor. The mean is over the tokens that the logits' Keras mask keeps.

    Args:
        label_smoothing: The share to spread.
        pad_id: A label to ignore as well. This package's models mask their padding themselves.
    """

    def __init__(
        self, label_smoothing: float = 0.1, *, pad_id: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"`label_smoothing` is in [0, 1). Received: {label_smoothing}")
        self.label_smoothing = label_smoothing
        self.pad_id = pad_id

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        y_true = ops.cast(ops.reshape(y_true, ops.shape(y_pred)[:-1]), "int32")
        chosen = ops.take_along_axis(y_pred, y_true[..., None], axis=-1)[..., 0]
        losses = self._mix(ops.logsumexp(y_pred, axis=-1), chosen, ops.mean(y_pred, axis=-1))
        if self.pad_id is None:
            return losses
        return with_keras_mask(losses, ops.not_equal(y_true, self.pad_id))

    def _mix(self, logsumexp: Tensor, chosen: Tensor, mean: Tensor) -> Tensor:
        return logsumexp - (1 - self.label_smoothing) * chosen - self.label_smoothing * mean

    def from_projection(
        self,
        labels: Tensor,
        hidden: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        *,
        consistency: float = 0.0,
        drawn: Any = None,
    ) -> tuple[Tensor, TokenScores]:
        """The losses of the logits `hidden matrixᵀ + bias`, faster than by computing those first.

        TensorFlow only; `fit` calls it itself. A subclass that keeps this path must define it too.

        With `consistency`, the rows must be one pass over the tokens followed by another. The
        losses are the same, but their gradient includes that of `compile(consistency=...)`.
        `drawn` is the sample of the vocabulary to which `train` may limit a step.
        """
        from keras_transformer.fitting import fused_loss  # it imports TensorFlow

        terms, scores = fused_loss.terms(labels, hidden, matrix, bias, consistency, drawn)
        return self._mix(*terms), scores

    def get_config(self) -> Config:
        config = {"label_smoothing": self.label_smoothing, "pad_id": self.pad_id}
        return super().get_config() | config
