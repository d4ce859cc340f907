"""An activation that Keras has no name for."""

import keras

from keras_transformer.layers.types import Tensor


@keras.saving.register_keras_serializable(package="keras_transformer")
def gelu_tanh(x: Tensor) -> Tensor:
    """GELU as GPT-2 and T5 compute it, through tanh. Hugging Face calls it `gelu_new`."""
    return keras.activations.gelu(x, approximate=True)
