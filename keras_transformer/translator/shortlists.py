"""Making a shortlist from sentences, or for a new model."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from keras_transformer.text.cleaning import clean
from keras_transformer.text.tokenizers.tokenizer import Tokenizer, require_list
from keras_transformer.translator.texts import check_texts

_LONGEST_SYLLABLE = 3  # characters, with the mark of a space
_WORTH_LEAVING_OUT = 2000  # pieces


class Shortlist:
    """Tokens that suit a model only until it is trained further, perhaps to write others."""

    def __init__(self, tokens: frozenset[int], model: Any) -> None:
        self._tokens, self._model = tokens, model
        # To read every weight would take longer than to translate a sentence.
        self._watched = [weight for weight in model.decoder.weights if len(weight.shape) == 1][-1:]
        self._sample, self._steps = self._read()

    def tokens_for(self, model: Any) -> frozenset[int] | None:
        """The tokens, if `model` is the one that they were made for, and has not changed."""
        if model is not self._model:
            return None
        sample, steps = self._read()
        return self._tokens if sample == self._sample and steps in (0, self._steps) else None

    def _read(self) -> tuple[list[bytes], int]:
        """One vector of weights, and the optimiser's steps, which count if that is frozen."""
        optimizer = getattr(self._model, "optimizer", None)
        steps = int(optimizer.iterations.numpy()) if optimizer else 0
        return [weight.numpy().tobytes() for weight in self._watched], steps


def without_source_words(tokenizer: Tokenizer, in_targets: np.ndarray) -> frozenset[int] | None:
    """The shortlist of a model whose targets had these pieces, if it would save much time.

    Short pieces, bytes and numbers stay, whichever language has them, so that names can be copied.
    """
    kept = frozenset(
        token
        for token, piece in enumerate(tokenizer.vocabulary)
        if in_targets[token] or len(piece) <= _LONGEST_SYLLABLE or not piece.lstrip("▁").isalpha()
    )
    return kept if tokenizer.vocab_size - len(kept) >= _WORTH_LEAVING_OUT else None


def make_shortlist(tokenizer: Tokenizer, targets: Iterable[str]) -> frozenset[int]:
    """The tokens of `targets`."""
    require_list(targets)
    stream, done = iter(targets), 0
    tokens: set[int] = set()
    while chunk := list(islice(stream, 4096)):
        check_texts(chunk, first_number=done + 1)
        done += len(chunk)
        tokens.update(*tokenizer.encode(list(map(clean, chunk)), target=True))
    return frozenset(tokens - {tokenizer.unk_id, tokenizer.eos_id})
