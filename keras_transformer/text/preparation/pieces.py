"""Cutting a text into pieces that a model can translate, but never inside a span or a term."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.preparation.glossary import units_of
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.preparation.sentences import join_sentences, split_sentences
from keras_transformer.text.strings import PYTHON, compiled

# The places to cut a sentence at, the best first.
_CUTS = (r"[,;:)–—] +|[，；：、]", f"{patterns.SPACE}+", r"[^\pL\pM]", r"\PM\pM*")
_CLOSING_TAGS = re.compile(r"(?:</\w[\w:-]*>)+")  # they belong to the sentence that they end


class Pieces(NamedTuple):
    """The pieces of a text, and the white space around it."""

    start: str
    texts: list[str]
    end: str

    def join(self, translations: list[str]) -> str:
        """The translation of the whole."""
        return self.start + join_sentences(translations) + self.end


def cut(
    text: str, preparation: Preparation, language: str, fits: Callable[[str], bool] | None = None
) -> Pieces:
    """Cut `text` into sentences and, with `fits`, halve those until each piece does."""
    body, token = text.removeprefix("\ufeff").strip(), ""
    keeps_ends = body and preparation.enabled
    start, end = text[: -len(text.lstrip())], text[len(text.rstrip()) :]
    if preparation.language_tokens and (found := compiled(LANGUAGE_TOKEN).match(body)):
        token, body = f"{found.group()} ", body[found.end() :].lstrip()  # each piece needs it
    inside = _inside_spans(body, preparation)

    def halves(first: int, last: int) -> list[str]:
        piece = body[first:last].strip()
        if (
            fits is None
            or fits(token + piece)
            or not (middle := _middle(body, first, last, inside))
        ):
            return [token + piece]
        return halves(first, middle) + halves(middle, last)

    cuts, place, flat = [0], 0, re.sub(r"\s", " ", body)  # a line break ends no sentence
    for sentence in split_sentences(flat, language)[:-1]:
        place = max(flat.find(sentence, place), place) + len(sentence)
        end_of_tags = closing.end() if (closing := _CLOSING_TAGS.match(body, place)) else place
        if cuts[-1] < end_of_tags < len(body) and not inside[end_of_tags]:
            cuts.append(end_of_tags)
    ranges = zip(cuts, [*cuts[1:], len(body)], strict=True)
    texts = [piece for first, last in ranges for piece in halves(first, last)]
    return Pieces(start, texts, end) if keeps_ends else Pieces("", texts, "")


def _inside_spans(text: str, preparation: Preparation) -> np.ndarray:
    """For each place before, between and after the characters, whether a cut would break a span."""
    inside = np.zeros(len(text) + 1, bool)
    if preparation.enabled:
        for match in compiled(preparation.span_pattern).finditer(text):
            inside[match.start() + 1 : match.end()] = True
    if preparation.glossary:
        units = units_of(PYTHON, text)
        targets, covered = preparation.terms.find(PYTHON, units)
        lengths = [len(unit) for unit in units]
        within = np.repeat(covered, lengths)
        within[(np.cumsum(lengths, dtype=int) - lengths)[targets != ""]] = False
        inside[:-1] |= within
    return inside


def _middle(text: str, first: int, last: int, inside: np.ndarray) -> int:
    """The best place to halve `text[first:last]` at, or 0 if there is none."""
    for pattern, margin in [*((x, (last - first) // 5) for x in _CUTS), (_CUTS[-1], 0)]:
        ends = (first + match.end() for match in compiled(pattern).finditer(text[first:last]))
        places = [end for end in ends if first + margin < end < last - margin and not inside[end]]
        if places:
            return min(places, key=lambda place: abs(2 * place - first - last))
    return 0
