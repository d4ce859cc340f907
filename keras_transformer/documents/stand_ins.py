"""Writing a segment's codes as tags and placeholders, which a translator keeps, and back."""

import collections
import itertools
import re

import regex

from keras_transformer.documents import segments
from keras_transformer.documents.segments import Code, Kind, Parts
from keras_transformer.text import patterns

_FORMS = {"open": "<{}>", "close": "</{}>", "word": "{{{}}}", "slot": "%{}d"}
_OTHER_FORM = "<x{}/>"
_STAND_IN = re.compile(r"(</?\d+>|<[xX]\d+/>|\{\d+\}|%\d+[dD])")
_PLACEHOLDER = regex.compile(f"{patterns.PER_CENT}|({patterns.PLACEHOLDER})")
_CLOSING_MARKS = re.compile(r"^[.,;:!?]+(?: +|$)")
_NOT_IN_A_LINE = re.compile("[\0-\x1f\x85\u2028\u2029\ud800-\udfff\ufffe\uffff]+")


class Piece:
    """A stretch between two cuts.

    Attributes:
        text: What the translator is to read. Blank if there are no letters.
    """

    def __init__(self, parts: Parts) -> None:
        self._start, self._body, self._end = _without_edges(parts)
        taken = set(re.findall(r"\d+", " ".join(x for x in self._body if isinstance(x, str))))
        numbers = (number for number in map(str, itertools.count(1)) if number not in taken)
        self._units: dict[str, tuple[Kind, Parts]] = {}  # by their stand-ins
        texts: list[str] = []
        opened: list[str] = []
        for kind, unit in segments.units(self._body):
            if kind is None:
                texts.append(segments.joined(unit))
                continue
            number = opened.pop() if kind == "close" and opened else next(numbers)
            opened += [number] * (kind == "open")
            self._units[stand_in := _FORMS.get(kind, _OTHER_FORM).format(number)] = kind, unit
            texts.append(f" {stand_in} " if kind == "break" else stand_in)
        self.text = "".join(texts) if segments.has_words(self._body) else ""

    def restored(self, translation: str) -> Parts | None:
        """The parts of `translation`. None if it is blank, or has lost or confused the codes."""
        if not self.text:
            return [*self._start, *self._body, *self._end]
        translation = _NOT_IN_A_LINE.sub(" ", translation).strip()
        parts, own = self._split(translation), self._split(self.text)
        if segments.outline(parts) != segments.outline(own):
            return None
        texts, own_texts = (list(map(str, side[::2])) for side in (parts, own))
        if _differ_in_placeholders(" ".join(own_texts), " ".join(texts)):
            return None
        spaces = {
            code: (before[-1:].isspace(), after[:1].isspace())
            for code, (before, after) in zip(own[1::2], itertools.pairwise(own_texts), strict=True)
        }
        codes = [part for part in parts if isinstance(part, Code)]
        for index, code in enumerate(codes):
            texts[index : index + 2] = _spaced(code.kind, spaces[code], *texts[index : index + 2])
        texts[0] = texts[0].lstrip(" ")
        texts[-1] = texts[-1].rstrip(" ")
        if codes and codes[0].kind == "break" and not texts[0]:  # a break belongs between words
            texts[0], _, texts[1] = texts[1].partition(" ")
        if codes and codes[-1].kind == "break" and not texts[-1]:
            texts[-2], _, texts[-1] = texts[-2].rpartition(" ")
        if not any(map(str.strip, texts)):
            return None
        result = [*self._start, texts[0]]
        for code, text in zip(codes, texts[1:], strict=True):
            result += *self._units[code.original][1], text
        return [*result, *self._end]

    def _split(self, text: str) -> Parts:
        """Texts, which may be empty, with the code of a stand-in between each two."""
        parts: Parts = []
        done = 0
        for match in _STAND_IN.finditer(text):
            if (name := match[0].lower()) in self._units:
                parts += text[done : match.start()], Code(self._units[name][0], name)
                done = match.end()
        return [*parts, text[done:]]


def _differ_in_placeholders(source: str, translation: str) -> bool:
    """Whether one that is part of the text is lost, or a stand-in is invented."""

    def surplus(pattern: re.Pattern[str], text: str, other: str) -> bool:
        own, others = (collections.Counter(filter(None, pattern.findall(x))) for x in (text, other))
        return bool(own - others)

    return surplus(_PLACEHOLDER, source, translation) or surplus(_STAND_IN, translation, source)


def _spaced(kind: Kind, had: tuple[bool, bool], before: str, after: str) -> tuple[str, str]:
    """The texts round a tag, with a space between them on the side where the source `had` it."""
    has = before.endswith(" "), after.startswith(" ")
    if kind == "break":  # no line starts with the punctuation of the one before
        rest = _CLOSING_MARKS.sub("", after := after.lstrip(" "))
        return before.rstrip(" ") + after.removesuffix(rest).rstrip(" "), rest
    if kind in ("word", "slot") or has == had or not any(has) or all(had):
        return before, after
    if kind == "mark" and not any(had):
        return before, after
    goes_before = had[0] if any(had) else kind == "open"
    return before.rstrip(" ") + " " * goes_before, " " * (not goes_before) + after.lstrip(" ")


def pieces_of(parts: Parts) -> list[Piece]:
    """Divide a segment after each of its cuts."""
    groups: list[Parts] = [[]]
    for part in segments.merged(parts):
        groups[-1].append(part)
        if isinstance(part, Code) and part.kind == "cut":
            groups.append([])
    return [Piece(group) for group in groups]


def _without_edges(parts: Parts) -> tuple[Parts, Parts, Parts]:
    """Take off what a model need not see: space and marks at the ends, and tags round the whole."""
    closers, opened = {}, []
    for index, part in enumerate(parts):
        if isinstance(part, Code) and part.kind == "open":
            opened.append(index)
        elif isinstance(part, Code) and part.kind == "close" and opened:
            closers[opened.pop()] = index
    paired = {*closers, *closers.values()}

    def is_loose(index: int) -> bool:
        part = parts[index]
        if isinstance(part, str):
            return part.isspace()
        return part.kind not in ("word", "slot") and index not in paired

    first, last = 0, len(parts) - 1
    while first <= last:
        if is_loose(first):
            first += 1
        elif is_loose(last):
            last -= 1
        elif closers.get(first) == last:
            first, last = first + 1, last - 1
        else:
            break
    start, body, end = parts[:first], parts[first : last + 1], parts[last + 1 :]
    if body and isinstance(text := body[0], str):
        start.append(text[: -len(text.lstrip())])
        body[0] = text.lstrip()
    if body and isinstance(text := body[-1], str):
        end.insert(0, text[len(text.rstrip()) :])
        body[-1] = text.rstrip()
    return list(filter(None, start)), body, list(filter(None, end))
