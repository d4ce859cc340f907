"""Searching among some of the vocabulary's tokens, which saves computing the others' logits."""

import math
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.problem import State, Step
from keras_transformer.decoding.selection import BLOCK
from keras_transformer.errors import InputError


class Shortlist:
    """The tokens that may be produced. A search works on their places in `tokens`, not their ids.

    Args:
        ids: The tokens that the user allows. The end token always is.
        vocab_size: Of the model.
        bos_id: The start token.
        eos_id: The end token, or -1.
        pad_id: The padding.
    """

    def __init__(
        self, ids: Collection[int], vocab_size: int, bos_id: int, eos_id: int, pad_id: int
    ) -> None:
        if not 0 <= min(ids) <= max(ids) < vocab_size:
            raise InputError(
                f"A shortlist holds token ids from 0 to {vocab_size - 1}. "
                f"Received: ids from {min(ids)} to {max(ids)}"
            )
        allowed = sorted({*ids, eos_id} - {-1})
        # Then places that are never chosen: for the start, for padding, and to fill the last block.
        spare = [bos_id] + [pad_id] * (1 + -(len(allowed) + 2) % BLOCK)
        self.tokens = np.array(allowed + spare, "int32")
        self._rows = np.maximum(self.tokens, 0)  # padding may be -1
        self._bias = np.array([0] * len(allowed) + [-math.inf] * len(spare), "float32")

    def place(self, token: int) -> int:
        """Where `token` stands in the list, or -1."""
        return int(np.argmax(self.tokens == token)) if token in self.tokens else -1

    def ids_at(self, places: tf.Tensor) -> tf.Tensor:
        """The ids of the tokens at `places`."""
        return tf.gather(self.tokens, places)

    def narrow(self, matrix: tf.Tensor, bias: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The part of an output projection that gives the list's logits."""
        own = 0.0 if bias is None else tf.gather(bias, self._rows)
        return tf.gather(matrix, self._rows), tf.constant(self._bias) + own

    def on_places(self, step: Step, narrowed: bool) -> Step:
        """`step`, reading and scoring places. Unless `narrowed`, it computes every logit."""

        def short_step(places: tf.Tensor, t: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            logits, state = step(self.ids_at(places), t, state)
            if not narrowed:
                logits = tf.gather(logits, self._rows, axis=1) + self._bias
            return logits, state

        return short_step
