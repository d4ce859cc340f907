"""The base class of the layers: a Keras layer that saves itself and keeps its masks."""

from typing import Any

import keras

from keras_transformer.keras_internals import MaskCarrier
from keras_transformer.layers.quantized import pass_over_if_unused
from keras_transformer.layers.saving import SavesArguments
from keras_transformer.layers.types import Shape


class BaseLayer(SavesArguments, MaskCarrier):
    """A `keras.layers.Layer`. Nothing here changes what a layer computes."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Left out, `cache` need not be a parameter of a subclass's `call`, and `training` is that
        # of the call around this one.
        kwargs = {
            k: v for k, v in kwargs.items() if v is not None or k not in ("cache", "training")
        }
        return super().__call__(*args, **kwargs)

    def quantize(self, *args: Any, **kwargs: Any) -> Any:
        pass_over_if_unused(self)
        return super().quantize(*args, **kwargs)

    def _placeholder(self, shape: Shape) -> keras.KerasTensor:
        """A symbolic input with the width of `shape`.

        Layers build their sublayers by calling them on this. Unlike `sublayer.build(shape)`, a call
        also creates the weights of whatever a user's subclass has added.
        """
        return keras.KerasTensor((None, None, shape[-1]), dtype=self.compute_dtype)
