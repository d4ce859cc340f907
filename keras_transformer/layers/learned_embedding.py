"""Learned positions (section 3.5 of the paper tries them), as in GPT-2 and BERT."""

import keras
from keras import ops

from keras_transformer.layers.embedding import PositionalEmbedding
from keras_transformer.layers.types import Shape, Tensor
from keras_transformer.serialization.class_names import serializable


@serializable
class LearnedEmbedding(PositionalEmbedding):
    """`embedding(ids) + positions[0, 1, …]`, where each position has a trained vector.

    It takes the arguments of `PositionalEmbedding`. Give it to a stack or a model as
    `embedding_cls`. With no sinusoids to keep up with, the tokens are not scaled by √d_model.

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
