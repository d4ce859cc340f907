"""What every format hands to the translator: stretches of text with codes that must survive."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import regex

Kind = Literal["open", "close", "mark", "word", "slot", "break", "cut"]


class Code(NamedTuple):
    """Something in a text that is not to be translated.

    Attributes:
        kind: "open" and "close" enclose words, and a "mark" stands between them. These keep their
            order. A "word" takes the place of one, and may move. So does a "slot", such as `%s`,
            but not past another, since a program fills them in order. A "break" ends a line inside
            a sentence. The text on each side of a "cut" is translated by itself.
        original: As the file has it.
    """

    kind: Kind
    original: str


Parts = list[str | Code]


class Segment(NamedTuple):
    """A message, a cue or a paragraph, and what `Document.fill` must know of its format.

    Attributes:
        line: Where it starts, from 1.
        source: Its text in the format's own syntax.
        parts: The same, as text and codes.
        spellings: The ways to write a translation's parts in that syntax, the plainest first.
        structure: Parses a text in that syntax, and gives all that a translation must not change.
        put: Writes one of the spellings into the document. None leaves the segment untranslated.
    """

    line: int
    source: str
    parts: Parts
    spellings: Callable[[Parts], Iterable[str]]
    structure: Callable[[str], object]
    put: Callable[[str | None], None]


def cut_out(text: str, pattern: Any, read: Callable[[Any], Iterable[str | Code]]) -> Parts:
    """`text`, with what `read` makes of each match of `pattern`."""
    parts: Parts = []
    done = 0
    for match in regex.finditer(pattern, text):
        parts += text[done : match.start()], *read(match)
        done = match.end()
    return merged([*parts, text[done:]])


def merged(parts: Iterable[str | Code]) -> Parts:
    """`parts`, with neighbouring texts as one and no empty text."""
    result: Parts = []
    for is_text, run in itertools.groupby(filter(None, parts), lambda x: isinstance(x, str)):
        some = list(run)
        result += [joined(some)] if is_text else some
    return result


def joined(parts: Iterable[str | Code], escape: Callable[[str], str] = str) -> str:
    """`parts` as one string."""
    return "".join(escape(x) if isinstance(x, str) else x.original for x in parts)


def rewritten(parts: Iterable[str | Code], function: Callable[[str], str]) -> Parts:
    """`parts`, with `function` applied to each text."""
    return [function(x) if isinstance(x, str) else x for x in parts]


def has_words(parts: Iterable[str | Code]) -> bool:
    """Whether there is anything to translate."""
    return any(c.isalpha() for part in parts if isinstance(part, str) for c in part)


def units(parts: Parts) -> Iterator[tuple[Kind | None, Parts]]:
    """Each text (of kind None) and each code, but a pair of tags round no words as one code.

    A link whose text is `code`, for one, moves as a whole.
    """
    ends: dict[int, int] = {}
    opened: list[int] = []
    for index, part in enumerate(parts):
        if has_words([part]) or (isinstance(part, Code) and part.kind in ("break", "cut")):
            opened.clear()
        elif isinstance(part, Code) and part.kind == "open":
            opened.append(index)
        elif isinstance(part, Code) and part.kind == "close" and opened:
            ends[opened.pop()] = index
    start = 0
    while start < len(parts):
        unit = parts[start : ends.get(start, start) + 1]
        start += len(unit)
        kinds = [x.kind for x in unit if isinstance(x, Code)]
        if len(unit) == 1:
            yield next(iter(kinds), None), unit
        elif "slot" in kinds:
            yield "slot", unit
        else:
            shows = "word" in kinds or any(isinstance(x, str) and x.strip() for x in unit)
            yield "word" if shows else "mark", unit


def outline(parts: Parts) -> tuple[list[Parts], ...]:
    """The codes of `parts`: the tags in their order, the slots in theirs, and the words in none."""
    found: dict[Kind | None, list[Parts]] = {"mark": [], "slot": [], "word": []}
    for kind, unit in units(parts):
        if kind:
            found.get(kind, found["mark"]).append([x for x in unit if isinstance(x, Code)])
    return found["mark"], found["slot"], sorted(found["word"])


def tag_code(tag: str) -> Code:
    """The code for a tag of HTML or of a subtitle."""
    if tag.startswith("</"):
        return Code("close", tag)
    opens = re.match(r"(?i)<(?!(?:w?br|hr|img|input)\b)(?:[a-z]|\d+>)", tag)
    return Code("open" if opens and not tag.endswith("/>") else "mark", tag)


def unwrapped(text: str) -> str:
    """`text` on one line. Chinese and Japanese get no space where a line ended."""
    wide = "[\u3000-\u9fff\uff00-\uff60]"
    text = re.sub(f"(?<={wide})\r?\n(?={wide})", "", text)
    return re.sub(r"(?<![ \t\r\n\f])[ \t\f]*[\r\n][ \t\r\n\f]*", " ", text)
