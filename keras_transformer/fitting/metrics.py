"""Accuracy and perplexity over real tokens."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.fitting.token_scores import TokenScores, counted_labels, score_tokens
from keras_transformer.keras_internals import get_keras_mask, set_direction
from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.class_names import serializable


def for_each_token(metric: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A metric function may give one number for a batch, as the tutorial's `masked_accuracy` does.

    Keras cannot mask that. Repeated for each token, it counts by the batch's real tokens.
    """
    if getattr(metric, "is_for_each_token", False):
        return metric

    @functools.wraps(metric)
    def repeated(y_true: Tensor, y_pred: Tensor, **options: Any) -> Tensor:
        value = metric(y_true, y_pred, **options)
        if len(ops.shape(value)) or (keep := get_keras_mask(y_pred)) is None:
            return value
        return ops.where(keep, value, ops.zeros_like(value))

    repeated.is_for_each_token = True  # type: ignore[attr-defined]
    return repeated


class TokenMean(keras.metrics.Mean):
    """A mean over the tokens that the logits' Keras mask keeps and whose label is no padding."""

    def __init__(self, name: str, pad_id: int | None, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.pad_id = pad_id

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> None:
        keep = get_keras_mask(y_pred)
        scores = score_tokens(y_true, ops.cast(y_pred, "float32"))
        weights = ops.cast(counted_labels(y_true, y_pred, self.pad_id), "float32")
        if keep is not None:
            weights *= ops.cast(keep, "float32")
        if sample_weight is not None:
            sample_weight = ops.cast(sample_weight, "float32")
            weights *= sample_weight[:, None] if len(sample_weight.shape) == 1 else sample_weight
        self.update_from_scores(scores, weights)

    def update_from_scores(self, scores: TokenScores, weights: Tensor) -> None:
        """Add tokens that are already scored."""
        raise NotImplementedError

    def _add(self, values: Tensor, weights: Tensor) -> None:
        self.total.assign_add(ops.sum(ops.cast(values, "float32") * weights))
        self.count.assign_add(ops.sum(weights))

    def get_config(self) -> Config:
        return super().get_config() | {"pad_id": self.pad_id}


@serializable
class TokenAccuracy(TokenMean):
    """The share of real tokens that get the highest logit."""

    def __init__(self, name: str = "accuracy", *, pad_id: int | None = None, **kwargs: Any) -> None:
        super().__init__(name, pad_id, **kwargs)
        set_direction(self, "up")

    def update_from_scores(self, scores: TokenScores, weights: Tensor) -> None:
        self._add(scores.is_top, weights)


@serializable
class Perplexity(TokenMean):
    """`exp` of the mean negative log-probability of real tokens, with no label smoothing."""

    def __init__(
        self, name: str = "perplexity", *, pad_id: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(name, pad_id, **kwargs)
        set_direction(self, "down")

    def update_from_scores(self, scores: TokenScores, weights: Tensor) -> None:
        self._add(-scores.log_probability, weights)

    def result(self) -> Tensor:
        return ops.exp(super().result())
