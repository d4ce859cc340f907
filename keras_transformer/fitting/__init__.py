"""What `compile` and `fit` need: the base model, its step, the loss, metrics and optimisers."""

from keras_transformer.fitting.model import STEP_OPTIONS, SequenceModel

__all__ = ["STEP_OPTIONS", "SequenceModel"]
