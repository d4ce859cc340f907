"""The base class of the layers: a Keras layer that saves itself and keeps its masks."""

from typing import Any

import keras

from keras_transformer.keras_internals import MaskCarrier, TracesShapes
from keras_transformer.layers.types import Shape
from keras_transformer.serialization.quantized import Quantizable
from keras_transformer.serialization.saving import SavesArguments


class BaseLayer(SavesArguments, Quantizable, MaskCarrier, TracesShapes):
    """A `keras.layers.Layer`. Nothing here changes what a layer computes."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Left out, `cache` need not be a parameter of a subclass's `call`, and `training` is that
        # of the call around this one.
        kwargs = {
            k: v for k, v in kwargs.items() if v is not None or k not in ("cache", "training")
        }
        return super().__call__(*args, **kwargs)

    def _placeholder(self, shape: Shape) -> keras.KerasTensor:
        """A symbolic input with the width of `shape`, to build a sublayer with."""
        return keras.KerasTensor((None, None, shape[-1]), dtype=self.compute_dtype)
