"""The encoder stack."""

from typing import Any

from keras_transformer.keras_internals import with_keras_mask
from keras_transformer.layers.base import build_sublayer
from keras_transformer.layers.encoder_layer import EncoderLayer
from keras_transformer.layers.masks import hide_padding, narrowed
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import resolve_class, serializable


@serializable
class Encoder(Stack):
    """Embed a sequence and pass it through `num_layers` encoder layers.

    Args:
        num_layers: Number of layers.
        d_model: Width of the model.
        num_heads: Number of attention heads.
        dff: Width of the feed-forward networks.
        input_vocab_size: Number of ids, or None if the inputs are vectors.
        max_seq_len: The longest sequence.
        dropout_rate: Dropout on the embeddings and on each sublayer's output.
        encoder_layer_cls: A subclass of `EncoderLayer` to use in its place.
        **options: Those of `Stack` and `ResidualLayer`.

    Call arguments:
        ids: `[batch, length]`, or vectors `[batch, length, features]`.
        mask: What to hide beside padding: float (1 hides) or bool (True keeps).
        training: Turns dropout on. Keras hands it to the sublayers by itself.

    Example:
        >>> import numpy as np
        >>> encoder = Encoder(2, 16, num_heads=4, dff=64, input_vocab_size=100)
        >>> tuple(encoder(np.array([[5, 9, 0]])).shape)
        (1, 3, 16)
    """

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        num_heads: int,
        dff: int,
        input_vocab_size: int | None,
        max_seq_len: int = 1024,
        dropout_rate: float = 0.1,
        *,
        encoder_layer_cls: Any = EncoderLayer,
        **options: Any,
    ) -> None:
        layer_cls = resolve_class("encoder_layer_cls", encoder_layer_cls, EncoderLayer)
        sizes = num_layers, d_model, num_heads, dff, input_vocab_size, max_seq_len
        super().__init__(layer_cls, *sizes, dropout_rate, **options)

    def call(self, ids: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        length, keep = ids.shape[1], self.compute_mask(ids, mask)  # False at padding
        x = self.dropout(self.embedding(ids))  # tokens plus positions: [batch, length, d_model]
        x = with_keras_mask(x, keep)
        mask = hide_padding(mask, keep, length, length)  # once, for all layers
        for layer in self.layers:
            x = layer(x, mask=mask)
        return self._norm_if_norm_first(x)

    def build(self, input_shape: Shape) -> None:
        x = self._build_ends(input_shape)
        for layer in self.layers:
            build_sublayer(layer, x)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return narrowed(self.embedding.compute_mask(inputs), previous_mask)
