"""What a model must know of its encoder, which may be any layer that reads any tensors."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.encoder import Encoder
from keras_transformer.layers.types import Config, Shape

_EXAMPLE_LENGTH = 64  # enough to outlast a few strides
_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed)


@dataclasses.dataclass
class _Source:
    """What the encoder was built for: one tensor, or a tuple or dict of them."""

    shapes: Any = (None, None)
    dtypes: list[str] | None = None  # in the order of `keras.tree.flatten`


class HasEncoder(BaseLayer):
    """A model of `(source, target)` that remembers the shapes and dtypes of its first source."""

    encoder: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._source = _Source()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = args[0] if args else kwargs.get("inputs")
        if not self.built and isinstance(inputs, tuple | list):
            self._note_dtypes(inputs[0])
        return super().__call__(*args, **kwargs)

    def _note_dtypes(self, source: Any) -> None:
        """Keep the dtypes of `source`, since Keras tells `build` only its shapes."""
        tensors = keras.tree.flatten(source)
        if not isinstance(self.encoder, Encoder) and all(hasattr(x, "dtype") for x in tensors):
            dtypes = [keras.backend.standardize_dtype(x.dtype) for x in tensors]
            self._source.dtypes = ["float32" if x == "float64" else x for x in dtypes]

    @property
    def knows_source_dtypes(self) -> bool:
        """False for an encoder of the user's that was built from shapes alone, as for float32."""
        return isinstance(self.encoder, Encoder) or self._source.dtypes is not None

    def source_spec(self) -> Any:
        """Symbolic tensors like the sources of the built model, of any batch size and length."""
        if isinstance(self.encoder, Encoder):
            spec = self.encoder.embedding.input_signature()
            return keras.KerasTensor(spec.shape, spec.dtype)
        source = keras.tree.lists_to_tuples(self._symbolic())
        return keras.tree.map_structure(
            lambda x: keras.KerasTensor(any_size(x.shape, x.dtype), x.dtype), source
        )

    def example_source(self) -> Any:
        """One source that the built model can read. Read as ids, it is all ones."""
        if isinstance(self.encoder, Encoder) and not self.encoder.built:
            return np.ones((1, 1), "int32")

        def example(spec: keras.KerasTensor) -> np.ndarray:
            length = 1 if isinstance(self.encoder, Encoder) else _EXAMPLE_LENGTH
            sizes = [size or length for size in spec.shape[1:]]
            values = np.random.default_rng(0).uniform(1, 1.9, (1, *sizes))
            return values.astype(str if spec.dtype == "string" else spec.dtype)

        specs = self.source_spec() if isinstance(self.encoder, Encoder) else self._symbolic()
        return keras.tree.map_structure(example, specs)

    def _build_encoder(self, source_shape: Any) -> int:
        """Create the encoder's weights, and return the width of its output."""
        self._source.shapes = source_shape
        if isinstance(self.encoder, Encoder):
            if not self.encoder.built:
                self.encoder.build(source_shape)
            return self.encoder.embedding.d_model
        for layer in all_layers(self.encoder):
            if isinstance(layer, _RECURRENT):  # each computes its mask, but in Keras 3.16 drops it
                layer.supports_masking = True
        shape = getattr(self.encoder(self._symbolic()), "shape", None)
        if shape is None or len(shape) != 3 or shape[-1] is None:
            raise ValueError(
                "An `encoder` must give one tensor [batch, S, width]. Reshape a picture's grid "
                f"into rows, and a single vector into one row. Received: shape={shape}"
            )
        return shape[-1]

    def _symbolic(self) -> Any:
        """The source that the encoder was built for, with any batch size."""
        source = keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor((None, *shape[1:])), self._source.shapes
        )
        if self._source.dtypes is None:
            return source
        pairs = zip(keras.tree.flatten(source), self._source.dtypes, strict=True)
        typed = [keras.KerasTensor(x.shape, dtype) for x, dtype in pairs]
        return keras.tree.pack_sequence_as(source, typed)

    def _symbolic_inputs(self) -> Any:
        return self._symbolic(), super()._symbolic_inputs()

    def get_build_config(self) -> Config | None:
        config, dtypes = super().get_build_config(), self._source.dtypes
        return config | {"source_dtypes": dtypes} if config and dtypes else config

    def build_from_config(self, config: Config) -> None:
        config = dict(config)
        self._source.dtypes = config.pop("source_dtypes", None)
        super().build_from_config(config)


def any_size(shape: Any, dtype: str) -> Shape:
    """A source's `shape`, with None where it may differ between batches.

    That is the batch and, for ids and for a sequence of vectors, the length. A picture keeps its
    size, since an encoder may flatten it.
    """
    is_sequence = len(shape) == 3 or (len(shape) == 2 and "float" not in dtype)
    return (None, None, *shape[2:]) if is_sequence else (None, *shape[1:])
