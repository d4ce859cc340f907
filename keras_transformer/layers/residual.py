"""The residual connection, dropout and normalisation around each sublayer (section 3.1)."""

import functools
from typing import Any

import keras

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.normalization import LayerNorm
from keras_transformer.layers.types import Config, Shape, Tensor
from keras_transformer.serialization.arguments import options_of, positive_int
from keras_transformer.serialization.class_names import resolve_class
from keras_transformer.serialization.overrides import build_sublayer


class ResidualLayer(BaseLayer):
    """The base of `EncoderLayer` and `DecoderLayer`: "Add & Norm", and the options of both.

    Args:
        d_model: Width of the input and the output.
        num_heads: Number of attention heads.
        dff: Width of the feed-forward network's hidden layer.
        dropout_rate: Dropout on the output of each sublayer.
        norm_first: Compute `x + sublayer(norm(x))` instead of the paper's `norm(x + sublayer(x))`.
        norm_epsilon: Added to the variance in layer normalisation.
        activation: Of the feed-forward network.
        attention_dropout_rate: Dropout on the attention weights.
        rotary: Rotary positions in self-attention, with `rotary_base` as in `MultiHeadAttention`.
        num_kv_heads: As in `MultiHeadAttention`, and so is `head_dim`.
        use_bias: Give the projections of attention and of the feed-forward network a bias.
        attention_cls: A subclass of `MultiHeadAttention` to use in its place.
        attention_options: A dict of further arguments for that class.
        feed_forward_cls: A subclass of `FeedForward` to use in its place.
        norm_cls: Any layer that takes `epsilon`, such as `RMSNorm`, in place of `LayerNorm`.
    """

    causal = False  # whether self-attention hides the future
    # The sublayers that both kinds of layer make.
    self_attention: MultiHeadAttention
    self_attention_norm: keras.layers.Layer
    feed_forward: FeedForward
    feed_forward_norm: keras.layers.Layer
    dropout: Dropout

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        dff: int,
        dropout_rate: float = 0.1,
        *,
        norm_first: bool = False,
        norm_epsilon: float = 1e-6,
        activation: Any = "relu",
        attention_dropout_rate: float = 0.0,
        rotary: bool = False,
        rotary_base: float = 10_000.0,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        use_bias: bool = True,
        attention_cls: Any = MultiHeadAttention,
        attention_options: Config | None = None,
        feed_forward_cls: Any = FeedForward,
        norm_cls: Any = LayerNorm,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.d_model = positive_int("d_model", d_model)
        self.num_heads = positive_int("num_heads", num_heads)
        self.dff = positive_int("dff", dff)
        self.dropout_rate = float(dropout_rate)
        self.norm_first = norm_first
        self.norm_epsilon = float(norm_epsilon)
        self.activation = keras.activations.get(activation)
        self.attention_dropout_rate = float(attention_dropout_rate)
        self.attention_cls = resolve_class("attention_cls", attention_cls, MultiHeadAttention)
        self.feed_forward_cls = resolve_class("feed_forward_cls", feed_forward_cls, FeedForward)
        self.norm_cls = resolve_class("norm_cls", norm_cls, keras.layers.Layer)

        # Only what departs from the paper is handed down, so a subclass need not know the rest.
        bias = {} if use_bias else {"use_bias": False}
        heads: Config = {"num_kv_heads": num_kv_heads, "head_dim": head_dim}
        heads = {name: size for name, size in heads.items() if size is not None}
        positions = {"rotary": True, "rotary_base": rotary_base} if rotary else {}
        self._attention: Any = functools.partial(
            self.attention_cls, **bias, **heads, **(attention_options or {})
        )
        self._self_attention: Any = functools.partial(self._attention, **positions)
        self._feed_forward: Any = functools.partial(self.feed_forward_cls, **bias)

    def sublayer_input(self, x: Tensor, norm: keras.layers.Layer) -> Tensor:
        """What a sublayer reads: `x`, normalised if the norm comes first."""
        return norm(x) if self.norm_first else x

    def add_and_norm(self, x: Tensor, output: Tensor, norm: keras.layers.Layer) -> Tensor:
        """The paper's "Add & Norm": add a sublayer's `output` to its input `x`."""
        x = x + self.dropout(output)
        return x if self.norm_first else norm(x)

    def feed_forward_sublayer(self, x: Tensor) -> Tensor:
        """The last sublayer, with its residual connection."""
        output = self.feed_forward(self.sublayer_input(x, self.feed_forward_norm))
        return self.add_and_norm(x, output, self.feed_forward_norm)

    @functools.cached_property
    def output_shape(self) -> Shape:
        """What a model's `summary` shows."""
        return None, None, self.d_model

    def _build_common_sublayers(self, x: keras.KerasTensor) -> None:
        if x.shape[-1] != self.d_model:
            raise ValueError(
                f"The input's width must be d_model={self.d_model}, to be added to the sublayers' "
                f"outputs. Received: {x.shape[-1]}"
            )
        build_sublayer(self.self_attention, x, x, x)
        build_sublayer(self.self_attention_norm, x)
        build_sublayer(self.feed_forward, x)
        build_sublayer(self.feed_forward_norm, x)

    def _make_attention(self, name: str, causal: bool, cross: bool = False) -> MultiHeadAttention:
        attention = (self._attention if cross else self._self_attention)(
            self.d_model,
            self.num_heads,
            dropout_rate=self.attention_dropout_rate,
            causal=causal,
            dtype=self.dtype_policy,
            name=name,
        )
        if cross:
            attention.is_cross_attention = True
        return attention

    def _make_feed_forward(self, name: str) -> FeedForward:
        return self._feed_forward(
            self.d_model, self.dff, activation=self.activation, dtype=self.dtype_policy, name=name
        )

    def _make_norm(self, name: str) -> keras.layers.Layer:
        return self.norm_cls(epsilon=self.norm_epsilon, dtype=self.dtype_policy, name=name)


# The keyword options that stacks and models hand down to each of their layers.
LAYER_OPTIONS = tuple(options_of(ResidualLayer))
