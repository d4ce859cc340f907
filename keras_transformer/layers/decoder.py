"""The decoder stack."""

from typing import Any

from keras import ops

from keras_transformer.keras_internals import with_keras_mask
from keras_transformer.layers.base import build_sublayer
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder_layer import DecoderLayer, add_padding
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import resolve_class, serializable


@serializable
class Decoder(Stack):
    """Embed the target so far and pass it through `num_layers` decoder layers.

    Args:
        num_layers: Number of layers.
        d_model: Width of the model.
        num_heads: Number of attention heads.
        dff: Width of the feed-forward networks.
        target_vocab_size: Number of ids, or None if the inputs are vectors.
        max_seq_len: The longest sequence.
        dropout_rate: Dropout on the embeddings and on each sublayer's output.
        decoder_layer_cls: A subclass of `DecoderLayer` to use in its place.
        **options: Those of `Stack` and `ResidualLayer`.

    Call arguments:
        ids: `[batch, T]`. The first is the start token, and is visible even if it is `pad_id`.
        encoder_output, look_ahead_mask, padding_mask, cache: As for `DecoderLayer`.

    Returns:
        The output `[batch, T, d_model]`, and a dict of attention weights: `decoder_layer1_block1`
        is the first layer's self-attention, `decoder_layer1_block2` its cross-attention.

    Example:
        >>> import numpy as np
        >>> decoder = Decoder(1, 16, num_heads=4, dff=64, target_vocab_size=100)
        >>> x, weights = decoder(np.array([[2, 5, 9]]), np.ones((1, 7, 16), "float32"))
        >>> tuple(weights["decoder_layer1_block2"].shape)
        (1, 4, 3, 7)
    """

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        num_heads: int,
        dff: int,
        target_vocab_size: int | None,
        max_seq_len: int = 1024,
        dropout_rate: float = 0.1,
        *,
        decoder_layer_cls: Any = DecoderLayer,
        **options: Any,
    ) -> None:
        layer_cls = resolve_class("decoder_layer_cls", decoder_layer_cls, DecoderLayer)
        sizes = num_layers, d_model, num_heads, dff, target_vocab_size, max_seq_len
        super().__init__(layer_cls, *sizes, dropout_rate, **options)

    def call(
        self,
        ids: Tensor,
        encoder_output: Tensor | None = None,
        look_ahead_mask: Tensor | None = None,
        padding_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        start, keep = (0, self._real_positions(ids)) if cache is None else (cache.start, None)
        x = self.dropout(self.embedding(ids, start=start))  # tokens plus positions
        x = with_keras_mask(x, keep)
        self_mask, cross_mask = add_padding(x, encoder_output, look_ahead_mask, padding_mask, cache)

        weights = {}
        for number, layer in enumerate(self.layers, start=1):
            x, self_weights, cross_weights = layer(
                x, encoder_output, look_ahead_mask=self_mask, padding_mask=cross_mask, cache=cache
            )
            weights[f"decoder_layer{number}_block1"] = self_weights
            if encoder_output is not None:
                weights[f"decoder_layer{number}_block2"] = cross_weights
        if cache is not None:
            cache.advance(ops.shape(ids)[1])
        return self._norm_if_norm_first(x), weights

    def _real_positions(self, ids: Tensor) -> Tensor:
        """False at padding. The first token is real even so: Marian starts with its padding id."""
        keep = self.embedding.compute_mask(ids)
        return ops.concatenate([ops.ones_like(keep[:, :1]), keep[:, 1:]], axis=1)

    def build(self, ids_shape: Shape, encoder_output_shape: Shape | None = None) -> None:
        x = self._build_ends(ids_shape)
        source = None if encoder_output_shape is None else self._placeholder(encoder_output_shape)
        for layer in self.layers:
            build_sublayer(layer, x, source)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> list[Tensor | None]:
        return [self._real_positions(inputs)]
