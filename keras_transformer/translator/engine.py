"""What a `Translator` needs of the thing that runs its model: sentences of ids in, ids out."""

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.runtime import LEAST_BATCH_TOKENS

Found = list[tuple[list[int], float]]  # the ids and the score of each hypothesis, best first


class TeacherForced(NamedTuple):
    """For each pair: the target's log-probability, its top-ranked tokens, and all its tokens.

    `correct` is NaN from CTranslate2, which does not rank the tokens that it scores.
    """

    log_probabilities: np.ndarray
    correct: np.ndarray
    lengths: np.ndarray


class Engine(abc.ABC):
    """Runs a model. All that concerns text is the `Translator`'s, and so is the same for each.

    Attributes:
        name: "keras" or "ctranslate2".
        max_seq_len: The most tokens on either side.
    """

    name: str
    max_seq_len: int

    @abc.abstractmethod
    def search(
        self,
        sequences: dict[str, Sequences],
        rows: Sequence[int],
        options: DecodingOptions,
        with_scores: bool,
        alone: bool = False,
    ) -> list[Found]:
        """The hypotheses of each sentence. One with nothing but its end token gets no ids.

        Args:
            sequences: "source" and, if wanted, "prefix".
            rows: Each sentence's place in the caller's input, on which its samples depend.
            options: How to search.
            with_scores: Whether anyone reads the scores.
            alone: Whether the caller waits for a single text, so that latency counts.
        """

    @abc.abstractmethod
    def teacher_forced(self, sources: Sequences, targets: Sequences) -> TeacherForced:
        """How well the model predicts each target when it is fed the true previous tokens."""


def by_length(
    lengths: np.ndarray, rows: np.ndarray, budget: int, threads: int = 1
) -> Iterator[np.ndarray]:
    """Cut `rows`, longest first, into batches of at most `budget` tokens with padding.

    No batch takes more than one thread's share of what is left, so the threads end together.
    """
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    left = int(lengths[rows].sum())
    while len(rows):
        share = budget if threads == 1 else max(LEAST_BATCH_TOKENS, left // threads)
        size = max(1, min(budget, share) // lengths[rows[0]])
        left -= lengths[rows[:size]].sum()
        yield rows[:size]
        rows = rows[size:]
