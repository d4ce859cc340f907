"""How well logits predict given tokens."""

from typing import NamedTuple

from keras import ops

from keras_transformer.layers.types import Tensor


class TokenScores(NamedTuple):
    """One value for each token."""

    log_probability: Tensor
    is_top: Tensor


def score_tokens(labels: Tensor, logits: Tensor) -> TokenScores:
    """The log-probability of each label, and whether it has the highest logit."""
    labels = ops.cast(ops.reshape(labels, ops.shape(logits)[:-1]), "int32")
    chosen = ops.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    is_top = ops.equal(ops.argmax(logits, axis=-1), labels)
    return TokenScores(chosen - ops.logsumexp(logits, axis=-1), is_top)


def token_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of `values`, and 0 if there are no tokens."""
    return ops.divide_no_nan(ops.sum(values * weights), ops.sum(weights))
