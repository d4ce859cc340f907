"""An activation that Keras has no name for."""

import keras

from keras_transformer.layers.types import Tensor


def gelu_tanh(x: Tensor) -> Tensor:
    """GELU as GPT-2 and T5 compute it, through tanh. Hugging Face calls it `gelu_new`."""
    return keras.activations.gelu(x, approximate=True)


# As a decorator, this would hide the function's type from editors.
keras.saving.register_keras_serializable(package="keras_transformer")(gelu_tanh)
