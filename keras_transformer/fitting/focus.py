"""Ending a run on the tokens that the model can learn to predict (after Ji et al., 2023).

Cross-entropy makes a model keep some probability for every label, even for a free or a wrong
translation. A search wants only the likeliest, and a small model has little room to spare. So
late in a run, when it can tell them apart, a label counts for less the less likely it is.
Dropout is lowered with it, so that the model ends on inputs more like those that it will decode.
"""

import keras
import tensorflow as tf

from keras_transformer.fitting.consistency import other_pass
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.types import Tensor

_LEAST_WEIGHT = 0.2  # so that rare words are still learned
_LESS_DROPOUT = 0.1


class Focus:
    """While on, lowers `model`'s dropout, and weighs a label's gradient by `2p / (1 + p)`."""

    def __init__(self, model: keras.Model) -> None:
        self._on = tf.Variable(0.0, trainable=False)
        for layer in all_layers(model):
            if isinstance(layer, Dropout):
                layer.current_rate = self._dropout_rate

    def switch(self, on: bool) -> None:
        """Takes effect at the next step, with no new trace."""
        self._on.assign(float(on))

    def _dropout_rate(self, rate: float) -> Tensor:
        return tf.maximum(rate - _LESS_DROPOUT * self._on, 0.0)

    def __call__(self, losses: Tensor, log_probabilities: Tensor, twice: bool) -> Tensor:
        """`losses` with the same values, for the log. With `twice`, the rows are two passes."""
        p = tf.exp(tf.stop_gradient(log_probabilities))
        if twice:  # the consistency loss's gradient takes a token's two passes to count the same
            p = (p + other_pass(p)) / 2
        weights = tf.where(self._on > 0, tf.maximum(2 * p / (1 + p), _LEAST_WEIGHT), 1.0)
        return weights * losses + tf.stop_gradient((1 - weights) * losses)
