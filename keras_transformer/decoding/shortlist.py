"""Searching among some of the vocabulary's tokens, which saves computing the others' logits."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.lexicon import Lexicon
from keras_transformer.decoding.problem import State, Step
from keras_transformer.decoding.selection import BLOCK
from keras_transformer.errors import InputError

_UNALIGNED = 0.1  # the share of target tokens that are taken to come from no source token


class Shortlist:
    """The tokens that may be produced. A search works on their places in `tokens`, not their ids.

    Args:
        ids: The tokens that the user allows. The end token always is.
        vocab_size: Of the model.
        bos_id: The start token.
        eos_id: The end token, or -1.
        pad_id: The padding.
        more: Further tokens, which the graph chooses for each batch: some whole blocks of them.
        with_scores: Whether the search normalises the logits, so that those of `spare` must be
            -inf. If it only suppresses them, the product is a tenth faster for having no bias.

    Attributes:
        spare: The places that are never chosen: the start, padding, and the last block's rest.
    """

    def __init__(
        self,
        ids: Collection[int],
        vocab_size: int,
        bos_id: int,
        eos_id: int,
        pad_id: int,
        more: tf.Tensor | None = None,
        with_scores: bool = True,
    ) -> None:
        if ids and not 0 <= min(ids) <= max(ids) < vocab_size:
            raise InputError(
                f"A shortlist holds token ids from 0 to {vocab_size - 1}. "
                f"Received: ids from {min(ids)} to {max(ids)}"
            )
        allowed = sorted({*ids, eos_id} - {-1})
        spare = [bos_id] + [pad_id] * (1 + -(len(allowed) + 2) % BLOCK)
        self.tokens = np.array(allowed + spare, "int32")
        self._ids = tf.concat([self.tokens, *([] if more is None else [more])], 0)
        self._rows = tf.maximum(self._ids, 0)  # padding may be -1
        self.spare, self._with_scores = range(len(allowed), len(self.tokens)), with_scores
        self._bias = np.zeros(self._ids.shape, "float32")
        self._bias[self.spare] = -math.inf

    def place(self, token: int) -> int:
        """Where `token` stands in the list, or -1."""
        return int(np.argmax(self.tokens == token)) if token in self.tokens else -1

    def ids_at(self, places: tf.Tensor) -> tf.Tensor:
        """The ids of the tokens at `places`."""
        return tf.gather(self._ids, places)

    def narrow(self, matrix: tf.Tensor, bias: tf.Tensor | None) -> tuple[tf.Tensor, Any]:
        """The part of an output projection that gives the list's logits."""
        if bias is None and not self._with_scores:
            return tf.gather(matrix, self._rows), None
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


def likeliest_tokens(lexicon: Lexicon, source: tf.Tensor, but: Collection[int]) -> tf.Tensor | None:
    """The half of `lexicon` that is expected most often in the translations of `source`.

    None if there are too few tokens for that to pay.
    """
    others = np.zeros(len(lexicon.shares), bool)
    others[list(lexicon.difference(but))] = True
    if not (count := int(others.sum()) // 2 // BLOCK * BLOCK):
        return None
    ids = tf.maximum(tf.reshape(source, [-1]), 0)
    rows = tf.gather(lexicon.chances, ids), tf.gather(lexicon.translations, ids)
    expected = tf.math.unsorted_segment_sum(*rows, len(others))
    expected += _UNALIGNED * tf.cast(tf.size(ids), tf.float32) * lexicon.shares
    return tf.math.top_k(tf.where(others, expected, -1.0), count).indices
