"""One layer of the encoder (the left half of the paper's figure 1)."""

import keras

from keras_transformer.layers.base import Shape, Tensor, placeholder, serializable
from keras_transformer.layers.masks import combine_masks, get_keras_mask
from keras_transformer.layers.residual import ResidualLayer


@serializable
class EncoderLayer(ResidualLayer):
    """Self-attention, then a feed-forward network.

    `EncoderLayer(d_model, num_heads, dff, dropout_rate=0.1)`; `ResidualLayer` lists the options.

    Call arguments:
        x: `[batch, length, d_model]`.
        mask: Float (1 hides) or bool (True keeps). It is joined with the Keras mask of `x`.

    Example:
        >>> tuple(EncoderLayer(16, num_heads=4, dff=64)(keras.random.normal((2, 5, 16))).shape)
        (2, 5, 16)
    """

    def build(self, input_shape: Shape) -> None:
        self._build_common_sublayers(placeholder(self, input_shape))

    def call(self, x: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        mask = combine_masks(x.shape[1], x.shape[1], mask, get_keras_mask(x))
        x = self.self_attention_sublayer(x, mask)
        return self.feed_forward_sublayer(x)

    def self_attention_sublayer(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Each position reads every position that `mask` leaves visible."""
        y = self.sublayer_input(x, self.self_attention_norm)
        output, _ = self.self_attention(y, y, y, mask=mask)
        return self.add_and_norm(x, output, self.self_attention_norm)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return output_mask(get_keras_mask(inputs), previous_mask)


def output_mask(keep: Tensor | None, mask: Tensor | None) -> Tensor | None:
    """The Keras mask to pass on: `keep`, narrowed by `mask` if that is bool `[batch, length]`."""
    if mask is None or len(mask.shape) != 2:
        return keep
    if keras.backend.standardize_dtype(mask.dtype) != "bool":
        return keep
    return mask if keep is None or keep is mask else keras.ops.logical_and(keep, mask)
