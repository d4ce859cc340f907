"""From a caller's texts to the sentences that are searched, and back."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_transformer.errors import InputError, TooLongError, name_lines
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS
from keras_transformer.text.preparation.pieces import Pieces, cut
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.preparation.sentences import split_sentences
from keras_transformer.text.tokenizers.tokenizer import require_list

TOO_LONG = ("stop", "split", "copy")
_PIECE_TOKENS = 64  # of a text that had to be cut. Few models learn much from longer sentences
_ROWS_BETWEEN_PIECES = 1_000_003  # so that a piece's samples are not those of the next text


class Hypothesis(NamedTuple):
    """A translation and its score: its log-probability, with the length penalty."""

    text: str
    score: float


class Rated(NamedTuple):
    """A translation, and the model's confidence in it from 0 to 1."""

    text: str
    confidence: float


# From sentences, their rows and their prefixes to the hypotheses of each.
Search = Callable[[list[str], list[int], list[str] | None], list[list[Hypothesis]]]


@dataclasses.dataclass(frozen=True)
class TextHandling:
    """How texts are cut up and prepared. `Translator.translate` describes the options.

    Attributes:
        count_tokens: Gives the length of a prepared sentence.
        limit: The greatest such length.
        merge: Gives a text's score from those of its pieces. One that is copied has none.
    """

    preparation: Preparation
    count_tokens: Callable[[str], int]
    limit: int
    split_sentences: bool = False
    language: str = "en"
    too_long: str = "stop"
    merge: Callable[[list[float]], float] = lambda scores: sum(scores) / max(len(scores), 1)

    def translate(
        self, texts: Sequence[str], prefixes: Sequence[str] | None, first_row: int, search: Search
    ) -> list[list[Hypothesis]]:
        """The hypotheses of each text. One that was cut into pieces has a single one."""
        check_texts(texts)
        if self.too_long not in TOO_LONG:
            raise InputError(f"too_long is one of {', '.join(TOO_LONG)}, not {self.too_long}.")
        if prefixes is not None:
            require_list(prefixes)
            if self.split_sentences:
                raise InputError("A prefix cannot be combined with sentence splitting.")
            if len(prefixes) != len(texts):
                raise InputError(f"There are {len(texts)} texts but {len(prefixes)} prefixes.")
        pieces = {}
        if self.split_sentences:
            pieces = {i: cut(text, self.preparation, self.language) for i, text in enumerate(texts)}
        try:
            return self._translate(texts, pieces, prefixes, first_row, search)
        except TooLongError as error:
            if self.too_long == "stop":
                raise
            long = [error.index, *error.others]
        warnings.warn(
            f"Over the model's limit of {self.limit} tokens, and so "
            f"{'copied' if self.too_long == 'copy' else 'translated in pieces'}: "
            f"{name_lines([first_row + index for index in long])}.",
            stacklevel=4,
        )
        for index in long:
            pieces[index] = self._shortened(texts[index])
        return self._translate(texts, pieces, prefixes, first_row, search)

    def _shortened(self, text: str) -> Pieces:
        def fits(piece: str) -> bool:
            most = min(self.limit, _PIECE_TOKENS)
            if len(piece) > 100 * most:  # too many characters to be worth counting
                return False
            return self.count_tokens(self.preparation.prepare_all([piece])[0][0]) <= most

        if self.too_long == "copy":
            return Pieces(text, [], "")
        return cut(text, self.preparation, self.language, fits)

    def _translate(
        self,
        texts: Sequence[str],
        pieces: dict[int, Pieces],
        prefixes: Sequence[str] | None,
        first_row: int,
        search: Search,
    ) -> list[list[Hypothesis]]:
        parts = [pieces[i].texts if i in pieces else [text] for i, text in enumerate(texts)]
        places = [(i, j) for i, some in enumerate(parts) for j in range(len(some))]
        sources, records = self.preparation.prepare_all([parts[i][j] for i, j in places])
        starts = None if prefixes is None else ["" if j else prefixes[i] for i, j in places]
        if starts and self.preparation.names:  # a prefix may have spelled a name out already
            rules = self.preparation.without_names()
            for k in (k for k, start in enumerate(starts) if start):
                [sources[k]], [records[k]] = rules.prepare_all(parts[places[k][0]][:1])
        rows = [first_row + i + j * _ROWS_BETWEEN_PIECES for i, j in places]
        try:
            found = search(sources, rows, starts)
        except TooLongError as error:
            first, *others = sorted({places[k][0] for k in (error.index, *error.others)})
            raise TooLongError(first, error.length, error.limit, others=others) from None

        results: list[list[Hypothesis]] = [[] for _ in texts]
        for k, ((i, _), hypotheses, record) in enumerate(zip(places, found, records, strict=True)):
            if record and starts and starts[k]:
                record = record._replace(capitals=False)  # the prefix stays as it was given
            for text, score in hypotheses[:1] if i in pieces else hypotheses:
                results[i].append(Hypothesis(self.preparation.finish(text, record), score))
        for i, whole in pieces.items():
            score = self.merge([x.score for x in results[i]])
            results[i] = [Hypothesis(whole.join([x.text for x in results[i]]), score)]
        return results


def loses_sentences(text: str, translation: str, language: str) -> bool:
    """Whether `text` has more sentences than a model of single ones can be trusted with."""
    if not re.search(r"[.!?।؟]\W*\s\W*\w|[。！？]\w", text):  # far quicker than the splitter
        return False
    count, found = (len(split_sentences(x, language)) for x in (text, translation))
    return count > 2 or count > found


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
