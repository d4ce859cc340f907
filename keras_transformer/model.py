"""The Transformer: an encoder, a decoder and the projection to the vocabulary."""

from typing import Any

from keras import ops

from keras_transformer.fitting import SequenceModel
from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.layers.any_encoder import HasEncoder
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder import Decoder, DecoderLayer
from keras_transformer.layers.embedding import PositionalEmbedding
from keras_transformer.layers.encoder import Encoder, EncoderLayer
from keras_transformer.layers.output_projection import OutputProjection
from keras_transformer.layers.recording import skip_attention_weights
from keras_transformer.layers.residual import LAYER_OPTIONS, ResidualLayer
from keras_transformer.layers.types import Config, Shape, Tensor
from keras_transformer.serialization.arguments import positive_int, take_options
from keras_transformer.serialization.class_names import serializable

TIE_EMBEDDINGS = ("none", "target", "inputs", "all")


@serializable
class Transformer(HasEncoder, SequenceModel):
    """The model of "Attention Is All You Need".

    Call it on `(source_ids, target_in_ids)` for float32 logits `[batch, T, target_vocab_size]`, and
    fit it on `((source_ids, target_in_ids), labels)`. Padding counts in no loss and no metric.

    Args:
        num_layers: Number of encoder layers, and of decoder layers by default.
        d_model: Width of the model.
        num_heads: Number of attention heads.
        dff: Width of the feed-forward networks.
        input_vocab_size: Number of source ids, or None for vectors or for your own `encoder`.
        target_vocab_size: Number of target ids.
        max_seq_len: The longest source or target.
        dropout_rate: Dropout on the embeddings and on each sublayer's output.
        num_decoder_layers: A separate depth for the decoder.
        tie_embeddings: "target" uses the target embedding as the output projection; "all", as in
            the paper, also uses it for the source, which needs one vocabulary; "inputs" shares one
            embedding between source and target, and leaves the output its own; or "none".
        output_bias: Add a bias to the logits.
        pad_id: The id of padding, on both sides. With None, no id is padding.
        sinusoid_layout: The `layout` of `positional_encoding`.
        trailing_zeros: For a source of vectors, as in `PositionalEmbedding`.
        embedding_cls: A subclass of `PositionalEmbedding` to use in its place.
        encoder: Any Keras layer that turns a source into `[batch, S, width]`, in place of
            `Encoder`. The source may then be a tuple or a dict of tensors. The output's Keras
            mask, if it has one, marks the padding.
        encoder_layer_cls: A subclass of `EncoderLayer` to use in its place.
        decoder_layer_cls: A subclass of `DecoderLayer` to use in its place.
        **kwargs: The options of `ResidualLayer`, such as `norm_first` and `attention_cls`.

    Example:
        >>> import numpy as np
        >>> model = Transformer(2, 16, 4, 64, input_vocab_size=100, target_vocab_size=80)
        >>> tuple(model((np.array([[5, 9, 3]]), np.array([[2, 7]]))).shape)
        (1, 2, 80)
    """

    hands_options_to = ResidualLayer

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        num_heads: int,
        dff: int,
        input_vocab_size: int | None = None,
        target_vocab_size: int | None = None,
        max_seq_len: int = 1024,
        dropout_rate: float = 0.1,
        *,
        num_decoder_layers: int | None = None,
        tie_embeddings: str = "target",
        output_bias: bool = False,
        pad_id: int | None = 0,
        sinusoid_layout: str = "interleaved",
        trailing_zeros: str | None = None,
        embedding_cls: Any = PositionalEmbedding,
        encoder: Any = None,
        encoder_layer_cls: Any = EncoderLayer,
        decoder_layer_cls: Any = DecoderLayer,
        **kwargs: Any,
    ) -> None:
        options = take_options(kwargs, LAYER_OPTIONS)
        super().__init__(**kwargs)
        if tie_embeddings not in TIE_EMBEDDINGS:
            raise ValueError(
                f"`tie_embeddings` is one of {TIE_EMBEDDINGS}. Received: {tie_embeddings!r}"
            )
        target_vocab_size = positive_int("target_vocab_size", target_vocab_size)
        one_embedding = tie_embeddings in ("inputs", "all")
        if one_embedding and (input_vocab_size != target_vocab_size or encoder is not None):
            raise ValueError(
                f"`tie_embeddings={tie_embeddings!r}` needs one vocabulary for both sides, and no "
                f"`encoder`. Received: input_vocab_size={input_vocab_size}, "
                f"target_vocab_size={target_vocab_size}"
            )
        self.tie_embeddings = tie_embeddings
        options |= {
            "d_model": d_model,
            "num_heads": num_heads,
            "dff": dff,
            "max_seq_len": max_seq_len,
            "dropout_rate": dropout_rate,
            "pad_id": pad_id,
            "sinusoid_layout": sinusoid_layout,
            "embedding_cls": embedding_cls,
            "dtype": self.dtype_policy,
        }
        if encoder is None:
            encoder = Encoder(
                num_layers,
                input_vocab_size=input_vocab_size,
                trailing_zeros=trailing_zeros,
                encoder_layer_cls=encoder_layer_cls,
                name="encoder",
                **options,
            )
        self.encoder = encoder
        self.decoder = Decoder(
            num_layers if num_decoder_layers is None else num_decoder_layers,
            target_vocab_size=target_vocab_size,
            decoder_layer_cls=decoder_layer_cls,
            embedding=self.encoder.embedding if one_embedding else None,
            name="decoder",
            **options,
        )
        self.output_projection = OutputProjection(
            target_vocab_size,
            tied=tie_embeddings in ("target", "all"),
            use_bias=output_bias,
            dtype=self.dtype_policy,
            name="output_projection",
        )

    def call(self, inputs: tuple[Tensor, Tensor], training: bool | None = None) -> Tensor:
        x = self.decoder_output(inputs, training=training)  # [batch, T, d_model]
        return self.project(x)  # [batch, T, vocabulary]

    def decoder_output(self, inputs: tuple[Tensor, Tensor], training: bool | None = None) -> Tensor:
        """`[batch, T, d_model]`: the whole model but for the projection to the vocabulary."""
        source, target = inputs
        encoder_output = self.encoder(source, training=training)  # [batch, S, d_model]
        # Keras attaches a mask to a tensor: bool [batch, S], False at the source's padding.
        keep = get_keras_mask(encoder_output)
        with skip_attention_weights():  # so a long sequence needs no [T, T] matrix
            x, _ = self.decoder(target, encoder_output, padding_mask=keep, training=training)
        return x

    def project(self, x: Tensor) -> Tensor:
        """The paper's last Linear: float32 logits `x Wᵀ`, whose softmax is taken in the loss."""
        if self.output_projection.tied:  # W is the target's embedding matrix (section 3.4)
            return self.output_projection(
                x, ops.convert_to_tensor(self.decoder.embedding.embeddings)
            )
        return self.output_projection(x)

    def decode(
        self,
        target: Tensor,
        encoder_output: Tensor,
        padding_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """Logits for `target`, given what `self.encoder` made of the source.

        An override of this holds in decoding alone; one of `decoder_output` holds everywhere.
        """
        with skip_attention_weights():
            x, _ = self.decoder(target, encoder_output, padding_mask=padding_mask, cache=cache)
        return self.project(x)

    def build(self, input_shape: tuple[Shape, Shape] = ((None, None), (None, None))) -> None:
        """Create the weights. The shapes matter only if the source is not ids."""
        source_shape, target_shape = input_shape
        width = (None, None, self.decoder.embedding.d_model)
        source_width = self._build_encoder(source_shape)
        if not self.decoder.built:
            self.decoder.build(target_shape, (None, None, source_width))
        if not self.output_projection.built:
            self.output_projection.build(width)

    def compute_mask(self, inputs: tuple[Tensor, Tensor], previous_mask: Any) -> Tensor:
        return self.decoder.compute_mask(inputs[1], None)[0]

    def get_config(self) -> Config:
        config = super().get_config()  # the constructor's arguments
        if config.get("num_decoder_layers", 0) is None:
            config["num_decoder_layers"] = len(self.decoder.layers)
        return config
