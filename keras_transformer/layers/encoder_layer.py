"""One layer of the encoder (the left half of the paper's figure 1)."""

from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.layers.masks import hide_padding, narrowed
from keras_transformer.layers.residual import ResidualLayer
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class EncoderLayer(ResidualLayer):
    """Self-attention, then a feed-forward network.

    `EncoderLayer(d_model, num_heads, dff, dropout_rate=0.1)`. Its base, `ResidualLayer`, makes
    those two sublayers, has "Add & Norm" and lists the options.

    Call arguments:
        x: `[batch, length, d_model]`.
        mask: Float (1 hides) or bool (True keeps). It is joined with the Keras mask of `x`.
        training: Turns dropout on. Keras hands it to the sublayers by itself.

    Example:
        >>> import keras
        >>> tuple(EncoderLayer(16, num_heads=4, dff=64)(keras.random.normal((2, 5, 16))).shape)
        (2, 5, 16)
    """

    def call(self, x: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        # Keras attaches to `x` which positions are real. In a stack, `mask` holds that already.
        mask = hide_padding(mask, get_keras_mask(x), num_queries=x.shape[1], num_keys=x.shape[1])
        x = self.self_attention_sublayer(x, mask)  # [batch, length, d_model]
        return self.feed_forward_sublayer(x)  # [batch, length, d_model]

    def self_attention_sublayer(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Each position reads every position that `mask` leaves visible."""
        y = self.sublayer_input(x, self.self_attention_norm)  # just `x`, unless `norm_first`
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
