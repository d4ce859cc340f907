"""From a caller's texts to the sentences that are searched, and back."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.errors import FailedCheckWarning, InputError, TooLongError, name_lines
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS
from keras_transformer.text.preparation import pieces, pipeline, sentences
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.strings import PYTHON, Array
from keras_transformer.text.tokenizers.tokenizer import require_list

TOO_LONG = ("stop", "split", "copy")
_PIECE_TOKENS = 64  # of a text that had to be cut. Few models learn much from longer sentences


class Hypothesis(NamedTuple):
    """A translation and its score: its log-probability, with the length penalty."""

    text: str
    score: float


class Rated(NamedTuple):
    """A translation, and the model's confidence in it from 0 to 1."""

    text: str
    confidence: float


class Result(NamedTuple):
    """All that is known of one translation."""

    text: str
    score: float
    confidence: float


# From sentences, their rows and their prefixes to the results of each, the best first.
Search = Callable[[list[str], list[int], list[str] | None], list[list[Result]]]


@dataclasses.dataclass(frozen=True)
class TextHandling:
    """How texts are cut up, prepared and checked. `Translator.translate` describes the options.

    Attributes:
        count_tokens: Gives the length of a prepared sentence.
        limit: The greatest such length.
    """

    preparation: Preparation
    count_tokens: Callable[[str], int]
    limit: int
    prefixes: Sequence[str] | None = None
    split_sentences: bool | None = None
    language: str | None = None
    first_row: int = 0
    too_long: str = "stop"
    on_failure: Callable[[list[int]], object] | None = None

    def translate(self, texts: Sequence[str], search: Search, n_best: int) -> list[list[Result]]:
        """Up to `n_best` results of each text. That of rank k has each sentence's of that rank."""
        check_texts(texts)
        if self.too_long not in TOO_LONG:
            raise InputError(f"too_long is one of {', '.join(TOO_LONG)}, not {self.too_long}.")
        if self.prefixes is not None:
            check_texts(self.prefixes)
            if len(self.prefixes) != len(texts):
                raise InputError(f"There are {len(texts)} texts but {len(self.prefixes)} prefixes.")
        rules, split = self.preparation, self.split_sentences
        split = rules.enabled and rules.split_sentences if split is None else split
        parts, rows = PYTHON.array(list(texts)), np.arange(len(texts))
        parts, rows = self._sentences(parts) if split else (parts, rows)
        long: list[int] = []
        try:
            found, failed = self._translate(parts, rows, search, n_best)
        except TooLongError as error:
            places = [error.index, *error.others]
            long = sorted(set(rows[places].tolist()))
            if self.too_long == "stop":
                raise TooLongError(long[0], error.length, error.limit, others=long[1:]) from None
            warnings.warn(
                f"Over the model's limit of {self.limit} tokens, and so "
                f"{'copied' if self.too_long == 'copy' else 'translated in pieces'}: "
                f"{name_lines([self.first_row + index for index in long])}.",
                stacklevel=4,
            )
            found, failed = self._translate(*self._shortened(parts, rows, places), search, n_best)
        for index in long if self.too_long == "copy" else ():
            found[index] = [Result(texts[index], 0.0, 0.0)]
        if failed := [self.first_row + index for index in failed]:
            if self.on_failure is None:
                warnings.warn(FailedCheckWarning(failed), stacklevel=4)
            else:
                self.on_failure(failed)
        return found

    def _sentences(self, texts: Array) -> tuple[Array, Array]:
        rules = self.preparation
        if self.language is None:
            return sentences.split(PYTHON, rules, texts)
        lists = [pieces.by_language(text, rules, self.language) for text in texts]
        return _flat(lists, np.arange(len(texts)))

    def _shortened(self, parts: Array, rows: Array, long: list[int]) -> tuple[Array, Array]:
        """The sentences, with those at the places `long` in pieces, or else their texts blank."""
        if self.too_long == "copy":
            return np.where(np.isin(rows, rows[long]), "", parts), rows

        def fits(piece: str) -> bool:
            most = min(self.limit, _PIECE_TOKENS)
            if len(piece) > 100 * most:  # too many characters to be worth counting
                return False
            return self.count_tokens(self.preparation.source_of(piece)) <= most

        lists = [[part] for part in parts]
        for place in long:
            some, _ = self._sentences(parts[place : place + 1])
            lists[place] = [y for x in some for y in pieces.halved(x, self.preparation, fits)]
        return _flat(lists, rows)

    def _translate(
        self, parts: Array, rows: Array, search: Search, n_best: int
    ) -> tuple[list[list[Result]], list[int]]:
        """The results of each text, and those that failed. An error names places in `parts`."""
        rules, numbers = self.preparation, pipeline.numbered(PYTHON, rows)
        counts = np.ones(rows.max(initial=-1) + 1, int)  # of each text's results
        starts = written = None
        if self.prefixes is not None:
            starts = np.where(numbers == 0, PYTHON.array(list(self.prefixes))[rows], "")
            pattern = rules.tokens.any_pattern
            written = [
                {x: x for x in PYTHON.split(s, pattern)[1::2]} if s else None for s in starts
            ]

        def search_table(sources: Array, places: Array, clauses: Array) -> tuple[Array, ...]:
            seeds = pipeline.sample_rows(self.first_row + rows[places], numbers[places], clauses)
            first = None if starts is None else np.where(clauses == 0, starts[places], "").tolist()
            try:
                found = search(sources.tolist(), seeds.tolist(), first)
            except TooLongError as error:
                long = places[[error.index, *error.others]].tolist()
                raise TooLongError(long[0], error.length, error.limit, others=long[1:]) from None
            np.maximum.at(counts, rows[places], [len(results) for results in found])
            table = [x for some in found for x in some + some[:1] * (n_best - len(some))]
            texts, *figures = zip(*table, strict=True)
            columns = PYTHON.array(list(texts)), *map(np.array, figures)
            return tuple(column.reshape(-1, n_best) for column in columns)

        if not len(parts):
            return [], []
        results = pipeline.translate(PYTHON, rules, parts, search_table, n_best, written)
        *columns, faults = pipeline.joined(PYTHON, results, rows, len(counts))
        table = list(map(Result, *(column.ravel().tolist() for column in columns)))
        found = [table[i * n_best : i * n_best + n] for i, n in enumerate(counts.tolist())]
        return found, np.flatnonzero(faults).tolist()


def _flat(lists: list[list[str]], rows: Array) -> tuple[Array, Array]:
    parts = PYTHON.array([part for some in lists for part in some])
    return parts, np.repeat(rows, [len(some) for some in lists])


def check_texts(texts: Sequence[str], first_number: int = 1) -> None:
    """Refuse what is no list of strings, and a text that it would take long even to measure."""
    require_list(texts)
    for number, text in enumerate(texts, start=first_number):
        if not isinstance(text, str):
            raise TypeError(f"Text {number} is not a string but {type(text).__name__}.")
        if len(text) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"Line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise InputError(f"Line {number} is not Unicode text: it has a lone surrogate.")
