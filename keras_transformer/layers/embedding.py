"""Token embeddings and the positional encoding (sections 3.4 and 3.5 of the paper)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.keras_internals import get_keras_mask
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.linear import Linear
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.runtime import require_all
from keras_transformer.serialization.arguments import positive_int
from keras_transformer.serialization.class_names import serializable

SINUSOID_LAYOUTS = ("interleaved", "concatenated", "none")
TRAILING_ZEROS = (None, "padding", "data")


def positional_encoding(length: int, d_model: int, *, layout: str = "interleaved") -> Tensor:
    """Sinusoids of `position / 10000^(2i / d_model)`, as float32 `[1, length, d_model]`.

    Args:
        length: Number of positions.
        d_model: Width of the encoding.
        layout: "interleaved" puts the sine at 2i and the cosine at 2i + 1, as the paper does;
            "concatenated" puts all sines before all cosines, as Marian does; "none" gives zeros.
    """
    return ops.convert_to_tensor(sinusoid_table(length, d_model, layout)[None])


def sinusoid_table(length: int, d_model: int, layout: str) -> np.ndarray:
    """The encoding as a NumPy array `[length, d_model]`.

    It is computed in float64 whatever the policy: bfloat16 cannot tell position 256 from 257.
    """
    if layout not in SINUSOID_LAYOUTS:
        raise ValueError(f"The sinusoid layout is one of {SINUSOID_LAYOUTS}. Received: {layout!r}")
    columns = np.arange(d_model)
    angles = np.arange(length)[:, None] / 10000 ** (2 * (columns // 2) / d_model)
    table = np.where(columns % 2 == 0, np.sin(angles), np.cos(angles))
    if layout == "concatenated":
        table = np.concatenate([table[:, 0::2], table[:, 1::2]], axis=1)
    return (np.zeros_like(table) if layout == "none" else table).astype("float32")


@serializable
class PositionalEmbedding(BaseLayer):
    """`embedding(ids) * √d_model + positional encoding`.

    Args:
        vocab_size: Number of token ids. With None the inputs are vectors
            `[batch, length, features]`, and a dense projection takes the place of the embedding.
            Their Keras mask marks padding.
        d_model: Width of the output.
        max_seq_len: The longest sequence. A longer one is refused.
        pad_id: The id that the output's Keras mask marks as padding. With None, no id is.
        sinusoid_layout: The `layout` of `positional_encoding`.
        trailing_zeros: What vectors of zeros are at the end of a sequence that has no Keras mask:
            "padding" or "data". Unless you say, they are refused, or with `pad_id=None` are data.
            TensorFlow's XLA cannot refuse them, and hides them.

    Call arguments:
        ids: Integer `[batch, length]`.
        start: The position of the first id: one number, or one for each row.

    Example:
        >>> tuple(PositionalEmbedding(100, 16)(np.array([[5, 9, 0]])).shape)
        (1, 3, 16)
    """

    def __init__(
        self,
        vocab_size: int | None,
        d_model: int,
        max_seq_len: int = 1024,
        *,
        pad_id: int | None = 0,
        sinusoid_layout: str = "interleaved",
        trailing_zeros: str | None = None,
        **kwargs: Any,
    ) -> None:
        # Ids may arrive as floats, which half precision would round.
        super().__init__(**{"autocast": False, **kwargs})
        self.vocab_size = None if vocab_size is None else positive_int("vocab_size", vocab_size)
        self.d_model = positive_int("d_model", d_model)
        self.max_seq_len = positive_int("max_seq_len", max_seq_len)
        self.pad_id = None if pad_id is None else int(pad_id)
        if trailing_zeros not in TRAILING_ZEROS:
            raise ValueError(
                f"`trailing_zeros` is 'padding' or 'data'. Received: {trailing_zeros!r}"
            )
        self.trailing_zeros = trailing_zeros or ("data" if pad_id is None else None)
        self.sinusoid_layout = sinusoid_layout
        self.sinusoids = sinusoid_table(self.max_seq_len, self.d_model, sinusoid_layout)
        if vocab_size is None:
            self.projection = Linear(self.d_model, dtype=self.dtype_policy, name="projection")

    def build(self, input_shape: Shape) -> None:
        if self.vocab_size is None:
            self.projection.build(input_shape)
        else:
            self.embeddings = self.add_weight(
                shape=(self.vocab_size, self.d_model),
                # Scaled by √d_model, the rows start at the size of the sinusoids.
                initializer=keras.initializers.RandomNormal(stddev=self.d_model**-0.5),
                name="embeddings",
            )

    def call(self, ids: Tensor, start: Tensor = 0) -> Tensor:
        if isinstance(start, int) and start + (ids.shape[1] or 0) > self.max_seq_len:
            raise ValueError(
                f"A sequence can have at most max_seq_len={self.max_seq_len} positions. "
                f"Received: {start + ids.shape[1]}"
            )
        is_vectors = self.vocab_size is None
        x = self.projection(ids) if is_vectors else self.embed_tokens(ops.cast(ids, "int32"))
        positions = _rows_from(self.position_table(), start, ops.shape(ids)[1])
        return ops.cast(x, self.compute_dtype) + ops.cast(positions, self.compute_dtype)

    def embed_tokens(self, ids: Tensor) -> Tensor:
        """`[batch, length]` -> `[batch, length, d_model]`."""
        return ops.take(self.embeddings, ids, axis=0) * self.d_model**0.5

    def position_table(self) -> Tensor:
        """`[max_seq_len, d_model]`: what is added at each position."""
        return self.sinusoids

    @property
    def filler_id(self) -> int:
        """What fills up a short row of ids: `pad_id`, or without one -1, which no token has."""
        return -1 if self.pad_id is None else self.pad_id

    def input_signature(self) -> keras.InputSpec:
        """What the built layer takes, for any batch size and length."""
        if self.vocab_size is None:
            return keras.InputSpec("float32", (None, None, self.projection.kernel.shape[0]))
        return keras.InputSpec("int32", (None, None))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        keep = get_keras_mask(inputs)
        if self.vocab_size is None:
            return self._real_vectors(inputs) if keep is None else keep
        real = ops.not_equal(inputs, self.filler_id)
        return real if keep is None else ops.logical_and(keep, real)

    def _real_vectors(self, vectors: Tensor) -> Tensor:
        """`fit` and `tf.data` drop a tensor's mask, but not the zeros that `Masking` leaves."""
        filled = ops.cast(ops.any(ops.not_equal(vectors, 0), axis=-1), "int32")  # [batch, length]
        if self.trailing_zeros == "data":
            return ops.ones_like(filled, "bool")
        real = ops.cumsum(filled, axis=1) - filled < ops.sum(filled, axis=1, keepdims=True)
        if self.trailing_zeros is None:
            require_all(
                real[:, -1:],
                lambda is_real: is_real,
                "A sequence ends in vectors of zeros, and has no Keras mask to say what they are. "
                "Give the model or layer trailing_zeros='padding' to hide them, or "
                "trailing_zeros='data' (or pad_id=None) to read them.",
            )
        return real


@serializable
class LearnedEmbedding(PositionalEmbedding):
    """`embedding(ids) + positions[0, 1, …]`, where each position has a trained vector.

    The paper tries this, and GPT-2 and BERT use it. It takes the arguments of its base. Give it to
    a stack or a model as `embedding_cls`. With no sinusoids to keep up with, the tokens are not
    scaled by √d_model.

    Example:
        >>> tuple(LearnedEmbedding(100, 16, max_seq_len=8)(ops.array([[5, 9, 0]])).shape)
        (1, 3, 16)
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.positions = self.add_weight(
            shape=(self.max_seq_len, self.d_model),
            initializer=keras.initializers.RandomNormal(stddev=self.d_model**-0.5),
            name="positions",
        )

    def embed_tokens(self, ids: Tensor) -> Tensor:
        return ops.take(self.embeddings, ids, axis=0)

    def position_table(self) -> Tensor:
        return ops.convert_to_tensor(self.positions)


def _rows_from(table: Tensor, start: Tensor, length: Tensor) -> Tensor:
    if len(getattr(start, "shape", ())) == 0:
        return ops.slice(table, (start, 0), (length, table.shape[1]))
    rows = start[:, None] + ops.arange(length, dtype="int32")  # padding lies outside the table
    return ops.take(table, ops.clip(rows, 0, table.shape[0] - 1), axis=0)
