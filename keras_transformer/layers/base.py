"""The base class of the layers: a Keras layer that saves itself and keeps its masks."""

from typing import Any

import keras

from keras_transformer.keras_internals import MaskCarrier
from keras_transformer.layers.saving import SavesArguments
from keras_transformer.layers.types import Shape


class BaseLayer(SavesArguments, MaskCarrier):
    """A `keras.layers.Layer`. Nothing here changes what a layer computes."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("cache", True) is None:
            del kwargs["cache"]  # so that a subclass's `call` can do without that parameter
        return super().__call__(*args, **kwargs)

    def _placeholder(self, shape: Shape) -> keras.KerasTensor:
        """A symbolic input with the width of `shape`.

        Layers build their sublayers by calling them on this. Unlike `sublayer.build(shape)`, a call
        also creates the weights of whatever a user's subclass has added.
        """
        return keras.KerasTensor((None, None, shape[-1]), dtype=self.compute_dtype)
