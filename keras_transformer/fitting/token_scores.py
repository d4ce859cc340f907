"""How well logits predict given tokens."""

from typing import Any, NamedTuple

from keras import ops

from keras_transformer.keras_internals import get_note, set_note
from keras_transformer.layers.types import Tensor


class TokenScores(NamedTuple):
    """One value for each token."""

    log_probability: Tensor
    is_top: Tensor


def labels_for(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` as int32, one for each row of `logits`."""
    return ops.cast(ops.reshape(labels, ops.shape(logits)[:-1]), "int32")


def logit_of(labels: Tensor, logits: Tensor) -> Tensor:
    """That of each label. A negative label, which counts nowhere, gets the first."""
    return ops.take_along_axis(logits, ops.maximum(labels, 0)[..., None], axis=-1)[..., 0]


def note_padding(logits: Tensor, embedding: Any) -> None:
    """Let a loss or a metric that is called by hand on `logits` know the `embedding`'s `pad_id`."""
    set_note(logits, "_target_embedding", embedding)


def counted_labels(labels: Tensor, logits: Tensor, pad_id: int | None) -> Tensor:
    """Bool: the labels that are not negative, `pad_id`, or the padding of the logits' model."""
    labels = labels_for(logits, labels)
    counted = labels >= 0
    for padding in {pad_id, getattr(get_note(logits, "_target_embedding"), "pad_id", None)} - {
        None
    }:
        counted = ops.logical_and(counted, ops.not_equal(labels, padding))
    return counted


def score_tokens(labels: Tensor, logits: Tensor) -> TokenScores:
    """The log-probability of each label, and whether it has the highest logit."""
    labels = labels_for(logits, labels)
    chosen = logit_of(labels, logits)
    is_top = ops.equal(ops.argmax(logits, axis=-1), labels)
    return TokenScores(chosen - ops.logsumexp(logits, axis=-1), is_top)


def token_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of `values`, and 0 if there are no tokens."""
    return ops.divide_no_nan(ops.sum(values * weights), ops.sum(weights))
