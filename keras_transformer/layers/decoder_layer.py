"""One layer of the decoder (the right half of the paper's figure 1)."""

from typing import Any

from keras_transformer.layers.base import Shape, Tensor, placeholder, serializable
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.masks import combine_masks, get_keras_mask
from keras_transformer.layers.residual import ResidualLayer


@serializable
class DecoderLayer(ResidualLayer):
    """Causal self-attention, attention to the encoder's output, then a feed-forward network.

    `DecoderLayer(d_model, num_heads, dff, dropout_rate=0.1)`; `ResidualLayer` lists the options.

    Call arguments:
        x: `[batch, T, d_model]`.
        encoder_output: `[batch, S, width]`. A layer that is first called without one has no
            cross-attention, as in a language model.
        look_ahead_mask: What else to hide in self-attention. The future is always hidden.
        padding_mask: What to hide in cross-attention.
        cache: A `KeyValueCache`. `x` then holds only the new tokens, none of them padding.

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

    causal = True

    def __init__(
        self, d_model: int, num_heads: int, dff: int, dropout_rate: float = 0.1, **options: Any
    ) -> None:
        super().__init__(d_model, num_heads, dff, dropout_rate, **options)
        self.cross_attention = self._make_attention("cross_attention", causal=False)
        self.cross_attention_norm = self._make_norm("cross_attention_norm")

    def build(self, x_shape: Shape, encoder_output_shape: Shape | None = None) -> None:
        x = placeholder(self, x_shape)
        self._build_common_sublayers(x)
        if encoder_output_shape is not None:
            source = placeholder(self, encoder_output_shape)
            self.cross_attention(x, source, source)
            self.cross_attention_norm(x)

    def call(
        self,
        x: Tensor,
        encoder_output: Tensor | None = None,
        look_ahead_mask: Tensor | None = None,
        padding_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        length = x.shape[1]
        if cache is None:
            look_ahead_mask = combine_masks(length, length, look_ahead_mask, get_keras_mask(x))
        x, self_weights = self.self_attention_sublayer(x, look_ahead_mask, cache)
        cross_weights = self_weights[..., :0]  # no source, no keys
        if encoder_output is not None:
            padding_mask = combine_masks(
                length, encoder_output.shape[1], padding_mask, get_keras_mask(encoder_output)
            )
            x, cross_weights = self.cross_attention_sublayer(x, encoder_output, padding_mask, cache)
        return self.feed_forward_sublayer(x), self_weights, cross_weights

    def self_attention_sublayer(
        self, x: Tensor, mask: Tensor | None, cache: KeyValueCache | None
    ) -> tuple[Tensor, Tensor]:
        """Each position reads itself and those before it. Returns the new `x` and the weights."""
        y = self.sublayer_input(x, self.self_attention_norm)
        cached = {} if cache is None else {"cache": cache.self_attention}
        output, weights = self.self_attention(y, y, y, mask=mask, **cached)
        return self.add_and_norm(x, output, self.self_attention_norm), weights

    def cross_attention_sublayer(
        self, x: Tensor, encoder_output: Tensor, mask: Tensor | None, cache: KeyValueCache | None
    ) -> tuple[Tensor, Tensor]:
        """The result of self-attention queries the source. Returns the new `x` and the weights."""
        y = self.sublayer_input(x, self.cross_attention_norm)
        cached = {} if cache is None else {"cache": cache.cross_attention}
        output, weights = self.cross_attention(
            y, encoder_output, encoder_output, mask=mask, **cached
        )
        return self.add_and_norm(x, output, self.cross_attention_norm), weights

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> list[Tensor | None]:
        return [get_keras_mask(inputs), None, None]
