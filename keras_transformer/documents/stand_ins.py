"""Writing a segment's codes as tags and placeholders, which a translator keeps, and back."""

import itertools
import re

from keras_transformer.documents.segments import Code, Parts

_FORMS = {"open": "<{}>", "close": "</{}>", "mark": "<x{}/>", "break": "<x{}/>", "word": "{{{}}}"}
_STAND_IN = r"(</?\d+>|<[xX]\d+/>|\{\d+\}|%\d+d)"
_BY_POSITION = re.compile(r"%(?!\d+\$|\(|L[\dn]).*[A-Za-z>]")  # as %o is, and not %1$o


class Piece:
    """A stretch between two cuts.

    Attributes:
        text: What the translator is to read. Blank if there are no letters.
    """

    def __init__(self, parts: Parts) -> None:
        self._start, body, self._end = _without_edges(parts)
        self._body = body
        taken = set(re.findall(r"\d+", " ".join(x for x in body if isinstance(x, str))))
        numbers = (number for number in map(str, itertools.count(1)) if number not in taken)
        self._codes: dict[str, Code] = {}
        texts: list[str] = []
        opened: list[str] = []
        for part in body:
            if isinstance(part, str):
                texts.append(part)
                continue
            number = opened.pop() if part.kind == "close" and opened else next(numbers)
            opened += [number] * (part.kind == "open")
            is_slot = isinstance(part.original, str) and _BY_POSITION.fullmatch(part.original)
            form = "%{}d" if is_slot and part.kind == "word" else _FORMS[part.kind]
            self._codes[stand_in := form.format(number)] = part
            texts.append(f" {stand_in} " if part.kind == "break" else stand_in)
        has_letters = any(c.isalpha() for part in body if isinstance(part, str) for c in part)
        self.text = "".join(texts) if has_letters else ""

    def restored(self, translation: str) -> Parts | None:
        """The parts of `translation`. None if it is blank, or has lost or confused the codes."""
        if not self.text:
            return [*self._start, *self._body, *self._end]
        parts: Parts = []
        found = []
        for text in re.split(_STAND_IN, re.sub("[\0-\x1f\ufffe\uffff]", " ", translation).strip()):
            if code := self._codes.get(text.lower()):
                found.append(text.lower())
            parts.append(code or text)
        ordered = [[x for x in xs if self._codes[x].kind != "word"] for xs in (found, self._codes)]
        if sorted(found) != sorted(self._codes) or ordered[0] != ordered[1]:
            return None
        for index, part in enumerate(parts):  # a text stands on each side of a code
            if isinstance(part, Code) and part.kind != "word":
                texts = str(parts[index - 1]), str(parts[index + 1])
                parts[index - 1], parts[index + 1] = self._spaced(found.pop(0), *texts)
            elif isinstance(part, Code):
                found.pop(0)
        parts[0] = str(parts[0]).lstrip(" ")
        parts[-1] = str(parts[-1]).rstrip(" ")
        if not any(isinstance(part, str) and part.strip() for part in parts):
            return None
        return [*self._start, *filter(None, parts), *self._end]

    def _spaced(self, stand_in: str, before: str, after: str) -> tuple[str, str]:
        """The texts round a tag, with a space between them on the side where the source has it."""
        kind, (left, _, right) = self._codes[stand_in].kind, self.text.partition(stand_in)
        had = left[-1:].isspace(), right[:1].isspace()
        has = before.endswith(" "), after.startswith(" ")
        if kind == "break":
            return before.rstrip(" "), after.lstrip(" ")
        if has == had or not any(has) or all(had) or (kind == "mark" and not any(had)):
            return before, after
        goes_before = had[0] if any(had) else kind == "open"
        return before.rstrip(" ") + " " * goes_before, " " * (not goes_before) + after.lstrip(" ")


def pieces_of(parts: Parts) -> list[Piece]:
    """Divide a segment after each of its cuts."""
    groups: list[Parts] = [[]]
    for part in filter(None, parts):
        if isinstance(part, str) and groups[-1] and isinstance(last := groups[-1][-1], str):
            groups[-1][-1] = last + part
        else:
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
        return part.kind != "word" and index not in paired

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
