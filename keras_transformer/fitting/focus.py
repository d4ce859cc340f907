"""Ending a run on the tokens that the model can learn to predict (after Ji et al., 2023).

Cross-entropy makes a model keep some probability for every label, even for a free or a wrong
translation. A search wants only the likeliest, and a small model has little room to spare. So
late in a run, when it can tell them apart, a label counts for less the less likely it is.
"""

import tensorflow as tf

from keras_transformer.fitting.consistency import other_pass
from keras_transformer.layers.types import Tensor

_LEAST_WEIGHT = 0.2  # so that rare words are still learned


class Focus:
    """While `on`, weighs the gradient of a label of probability p by `2p / (1 + p)`."""

    def __init__(self) -> None:
        self.on = tf.Variable(False, trainable=False)

    def __call__(self, losses: Tensor, log_probabilities: Tensor, twice: bool) -> Tensor:
        """`losses` with the same values, for the log. With `twice`, the rows are two passes."""
        p = tf.exp(tf.stop_gradient(log_probabilities))
        if twice:  # the consistency loss's gradient takes a token's two passes to count the same
            p = (p + other_pass(p)) / 2
        weights = tf.where(self.on, tf.maximum(2 * p / (1 + p), _LEAST_WEIGHT), 1.0)
        return weights * losses + tf.stop_gradient((1 - weights) * losses)
