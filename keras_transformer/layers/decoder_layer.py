"""One layer of the decoder (the right half of the paper's figure 1)."""

from typing import Any

from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.layers.base import build_sublayer
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.masks import hide_padding
from keras_transformer.layers.residual import ResidualLayer
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class DecoderLayer(ResidualLayer):
    """Causal self-attention, attention to the encoder's output, then a feed-forward network.

    `DecoderLayer(d_model, num_heads, dff, dropout_rate=0.1)`. Its base, `ResidualLayer`, makes the
    first and the last sublayer, has "Add & Norm" and lists the options. T is the length of the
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
        self.cross_attention = self._make_attention("cross_attention", causal=False)
        self.cross_attention.is_cross_attention = True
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
        self_mask, cross_mask = add_padding(x, encoder_output, look_ahead_mask, padding_mask, cache)
        x, self_weights = self.self_attention_sublayer(x, self_mask, cache)  # [batch, T, d_model]
        if encoder_output is None:  # a language model: cross-attention has no keys to weigh
            return self.feed_forward_sublayer(x), self_weights, self_weights[..., :0]  # S is 0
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


def add_padding(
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
