"""HTML: paragraphs to translate, between markup that stays byte for byte."""

import bisect
import collections
import html.entities
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import webencodings

from keras_transformer.corpora.lines import read_text
from keras_transformer.documents import segments
from keras_transformer.documents.document import TextDocument
from keras_transformer.documents.segments import Code, Parts
from keras_transformer.files import PathLike

# These stand within a sentence. Any other tag ends one.
_INLINE = frozenset(
    "a abbr acronym b bdi bdo big cite code data del dfn em font g i img ins kbd mark math nobr q "
    "s samp small span strike strong sub sup svg time tt u var wbr x".split()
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
_TEXT_ATTRIBUTES = ("alt", "title", "placeholder", "aria-label")
_LISTS = ("ul", "ol", "menu", "dl", "table", "select")
_IN_A_PARAGRAPH = _INLINE | {"br", "button", "label", "script"}

# As in the standard's tokenizer, what is not closed runs to the end. `html.parser` instead starts
# again at the next `<`, which takes quadratic time.
_ATTRIBUTE = r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+("[^"]*+"?|'[^']*+'?|[^\s>]*+))?"""
_TAG = (
    r"<(?P<end>/)?(?P<name>[A-Za-z][^\s/>]*+)"
    rf"(?P<attributes>(?:[\s/]++|{_ATTRIBUTE})*+)(?P<closed>>)?"
)
_CLOSED_TAG = re.compile(f"(?=<[^<>]*+>){_TAG}")
_RAW_TEXT = "script|style|textarea|xmp|iframe|noembed|noframes"
_TOKEN = re.compile(
    r"(?isa)(?P<comment><!--(?:-?>|.*?(?:--!?>|\Z))|<\?(?:php|=).*?(?:\?>|\Z)|\{%[^{}]*%\})"
    r"|(?P<variable>\{\{[^{}]*\}\})"
    rf"|<(?P<raw>{_RAW_TEXT})(?=[\s/>])(?:[^<>]*/>|.*?(?:</(?P=raw)(?=[\s/>])[^>]*+>?|\Z))"
    rf"|{_TAG}"
    r"|<!\[CDATA\[.*?(?:\]\]>|\Z)|<[!?/][^>]*+>?"
)
_WITHOUT_SEMICOLON = "|".join(name for name in html.entities.html5 if not name.endswith(";"))
# A character reference, or a line end that may matter: a blank line, or one between sentences.
_IN_TEXT = (
    rf"&(?:#\d{{1,8}};?|#[xX][\da-fA-F]{{1,8}};?|\w{{2,32}};|(?:{_WITHOUT_SEMICOLON})\b)"
    r"|(?P<cut>\r?\n[ \t\r]*\n\s*|(?<=[.!?])(?<!\b(?:\w|\p{Lu}\w\w?)\.)\r?\n\s*+(?=\p{Lu}))"
)
_VALUE = r"""\s*=\s*["']?([\w-]+)"""
_CHARSET = re.compile(rf"(?i)(?:<meta\s[^>]*charset|<\?xml\s[^>]*encoding){_VALUE}")
_LANGUAGE = re.compile(rf"(?i)<html\b[^>]*?\slang{_VALUE}")

_DepthCheck = Callable[[int, int], None] | None  # of a place in the text, and the depth there


class Html(TextDocument):
    """A page, or a fragment of one."""

    def __init__(self, text: str, name: PathLike = "The HTML") -> None:
        super().__init__(name, text, as_lines=False)
        add_html(self, 0, self.text)


def read_html(path: PathLike, encoding: str, target_language: str | None) -> Html:
    """A file, whose declarations of its encoding and its language are brought up to date."""
    page = Html(read_text(path, encoding, _charset_of), path)
    for tag in _TOKEN.finditer(page.text):
        charset, language = (x.match(page.text, *tag.span()) for x in (_CHARSET, _LANGUAGE))
        if charset and charset[1].lower() != "utf-8":
            page.replace(*charset.span(1), "utf-8")
        if language and target_language:
            page.replace(*language.span(1), target_language.replace("_", "-"))
    return page


def _charset_of(head: str) -> str | None:
    """The encoding that a page declares, as a browser takes it."""
    found = (_CHARSET.match(tag[0]) for tag in _TOKEN.finditer(head))
    declared = webencodings.lookup(next((x[1] for x in found if x), ""))
    has_no_codec = not declared or declared.name in ("x-user-defined", "replacement")
    return None if has_no_codec or "utf" in declared.name else declared.codec_info.name


def add_html(document: TextDocument, start: int, text: str, in_markdown: bool = False) -> None:
    """Add the paragraphs of `text`, which stands at `start` in the document.

    In Markdown, a form feed in `text` stands for the `>` of a quote around it, and the first tag
    stays where it is, since that makes the block HTML.
    """

    def line_at(place: int) -> int:
        return bisect.bisect(document.starts, start + place)

    def escape(words: str) -> str:
        return html.escape(words, quote=False).replace("\xa0", no_break_space)

    def spellings(parts: Parts) -> Iterator[str]:
        typed = segments.joined(parts, escape)
        yield typed.replace("\f", ">") if in_markdown else typed

    no_break_space = "&nbsp;" if "&nbsp;" in text else "\xa0"  # XHTML may not know that name
    tokens = _tokens(text, lambda place, depth: document.check_depth(line_at(place), depth))
    done = 0
    for stays, run in itertools.groupby(
        enumerate(tokens), lambda x: _is_block(x[1]) or (in_markdown and x[0] == 0)
    ):
        found = [token for _, token in run]
        typed = segments.joined(found)
        first, done = done, done + len(typed)
        places = itertools.accumulate((len(segments.joined([x])) for x in found), initial=first)
        document.attribute_lines += [
            line_at(place) for place, x in zip(places, found, strict=False) if has_text_attribute(x)
        ]
        if stays or not segments.has_words(found):
            continue
        first += len(typed) - len(typed.lstrip())
        span = start + first, start + first + len(typed.strip())
        counted = "".join(x if isinstance(x, str) else "." for x in found)  # a tag as one
        document.check_length(line_at(first), counted)
        document.add_in_place(line_at(first), span, _parts(typed.strip()), spellings, _structure)


def _parts(typed: str) -> Parts:
    def read(match: Any) -> Parts:
        if match["cut"]:
            return [Code("cut", match[0])]
        character = html.unescape(match[0])
        is_text = character != match[0] and (character.isprintable() or character == "\xa0")
        return [character if is_text else Code("word", match[0])]

    parts: Parts = []
    for x in _tokens(typed):
        parts += segments.cut_out(x, _IN_TEXT, read) if isinstance(x, str) else [x]
    return segments.rewritten(parts, segments.unwrapped)


def _structure(typed: str) -> object:
    """The codes, and the order of the tags of links, since a link cannot move into another."""
    parts = [x for x in _parts(typed) if isinstance(x, str) or not x.original.isspace()]
    return segments.outline(parts), re.findall(r"(?i)</?a\b", typed)


def _is_block(token: str | Code) -> bool:
    return isinstance(token, Code) and token.kind == "cut"


def _tokens(text: str, check_depth: _DepthCheck = None) -> Iterator[str | Code]:
    """`text` in order, as typed. An element that is not to be translated is one code."""
    done = 0
    while match := _TOKEN.search(text, done):
        if done < match.start():
            yield text[done : match.start()]
        name, done = (match["name"] or "").lower(), match.end()
        if _is_left_alone(match):
            done = _end_of_element(text, match, check_depth)
            yield Code("word" if name in _INLINE else "cut", text[match.start() : done])
        elif name in _INLINE and match["closed"]:
            yield segments.tag_code(match[0])
        elif match["comment"] or match["variable"]:
            yield Code("mark" if match["comment"] else "word", match[0])
        else:
            yield Code("cut", match[0])
    if done < len(text):
        yield text[done:]


def _is_empty(tag: re.Match[str]) -> bool:
    return tag["name"].lower() in _VOID or tag[0].endswith("/>")


def _attributes(tag: re.Match[str]) -> dict[str, list[str]]:
    """The words of each one's value, in lower case."""
    found = re.findall(_ATTRIBUTE, (tag["attributes"] or "").lower())
    return {key: value.strip("\"'").split() for key, value in found}


def has_text_attribute(part: str | Code) -> bool:
    """Whether this is a tag with words for the reader in an attribute."""
    tag = isinstance(part, Code) and _TOKEN.match(part.original)
    values = _attributes(tag) if tag else {}
    return any(segments.has_words(values.get(name, ())) for name in _TEXT_ATTRIBUTES)


def _is_left_alone(tag: re.Match[str]) -> bool:
    """Whether this starts an element of code, or one that asks not to be translated."""
    if not tag["name"] or tag["end"] or _is_empty(tag):
        return False
    values = _attributes(tag)
    refused = values.get("translate") == ["no"] or "notranslate" in values.get("class", ())
    return refused or tag["name"].lower() in _NOT_PROSE


def left_alone_until(text: str, start: int, stop: int) -> int:
    """The end of an element that starts there and is not to be translated. 0 if there is none."""
    tag = _CLOSED_TAG.match(text, start, stop)
    if not tag or not _is_left_alone(tag) or text.find(f"</{tag['name']}>", start, stop) < 0:
        return 0
    return min(_end_of_element(text, tag), stop)


def _end_of_element(text: str, tag: re.Match[str], check_depth: _DepthCheck = None) -> int:
    """After its end tag or, if it has none, where the element around it or the next one ends it."""
    own = tag["name"].lower()
    opened = collections.Counter([own])
    for match in _TOKEN.finditer(text, tag.end()):
        name = (match["name"] or "").lower()
        if match["end"] and opened[name]:
            opened[name] -= 1
            if not opened[own]:
                return match.end()
        elif match["end"]:
            if name not in _INLINE and (own in _INLINE or own == "p" or own in _ENDED_BY):
                return match.start()
        elif name:
            is_sibling = name in _ENDED_BY.get(own, ()) and not any(opened[x] for x in _LISTS)
            if is_sibling or (own == "p" and name not in _IN_A_PARAGRAPH):
                return match.start()
            opened[name] += not _is_empty(match)
            if name == own and check_depth:
                check_depth(match.start(), opened[own])
    return len(text)
