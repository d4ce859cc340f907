"""The base class of the layers: a Keras layer that saves itself and keeps its masks."""

from typing import Any

import keras

from keras_transformer.keras_internals import MaskCarrier
from keras_transformer.layers.types import Shape
from keras_transformer.serialization.overrides import custom_classes
from keras_transformer.serialization.quantized import pass_over_if_unused
from keras_transformer.serialization.saving import SavesArguments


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
        """A symbolic input with the width of `shape`, for `build_sublayer`."""
        return keras.KerasTensor((None, None, shape[-1]), dtype=self.compute_dtype)


def build_sublayer(layer: keras.layers.Layer, *inputs: keras.KerasTensor | None) -> None:
    """Create the weights that `layer` needs for these symbolic inputs.

    Unlike `build`, a call also creates the weights of whatever a user's subclass has added. It
    traces a graph, which takes several times as long, so this package's own layers are spared it.
    """
    if layer.built or custom_classes(layer):  # for a built one, the call checks the widths
        layer(*inputs)
    else:
        layer.build(*(None if x is None else x.shape for x in inputs))
