"""A decoder-only Transformer."""

from typing import Any

from keras import ops

from keras_transformer.fitting import SequenceModel
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder import Decoder, DecoderLayer
from keras_transformer.layers.embedding import PositionalEmbedding
from keras_transformer.layers.output_projection import OutputProjection
from keras_transformer.layers.recording import skip_attention_weights
from keras_transformer.layers.residual import LAYER_OPTIONS, ResidualLayer
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.arguments import positive_int, take_options
from keras_transformer.serialization.class_names import serializable


@serializable
class LanguageModel(SequenceModel):
    """Decoder layers with no encoder: each position predicts the next token.

    Fit it on `(ids[:, :-1], ids[:, 1:])`; `generate` continues a prompt. The arguments are those of
    `Transformer`, with one `vocab_size`, and `tie_embeddings` either "target" or "none".

    Example:
        >>> import numpy as np
        >>> tuple(LanguageModel(2, 16, 4, 64, vocab_size=100)(np.array([[2, 5, 9]])).shape)
        (1, 3, 100)
    """

    hands_options_to = ResidualLayer

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        num_heads: int,
        dff: int,
        vocab_size: int,
        max_seq_len: int = 1024,
        dropout_rate: float = 0.1,
        *,
        tie_embeddings: str = "target",
        output_bias: bool = False,
        pad_id: int | None = 0,
        sinusoid_layout: str = "interleaved",
        embedding_cls: Any = PositionalEmbedding,
        decoder_layer_cls: Any = DecoderLayer,
        **kwargs: Any,
    ) -> None:
        options = take_options(kwargs, LAYER_OPTIONS)
        super().__init__(**kwargs)
        if tie_embeddings not in ("none", "target"):
            raise ValueError(
                f"`tie_embeddings` is 'none' or 'target'. Received: {tie_embeddings!r}"
            )
        vocab_size = positive_int("vocab_size", vocab_size)
        sizes = num_layers, d_model, num_heads, dff, vocab_size, max_seq_len
        self.decoder = Decoder(
            *sizes,
            dropout_rate,
            pad_id=pad_id,
            sinusoid_layout=sinusoid_layout,
            embedding_cls=embedding_cls,
            decoder_layer_cls=decoder_layer_cls,
            **options,
            dtype=self.dtype_policy,
            name="decoder",
        )
        self.output_projection = OutputProjection(
            vocab_size,
            tied=tie_embeddings == "target",
            use_bias=output_bias,
            dtype=self.dtype_policy,
            name="output_projection",
        )

    def build(self, input_shape: Shape = (None, None)) -> None:
        if not self.decoder.built:
            self.decoder.build(input_shape)
        if not self.output_projection.built:
            self.output_projection.build((None, None, self.decoder.embedding.d_model))

    def call(
        self, ids: Tensor, cache: KeyValueCache | None = None, training: bool | None = None
    ) -> Tensor:
        if cache is None:  # an override of `decoder_output` need not know of caches
            return self.project(self.decoder_output(ids, training=training))
        return self.project(self.decoder_output(ids, training=training, cache=cache))

    def decoder_output(
        self, inputs: Tensor, training: bool | None = None, cache: KeyValueCache | None = None
    ) -> Tensor:
        """`[batch, T, d_model]`: the whole model but for the projection to the vocabulary.

        An override must take `cache` and pass it on, or decoding does without the cache.
        """
        with skip_attention_weights():  # so a long sequence needs no [T, T] matrix
            return self.decoder(inputs, cache=cache, training=training)[0]

    def project(self, x: Tensor) -> Tensor:
        """The paper's last Linear: float32 logits `x Wᵀ`, whose softmax is taken in the loss."""
        if self.output_projection.tied:  # W is the target's embedding matrix (section 3.4)
            return self.output_projection(
                x, ops.convert_to_tensor(self.decoder.embedding.embeddings)
            )
        return self.output_projection(x)

    def compute_mask(self, inputs: Tensor, previous_mask: Any) -> Tensor:
        return self.decoder.compute_mask(inputs, None)[0]
