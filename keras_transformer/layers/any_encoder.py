"""What a model must know of its encoder, which may be any layer that reads any tensor."""

from typing import Any

import keras
import numpy as np

from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.encoder import Encoder
from keras_transformer.layers.types import Shape

_EXAMPLE_LENGTH = 64  # enough to outlast a few strides
_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed)


def build_encoder(encoder: keras.layers.Layer, source_shape: Shape) -> int:
    """Create the encoder's weights, and return the width of its output."""
    if isinstance(encoder, Encoder):
        if not encoder.built:
            encoder.build(source_shape)
        return encoder.embedding.d_model
    for layer in all_layers(encoder):
        if isinstance(layer, _RECURRENT):  # each computes its mask, but in Keras 3.16 drops it
            layer.supports_masking = True
    shape = getattr(encoder(keras.KerasTensor((None, *source_shape[1:]))), "shape", None)
    if shape is None or len(shape) != 3 or shape[-1] is None:
        raise ValueError(
            "An `encoder` must give one tensor [batch, S, width]. Reshape a picture's grid into "
            f"rows, and a single vector into one row. Received: shape={shape}"
        )
    return shape[-1]


def any_size(shape: Any, dtype: str) -> Shape:
    """A source's `shape`, with None where it may differ between batches.

    That is the batch and, for ids and for a sequence of vectors, the length. A picture keeps its
    size, since an encoder may flatten it.
    """
    is_sequence = len(shape) == 3 or (len(shape) == 2 and "float" not in dtype)
    return (None, None, *shape[2:]) if is_sequence else (None, *shape[1:])


def example_source(encoder: keras.layers.Layer, shape: Shape) -> np.ndarray:
    """One source for an encoder that was built for `shape`. Read as ids, it is all ones."""
    if isinstance(encoder, Encoder):
        spec = encoder.embedding.input_signature() if encoder.built else None
        return np.ones((1, 1, *spec.shape[2:]), spec.dtype) if spec else np.ones((1, 1), "int32")
    sizes = [size or _EXAMPLE_LENGTH for size in shape[1:]]
    return np.random.default_rng(0).uniform(1, 1.9, (1, *sizes)).astype("float32")
