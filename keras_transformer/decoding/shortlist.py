"""Searching among some of the vocabulary's tokens, which saves computing the others' logits."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.options import LogitsProcessor
from keras_transformer.decoding.problem import SpecialTokens, State, Step
from keras_transformer.decoding.selection import BLOCK
from keras_transformer.errors import InputError


class Shortlist:
    """The tokens that may be produced. A search works on their places in the list, not their ids.

    Args:
        ids: The tokens that the user allows. The end tokens and the reserved ones always are.
        vocab_size: Of the model.
        special: The ids of the special tokens.
        with_scores: Whether the search normalises the logits, so that those of the places that are
            never chosen must be -inf. If not, the product is a tenth faster for having no bias.

    Attributes:
        special: The places of the special tokens.
    """

    def __init__(
        self, ids: Collection[int], vocab_size: int, special: SpecialTokens, with_scores: bool
    ) -> None:
        if not 0 <= min(ids) <= max(ids) < vocab_size:
            raise InputError(
                f"A shortlist holds token ids from 0 to {vocab_size - 1}. "
                f"Received: ids from {min(ids)} to {max(ids)}"
            )
        allowed = sorted({*ids, *special.ends, *special.reserved})
        # Never chosen: the start token, and padding up to a whole block.
        rest = [special.start] + [special.pad] * (1 + -(len(allowed) + 2) % BLOCK)
        self._ids = np.array(allowed + rest, "int32")
        self._rows = np.maximum(self._ids, 0)  # padding may be -1
        self._bias = np.array([0] * len(allowed) + [-math.inf] * len(rest), "float32")
        self._vocab_size, self._num_allowed, self._with_scores = (
            vocab_size,
            len(allowed),
            with_scores,
        )

        places = {token: place for place, token in reversed(list(enumerate(allowed + rest)))}
        suppressed = {places[token] for token in special.suppressed if token in places}
        self.special = special._replace(
            start=places[special.start],
            ends=tuple(places[token] for token in special.ends),
            pad=places[special.pad],
            suppressed=tuple(sorted({*suppressed, *range(len(allowed), len(self._ids))})),
            reserved=tuple(places[token] for token in special.reserved),
        )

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

    def processor_on_places(self, processor: LogitsProcessor) -> LogitsProcessor:
        """`processor` still gets ids and the whole vocabulary, with -inf for what is not listed."""
        place_of = np.full(
            self._vocab_size, len(self._ids) - 1, "int32"
        )  # that one is never chosen
        place_of[self._ids[: self._num_allowed]] = np.arange(self._num_allowed)

        def short_processor(places: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            whole = tf.gather(logits + self._bias, place_of, axis=1)
            processed = processor(tf.gather(self._rows, places), whole)
            return tf.gather(processed, self._rows, axis=1) + self._bias

        return short_processor
