"""HTML as paragraphs to translate, between markup that stays byte for byte."""

import html
import itertools
import re
from html.parser import HTMLParser
from typing import NamedTuple

from keras_transformer.errors import InputError

# These stand within a sentence. Any other tag ends one.
_INLINE = frozenset(
    "a abbr b bdi bdo big cite code data del dfn em font g i img ins kbd mark math q s samp small "
    "span strike strong sub sup svg time tt u var wbr x".split()
)
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_NOT_PROSE = frozenset("code kbd math pre samp script style svg textarea tt var".split())
# Elements whose end tag may be left out, each with the start tags that then end it. So does <p>.
_ENDED_BY = {
    **dict.fromkeys(["td", "th"], ("td", "th", "tr", "tbody", "tfoot")),
    **dict.fromkeys(["dt", "dd"], ("dt", "dd")),
    "tr": ("tr", "tbody", "tfoot"),
    "li": ("li",),
    "option": ("option", "optgroup"),
}
_LISTS = frozenset("ul ol menu dl table select".split())


class Token(NamedTuple):
    """A stretch of the source, and its part in a paragraph."""

    kind: str  # "text", "word" (not to translate), "open", "close", "mark", or "block" outside one
    raw: str


class Paragraph:
    """Text with inline markup.

    Attributes:
        text: For the translator: plain characters, with a short numbered tag or placeholder for
            each piece of markup. `Preparation` carries those through the model.
    """

    def __init__(self, tokens: list[Token]) -> None:
        plain = html.unescape("".join(raw for kind, raw in tokens if kind == "text"))
        taken = set(re.findall(r"\d+", plain))  # the text may itself hold "<1>" or "{1}"
        numbers = (n for n in map(str, itertools.count(1)) if n not in taken)
        forms = {"word": "{%s}", "open": "<%s>", "close": "</%s>", "mark": "<%s/>"}
        self._markup: dict[str, str] = {}
        self.text = ""
        for kind, raw in tokens:
            if kind == "text":
                self.text += html.unescape(raw)
            else:
                self._markup[stand_in := forms[kind] % next(numbers)] = raw
                self.text += stand_in

    def restore(self, translation: str) -> str:
        """HTML again: each piece of markup exactly once, and all else escaped."""
        left, parts = dict(self._markup), re.split(r"(</?\d+/?>|\{\d+\})", translation)
        restored = [left.pop(x, "") if x in self._markup else _escape(x) for x in parts]
        return "".join([*restored, *left.values()])


def paragraphs(source: str) -> list[str | Paragraph]:
    """`source` in order: what stays as it is, and what is to be translated."""
    parts: list[str | Paragraph] = []
    for outside, run in itertools.groupby(_tokens(source), lambda token: token.kind == "block"):
        tokens = list(run)
        texts = "".join(html.unescape(raw) for kind, raw in tokens if kind == "text")
        if outside or not any(map(str.isalpha, texts)):
            parts.append("".join(raw for _, raw in tokens))
        else:
            parts.append(Paragraph(tokens))
    return parts


def _escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")


def _tokens(source: str) -> list[Token]:
    parser = _Parser(source)
    try:
        parser.feed(source)
        parser.close()
    except (AssertionError, ValueError):  # what it raises at `<![x`, and at an endless `&#99…`
        raise InputError("Invalid request: q parameter is not HTML that can be read") from None
    starts = [start for start, _ in parser.starts]
    raws = (source[a:b] for a, b in itertools.pairwise([*starts, len(source)]))
    return [Token(kind, raw) for (_, kind), raw in zip(parser.starts, raws, strict=True) if raw]


class _Parser(HTMLParser):
    """Notes where each token starts. An element that is not to be translated is one token."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.starts = [(0, "block")]
        self._lines = [0, *(found.end() for found in re.finditer("\n", source))]
        self._skipped: list[str] = []  # that element's name, and those that are open in it

    def _note(self, kind: str) -> None:
        line, column = self.getpos()
        if not self._skipped and not kind == "text" == self.starts[-1][1]:
            self.starts.append((self._lines[line - 1] + column, kind))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: (value or "").lower().split() for name, value in attrs}
        refused = values.get("translate") == ["no"] or "notranslate" in values.get("class", ())
        if self._skipped and self._is_ended_by(tag):
            self._skipped.clear()
        if tag in _VOID:
            self.handle_startendtag(tag, attrs)
        elif self._skipped:
            self._skipped.append(tag)
        elif refused or tag in _NOT_PROSE:
            self._note("word" if tag in _INLINE else "block")
            self._skipped.append(tag)
        else:
            self._note("open" if tag in _INLINE else "block")

    def _is_ended_by(self, tag: str) -> bool:
        if self._skipped[0] == "p":
            return tag not in {*_INLINE, "br", "button", "label", "script"}
        return tag in _ENDED_BY.get(self._skipped[0], ()) and _LISTS.isdisjoint(self._skipped)

    def handle_endtag(self, tag: str) -> None:
        ends_a_parent = tag not in self._skipped and tag not in _INLINE
        if ends_a_parent and self._skipped and self._skipped[0] in ("p", *_ENDED_BY):
            self._skipped.clear()
        self._note("close" if tag in _INLINE else "block")
        if tag in self._skipped:
            while self._skipped.pop() != tag:
                pass

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._note("mark" if tag in _INLINE else "block")

    def handle_data(self, data: str) -> None:
        self._note("text")

    def handle_comment(self, data: str) -> None:
        self._note("mark")

    def handle_decl(self, decl: str) -> None:
        self._note("block")

    def handle_pi(self, data: str) -> None:
        self._note("block")

    def unknown_decl(self, data: str) -> None:
        self._note("block")
