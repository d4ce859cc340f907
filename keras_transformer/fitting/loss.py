"""Cross-entropy with label smoothing (section 5.4 of the paper)."""

from typing import TYPE_CHECKING, Any, Self

import keras
from keras import ops

from keras_transformer.fitting.token_scores import TokenScores, counted_labels, labels_for, logit_of
from keras_transformer.keras_internals import with_keras_mask
from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.class_names import serializable

if TYPE_CHECKING:
    from keras_transformer.fitting.sampled_vocabulary import SampledVocabulary, VocabularySampler

_LEAST_FOCUS = 0.2  # so that rare words are still learned


@serializable
class SmoothedCrossentropy(keras.losses.Loss):
    """Cross-entropy from logits, against labels that spread a share evenly over the vocabulary.

    It equals `CategoricalCrossentropy(from_logits=True, label_smoothing=...)`, but takes ids and
    builds no one-hot tensor. The mean is over the tokens that the logits' Keras mask keeps.
    Negative labels, such as -100, count as padding.

    Args:
        label_smoothing: The share to spread.
        pad_id: A label to ignore as well. This package's models mask their padding themselves.
        sampler: Lets `fit` on TensorFlow score only a sample of the vocabulary. The training loss
            and metrics are then estimates. Every piece is scored in `evaluate`, under XLA, and
            wherever your own model, loss or metric needs the logits.
        focus: Weigh the gradient of a label of probability p by `2p / (1 + p)`, and at least 0.2.
            The loss keeps its value. This is for the end of a run: see `Focus`.
    """

    def __init__(
        self,
        label_smoothing: float = 0.1,
        *,
        pad_id: int | None = None,
        sampler: "VocabularySampler | None" = None,
        focus: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"`label_smoothing` is in [0, 1). Received: {label_smoothing}")
        self.label_smoothing = label_smoothing
        self.pad_id = pad_id
        self.sampler = sampler
        self.focus = focus

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        chosen = logit_of(labels_for(y_pred, y_true), y_pred)
        losses = self._mix(ops.logsumexp(y_pred, axis=-1), chosen, ops.mean(y_pred, axis=-1))
        return with_keras_mask(losses, counted_labels(y_true, y_pred, self.pad_id))

    def _mix(self, logsumexp: Tensor, chosen: Tensor, mean: Tensor) -> Tensor:
        """Each token's loss, from its logits' logsumexp, its label's logit and their mean."""
        losses = logsumexp - (1 - self.label_smoothing) * chosen - self.label_smoothing * mean
        if not self.focus:
            return losses
        p = ops.exp(ops.stop_gradient(chosen - logsumexp))
        weights = ops.maximum(2 * p / (1 + p), _LEAST_FOCUS)
        return weights * losses + ops.stop_gradient((1 - weights) * losses)

    def from_projection(
        self,
        labels: Tensor,
        hidden: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        *,
        consistency: float = 0.0,
        sample: "SampledVocabulary | None" = None,
    ) -> tuple[Tensor, TokenScores]:
        """The losses of the logits `hidden matrixᵀ + bias`, faster than by computing those first.

        TensorFlow only; `fit` calls it itself. A subclass that keeps this path must define it too.

        With `consistency`, the rows must be one pass over the tokens followed by another. The
        losses are the same, but their gradient includes that of `compile(consistency=...)`.
        `sample` is what the `sampler` drew for this step.
        """
        from keras_transformer.fitting import fused_loss  # it imports TensorFlow

        terms, pull, scores = fused_loss.terms(labels, hidden, matrix, bias, consistency, sample)
        return self._mix(*terms) + pull, scores

    def get_config(self) -> Config:
        config: Config = {"label_smoothing": self.label_smoothing, "pad_id": self.pad_id}
        if self.sampler is not None:  # a subclass's constructor need not take these two
            config["sampler"] = keras.saving.serialize_keras_object(self.sampler)
        return super().get_config() | config | ({"focus": True} if self.focus else {})

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
