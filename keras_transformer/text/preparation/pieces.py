"""Cutting texts where only Python can: by a language's rules, and to a model's length."""

import itertools
import re
from collections.abc import Callable

import numpy as np

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.preparation.glossary import units_of
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.strings import PYTHON, compiled

# The places to cut a sentence at, the best first.
_CUTS = (r"[,;:)–—] +|[，；：、]", f"{patterns.SPACE}+", r"[^\pL\pM]", r"\PM\pM*")
_CLOSING_TAGS = re.compile(f"(?:{patterns.CLOSING_TAG})+")


def by_language(text: str, profile: Profile, language: str) -> list[str]:
    """The sentences that sentencex finds with the abbreviations of `language`."""
    import sentencex

    def cuts(body: str, inside: np.ndarray, _: str) -> list[int]:
        found, place, flat = [0], 0, re.sub(r"\s", " ", body)  # a line break ends no sentence
        sentences = [part.strip() for part in sentencex.segment(language, flat) if part.strip()]
        for sentence in sentences[:-1]:
            place = max(flat.find(sentence, place), place) + len(sentence)
            end = closing.end() if (closing := _CLOSING_TAGS.match(body, place)) else place
            if found[-1] < end < len(body) and not inside[end]:
                found.append(end)
        return found[1:]

    return _cut(text, profile, cuts)


def halved(text: str, profile: Profile, fits: Callable[[str], bool]) -> list[str]:
    """`text`, halved at commas or else at spaces until each piece `fits`."""

    def cuts(body: str, inside: np.ndarray, token: str) -> list[int]:
        def within(first: int, last: int) -> list[int]:
            if fits(token + body[first:last].strip()):
                return []
            middle = _middle(body, first, last, inside)
            return [*within(first, middle), middle, *within(middle, last)] if middle else []

        return within(0, len(body))

    return [text] if fits(text) else _cut(text, profile, cuts)


def _cut(
    text: str, profile: Profile, find_cuts: Callable[[str, np.ndarray, str], list[int]]
) -> list[str]:
    """The pieces between the cuts. The first and the last keep the white space around `text`."""
    body, token = text.removeprefix("\ufeff").strip(), ""
    if not body:
        return [text]
    start, end = text[: -len(text.lstrip())], text[len(text.rstrip()) :]
    if profile.language_tokens and (found := compiled(LANGUAGE_TOKEN).match(body)):
        token, body = f"{found.group()} ", body[found.end() :].lstrip()  # each piece needs it
    cuts = [0, *find_cuts(body, _inside_spans(body, profile), token), len(body)]
    pieces = [token + body[first:last].strip() for first, last in itertools.pairwise(cuts)]
    pieces[0] = start + pieces[0]
    pieces[-1] += end
    return pieces


def _inside_spans(text: str, profile: Profile) -> np.ndarray:
    """For each place before, between and after the characters, whether a cut would break a span."""
    inside = np.zeros(len(text) + 1, bool)
    if profile.enabled:
        for match in compiled(f"{profile.markup}|{profile.tokens.pattern}").finditer(text):
            inside[match.start() + 1 : match.end()] = True
    if profile.glossary:
        units = units_of(PYTHON, text)
        targets, covered = profile.terms.find(PYTHON, units)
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
