"""What the encoder and the decoder share: an embedding, N layers and their options."""

from typing import Any

import keras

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
        embedding_cls: A subclass of `PositionalEmbedding` to use in its place.
        embedding: A `PositionalEmbedding` to share with another stack, in place of a new one.
    """

    hands_options_to = ResidualLayer

    def __init__(
        self,
        layer_cls: type,
        num_layers: int,
        d_model: int,
        num_heads: int,
        dff: int,
        vocab_size: int | None,
        max_seq_len: int,
        dropout_rate: float,
        *,
        pad_id: int | None = 0,
        sinusoid_layout: str = "interleaved",
        embedding_cls: Any = PositionalEmbedding,
        embedding: PositionalEmbedding | Config | None = None,
        **kwargs: Any,
    ) -> None:
        options = take_options(kwargs, LAYER_OPTIONS)
        super().__init__(**{"autocast": False, **kwargs})  # ids may arrive as floats
        policy = self.dtype_policy
        self.layer_cls = layer_cls
        if embedding is None:
            embedding = resolve_class("embedding_cls", embedding_cls, PositionalEmbedding)(
                vocab_size,
                d_model,
                max_seq_len,
                pad_id=pad_id,
                sinusoid_layout=sinusoid_layout,
                dtype=policy,
                name="embedding",
            )
        elif isinstance(embedding, dict):
            embedding = keras.saving.deserialize_keras_object(embedding)
        self.embedding: Any = embedding
        self.dropout = Dropout(dropout_rate, dtype=policy, name="dropout")
        self.layers = [
            layer_cls(
                d_model,
                num_heads,
                dff,
                dropout_rate=dropout_rate,
                **options,
                dtype=policy,
                name=f"layer_{index}",
            )
            for index in range(positive_int("num_layers", num_layers))
        ]
        # With the norm first, nothing has normalised the last layer's sum.
        first = self.layers[0]
        self.final_norm = (
            first.norm_cls(epsilon=first.norm_epsilon, dtype=policy, name="final_norm")
            if first.norm_first
            else None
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
