"""The Transformer's layers, written in `keras.ops`.

Beside the paper, read encoder.py and decoder.py (figure 1), residual.py (3.1), attention.py and
masks.py (3.2), feed_forward.py (3.3) and embedding.py (3.4, 3.5). The rest adds variants, the
decoding cache and long sequences.
"""

from keras_transformer.layers.attention import (
    MultiHeadAttention,
    scaled_dot_product_attention,
)
from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder import Decoder, DecoderLayer
from keras_transformer.layers.embedding import (
    LearnedEmbedding,
    PositionalEmbedding,
    positional_encoding,
)
from keras_transformer.layers.encoder import Encoder, EncoderLayer
from keras_transformer.layers.feed_forward import FeedForward, GatedFeedForward, gelu_tanh
from keras_transformer.layers.masks import (
    create_look_ahead_mask,
    create_masks,
    create_padding_mask,
    masked_softmax,
)
from keras_transformer.layers.normalization import RMSNorm
from keras_transformer.layers.recording import record_attention, skip_attention_weights
from keras_transformer.layers.relative_attention import RelativeAttention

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
    "skip_attention_weights",
]
