"""The decoder (the right half of the paper's figure 1): one layer, then the stack of them."""

from typing import Any

from keras import ops

from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.masks import hide_padding
from keras_transformer.layers.residual import ResidualLayer
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import resolve_class, serializable
from keras_transformer.serialization.overrides import build_sublayer


@serializable
class DecoderLayer(ResidualLayer):
    """Causal self-attention, attention to the encoder's output, then a feed-forward network.

    Its base, `ResidualLayer`, has "Add & Norm" and lists the options. T is the length of the
    target, and S that of the source.

    Call arguments:
        x: `[batch, T, d_model]`.
        encoder_output: `[batch, S, width]`. A layer that is first called without one has no
            cross-attention, as in a language model.
        look_ahead_mask: The mask of self-attention, which hides the future even without one.
        padding_mask: The mask of cross-attention. Either is float (1 hides) or bool (True keeps).
        cache: In decoding, a `KeyValueCache` of the earlier tokens. `x` then holds only new ones.
        training: Turns dropout on. Keras hands it to the sublayers by itself.

    Returns:
        The output, the self-attention weights `[batch, heads, T, T]`, and the cross-attention
        weights `[batch, heads, T, S]` (S is 0 without an encoder output).

    Example:
        >>> import keras
        >>> x, source = keras.random.normal((2, 3, 16)), keras.random.normal((2, 7, 16))
        >>> x, self_weights, cross_weights = DecoderLayer(16, num_heads=4, dff=64)(x, source)
        >>> tuple(cross_weights.shape)
        (2, 4, 3, 7)
    """

    causal = True  # the paper's "masked" attention: `self_attention` hides the future itself

    def __init__(
        self, d_model: int, num_heads: int, dff: int, dropout_rate: float = 0.1, **options: Any
    ) -> None:
        super().__init__(d_model, num_heads, dff, dropout_rate, **options)
        self.self_attention = self._make_attention("self_attention", causal=self.causal)
        self.self_attention_norm = self._make_norm("self_attention_norm")
        self.feed_forward = self._make_feed_forward("feed_forward")
        self.feed_forward_norm = self._make_norm("feed_forward_norm")
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")
        # It runs second but is made last: stored optimiser states list the weights in this order.
        self.cross_attention = self._make_attention("cross_attention", causal=False, cross=True)
        self.cross_attention_norm = self._make_norm("cross_attention_norm")

    def call(
        self,
        x: Tensor,
        encoder_output: Tensor | None = None,
        look_ahead_mask: Tensor | None = None,
        padding_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        self_mask, cross_mask = _add_padding(
            x, encoder_output, look_ahead_mask, padding_mask, cache
        )
        x, self_weights = self.self_attention_sublayer(x, self_mask, cache)  # [batch, T, d_model]
        if encoder_output is None:  # a language model: cross-attention has no keys to weigh
            cross_weights = None if self_weights is None else self_weights[..., :0]  # S is 0
        else:
            x, cross_weights = self.cross_attention_sublayer(x, encoder_output, cross_mask, cache)
        return self.feed_forward_sublayer(x), self_weights, cross_weights

    def self_attention_sublayer(
        self, x: Tensor, mask: Tensor | None, cache: KeyValueCache | None
    ) -> tuple[Tensor, Tensor]:
        """Each position reads itself and those before it. Returns the new `x` and the weights."""
        y = self.sublayer_input(x, self.self_attention_norm)  # just `x`, unless `norm_first`
        past_cache = None if cache is None else cache.self_attention
        output, weights = self.self_attention(y, y, y, mask=mask, cache=past_cache)
        return self.add_and_norm(x, output, self.self_attention_norm), weights

    def cross_attention_sublayer(
        self, x: Tensor, encoder_output: Tensor, mask: Tensor | None, cache: KeyValueCache | None
    ) -> tuple[Tensor, Tensor]:
        """The result of self-attention queries the source. Returns the new `x` and the weights."""
        y = self.sublayer_input(x, self.cross_attention_norm)
        source_cache = None if cache is None else cache.cross_attention
        output, weights = self.cross_attention(
            y, encoder_output, encoder_output, mask=mask, cache=source_cache
        )
        return self.add_and_norm(x, output, self.cross_attention_norm), weights

    def build(self, x_shape: Shape, encoder_output_shape: Shape | None = None) -> None:
        """Create the weights of each sublayer."""
        x = self._placeholder(x_shape)
        self._build_common_sublayers(x)
        if encoder_output_shape is not None:
            source = self._placeholder(encoder_output_shape)
            build_sublayer(self.cross_attention, x, source, source)
            build_sublayer(self.cross_attention_norm, x)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> list[Tensor | None]:
        """Tell Keras that the output is padded where `x` is. The weights get no mask."""
        return [get_keras_mask(inputs), None, None]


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
        super().__init__(**options)
        self.embedding = self._make_embedding(target_vocab_size, d_model, max_seq_len)
        self.dropout = Dropout(dropout_rate, dtype=self.dtype_policy, name="dropout")
        self.layers = self._make_layers(
            num_layers, layer_cls, d_model, num_heads, dff, dropout_rate
        )
        self.final_norm = self._make_final_norm()  # None, as in the paper, unless `norm_first`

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
        self_mask, cross_mask = _add_padding(
            x, encoder_output, look_ahead_mask, padding_mask, cache
        )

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


def _add_padding(
    x: Tensor,
    encoder_output: Tensor | None,
    look_ahead_mask: Tensor | None,
    padding_mask: Tensor | None,
    cache: KeyValueCache | None,
) -> tuple[Tensor | None, Tensor | None]:
    """The caller's two masks, with the target's padding in one and the source's in the other.

    The future is hidden later, in `MultiHeadAttention`. In a stack, the padding is there already.
    """
    length = x.shape[1]
    if cache is None:
        self_mask = hide_padding(look_ahead_mask, get_keras_mask(x), length, length)
    else:  # the keys include earlier tokens, whose number and padding only the cache knows
        self_mask = hide_padding(look_ahead_mask, cache.visible, num_queries=None, num_keys=None)
    if encoder_output is None:
        return self_mask, None
    source_keep, source_length = get_keras_mask(encoder_output), encoder_output.shape[1]
    return self_mask, hide_padding(padding_mask, source_keep, length, source_length)
