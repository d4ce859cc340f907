"""The encoder (the left half of the paper's figure 1): one layer, then the stack of them."""

from typing import Any

from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.masks import hide_padding, narrowed
from keras_transformer.layers.recording import skip_attention_weights
from keras_transformer.layers.residual import ResidualLayer
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import resolve_class, serializable
from keras_transformer.serialization.overrides import build_sublayer


@serializable
class EncoderLayer(ResidualLayer):
    """Self-attention, then a feed-forward network.

    Its base, `ResidualLayer`, has "Add & Norm" and lists the options.

    Call arguments:
        x: `[batch, length, d_model]`.
        mask: Float (1 hides) or bool (True keeps). It is joined with the Keras mask of `x`.
        training: Turns dropout on. Keras hands it to the sublayers by itself.

    Example:
        >>> import keras
        >>> tuple(EncoderLayer(16, num_heads=4, dff=64)(keras.random.normal((2, 5, 16))).shape)
        (2, 5, 16)
    """

    def __init__(
        self, d_model: int, num_heads: int, dff: int, dropout_rate: float = 0.1, **options: Any
    ) -> None:
        super().__init__(d_model, num_heads, dff, dropout_rate, **options)
        self.self_attention = self._make_attention("self_attention", causal=self.causal)
        self.self_attention_norm = self._make_norm("self_attention_norm")
        self.feed_forward = self._make_feed_forward("feed_forward")
        self.feed_forward_norm = self._make_norm("feed_forward_norm")
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")

    def call(self, x: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        # Keras attaches to `x` which positions are real. In a stack, `mask` holds that already.
        mask = hide_padding(mask, get_keras_mask(x), num_queries=x.shape[1], num_keys=x.shape[1])
        x = self.self_attention_sublayer(x, mask)  # [batch, length, d_model]
        return self.feed_forward_sublayer(x)  # [batch, length, d_model]

    def self_attention_sublayer(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Each position reads every position that `mask` leaves visible."""
        y = self.sublayer_input(x, self.self_attention_norm)  # just `x`, unless `norm_first`
        with skip_attention_weights():  # so a long sequence needs no [length, length] matrix
            output, _ = self.self_attention(y, y, y, mask=mask)
        return self.add_and_norm(x, output, self.self_attention_norm)

    def build(self, input_shape: Shape) -> None:
        """Create the weights of each sublayer."""
        self._build_common_sublayers(self._placeholder(input_shape))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        """Tell Keras that the output is padded where `x` is, or where a bool `mask` says.

        Keras passes `call`'s `mask` as `previous_mask`.
        """
        return narrowed(get_keras_mask(inputs), previous_mask)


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
        super().__init__(**options)
        self.embedding = self._make_embedding(input_vocab_size, d_model, max_seq_len)
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")
        self.layers = self._make_layers(
            num_layers, layer_cls, d_model, num_heads, dff, dropout_rate
        )
        self.final_norm = self._make_final_norm()  # None, as in the paper, unless `norm_first`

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
