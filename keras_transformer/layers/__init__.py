"""The Transformer's layers, written in `keras.ops`."""

from keras_transformer.layers.activations import gelu_tanh
from keras_transformer.layers.attention import (
    MultiHeadAttention,
    scaled_dot_product_attention,
)
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder import Decoder
from keras_transformer.layers.decoder_layer import DecoderLayer
from keras_transformer.layers.embedding import PositionalEmbedding, positional_encoding
from keras_transformer.layers.encoder import Encoder
from keras_transformer.layers.encoder_layer import EncoderLayer
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.gated_feed_forward import GatedFeedForward
from keras_transformer.layers.learned_embedding import LearnedEmbedding
from keras_transformer.layers.masks import (
    create_look_ahead_mask,
    create_masks,
    create_padding_mask,
    masked_softmax,
)
from keras_transformer.layers.recording import record_attention
from keras_transformer.layers.relative_attention import RelativeAttention
from keras_transformer.layers.rms_norm import RMSNorm

__all__ = [
    "Decoder",
    "DecoderLayer",
    "Encoder",
    "EncoderLayer",
    "FeedForward",
    "GatedFeedForward",
    "KeyValueCache",
    "LearnedEmbedding",
    "MultiHeadAttention",
    "PositionalEmbedding",
    "RMSNorm",
    "RelativeAttention",
    "create_look_ahead_mask",
    "create_masks",
    "create_padding_mask",
    "gelu_tanh",
    "masked_softmax",
    "positional_encoding",
    "record_attention",
    "scaled_dot_product_attention",
]
