"""What every format hands to the translator: stretches of text with codes that must survive."""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Code(NamedTuple):
    """Something in a text that is not to be translated.

    Attributes:
        kind: "open" and "close" enclose words, and a "mark" stands between them. These keep their
            order. A "word" takes the place of one, and may move, unless it is a printf
            conversion that is filled by its position. A "break" ends a line inside a
            sentence. The text on each side of a "cut" is translated by itself.
        original: Whatever the format needs to write it again.
    """

    kind: Literal["open", "close", "mark", "word", "break", "cut"]
    original: Any


Parts = list[str | Code]


class Segment(NamedTuple):
    """A message, a cue or a paragraph. `put` writes its translation into the document."""

    line: int
    parts: Parts
    put: Callable[[Parts], None]


class Document:
    """A file that has been read. Each format fills `segments` and says how it is written.

    Attributes:
        segments: What there is to translate.
        kept: The number of translations that it already has.
        language: That of its text, if it says.
        target_language: That of its translations, if it says.
    """

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.kept = 0
        self.language = self.target_language = ""

    def content(self) -> bytes:
        """The file, with the translations that have been put into it."""
        raise NotImplementedError


class TextDocument(Document):
    """A file in which stretches of characters are replaced, so that all else stays as it is."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.mark = "\ufeff" * text.startswith("\ufeff")
        self.line_end = found[0] if (found := re.search("\r*\n|\r", text)) else "\n"
        self.text = re.sub("\r*\n|\r", "\n", text.removeprefix(self.mark))
        self._edits: dict[tuple[int, int], str] = {}

    def replace(self, start: int, stop: int, text: str) -> None:
        """Write `text` in place of `self.text[start:stop]`."""
        self._edits[start, stop] = text

    def content(self) -> bytes:
        """The file in UTF-8, with the line ends and any byte-order mark of the original."""
        pieces, done = [self.mark], 0
        for (start, stop), text in sorted(self._edits.items()):
            pieces += self.text[done:start], text
            done = stop
        return "".join([*pieces, self.text[done:]]).replace("\n", self.line_end).encode()


def cut_out(text: str, pattern: str, code: Callable[[re.Match[str]], str | Code]) -> Parts:
    """`text`, with a code for each match of `pattern`."""
    parts: Parts = []
    done = 0
    for match in re.finditer(pattern, text):
        parts += text[done : match.start()], code(match)
        done = match.end()
    return list(filter(None, [*parts, text[done:]]))


def tag_code(tag: str) -> Code:
    """The code for a tag of HTML or of a subtitle."""
    if tag.startswith("</"):
        return Code("close", tag)
    opens = re.match(r"(?i)<(?!(?:br|hr|img|input)\b)[a-z]", tag) and not tag.endswith("/>")
    return Code("open" if opens else "mark", tag)


def joined(parts: Parts, escape: Callable[[str], str] = str) -> str:
    """The text of `parts` whose codes are strings."""
    return "".join(escape(x) if isinstance(x, str) else x.original for x in parts)


def is_unchanged(parts: Parts, translation: Parts) -> bool:
    """Whether both read the same, so that the original can stay as it was typed."""
    return joined(parts).split() == joined(translation).split()


def unwrapped(text: str) -> str:
    """`text` on one line. Chinese and Japanese get no space where a line ended."""
    wide = "[\u3000-\u9fff\uff00-\uff60]"
    return re.sub(r"(?<![ \t])[ \t]*\n[ \t]*", " ", re.sub(f"(?<={wide})\n(?={wide})", "", text))
