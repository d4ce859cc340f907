"""What the encoder and the decoder share: their options, and how those reach each sublayer."""

import dataclasses
from typing import Any

import keras

from keras_transformer.layers import positions
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.embedding import PositionalEmbedding
from keras_transformer.layers.residual import LAYER_OPTIONS, ResidualLayer
from keras_transformer.layers.types import Config, Shape, Tensor
from keras_transformer.serialization.arguments import positive_int, take_options
from keras_transformer.serialization.class_names import resolve_class


class Stack(BaseLayer):
    """The base of `Encoder` and `Decoder`. Beside the options of `ResidualLayer`, both take these.

    Args:
        pad_id: The id of padding, which the stack masks itself. With None, no id is padding.
        sinusoid_layout: The `layout` of `positional_encoding`.
        trailing_zeros: For inputs that are vectors, as in `PositionalEmbedding`.
        embedding_cls: A subclass of `PositionalEmbedding` to use in its place.
        embedding: A `PositionalEmbedding` to share with another stack, in place of a new one.
    """

    hands_options_to = ResidualLayer
    # The sublayers that both stacks make.
    embedding: Any
    dropout: Dropout
    layers: list[Any]
    final_norm: keras.layers.Layer | None

    def __init__(
        self,
        *,
        pad_id: int | None = 0,
        sinusoid_layout: str = "interleaved",
        trailing_zeros: str | None = None,
        embedding_cls: Any = PositionalEmbedding,
        embedding: PositionalEmbedding | None = None,
        **kwargs: Any,
    ) -> None:
        layer_options = take_options(kwargs, LAYER_OPTIONS)
        super().__init__(**{"autocast": False, **kwargs})  # ids may arrive as floats
        options: Config = {"pad_id": pad_id, "sinusoid_layout": sinusoid_layout}
        if trailing_zeros is not None:  # a subclass of the embedding need not know this one
            options["trailing_zeros"] = trailing_zeros
        embedding_cls = resolve_class("embedding_cls", embedding_cls, PositionalEmbedding)
        self._given = _Given(embedding, embedding_cls, options, layer_options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with positions.at_most(self.embedding.max_seq_len):
            return super().__call__(*args, **kwargs)

    def _make_embedding(self, vocab_size: int | None, d_model: int, max_seq_len: int) -> Any:
        if self._given.embedding is not None:
            return self._given.embedding
        options = self._given.embedding_options | {"dtype": self.dtype_policy, "name": "embedding"}
        return self._given.embedding_cls(vocab_size, d_model, max_seq_len, **options)

    def _make_layers(
        self, count: int, cls: type, d_model: int, num_heads: int, dff: int, dropout_rate: float
    ) -> list[Any]:
        options = self._given.layer_options | {"dtype": self.dtype_policy}
        return [
            cls(d_model, num_heads, dff, dropout_rate=dropout_rate, **options, name=f"layer_{i}")
            for i in range(positive_int("num_layers", count))
        ]

    def _make_final_norm(self) -> keras.layers.Layer | None:
        """With the norm first, nothing has normalised the last layer's sum."""
        first = self.layers[0]
        if not first.norm_first:
            return None
        return first.norm_cls(
            epsilon=first.norm_epsilon, dtype=self.dtype_policy, name="final_norm"
        )

    def _build_ends(self, input_shape: Shape) -> keras.KerasTensor:
        """Build the embedding and the final norm, and return a symbolic input for the layers."""
        if not self.embedding.built:
            self.embedding.build(input_shape)
        x = self._placeholder(self.output_shape)
        self._norm_if_norm_first(x)
        return x

    def _norm_if_norm_first(self, x: Tensor) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x)

    @property
    def output_shape(self) -> Shape:
        """What a model's `summary` shows."""
        return None, None, self.embedding.d_model


@dataclasses.dataclass
class _Given:
    """A stack's options. They are not in a dict or a tuple, where Keras would look for weights."""

    embedding: PositionalEmbedding | None
    embedding_cls: type
    embedding_options: Config
    layer_options: Config
