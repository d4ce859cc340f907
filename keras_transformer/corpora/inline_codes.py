"""What the inline markup of TMX and XLIFF becomes in a training pair.

A code that stands for a tag or a placeholder is written as that, since translation protects it in
the same form. Other formatting is dropped, and other codes that stand alone become `<x/>`.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from keras_transformer.corpora.xml_files import name_of
from keras_transformer.text import patterns
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.strings import compiled

STANDS_ALONE = ("ph", "x")
_HOLDS_A_CODE = (*STANDS_ALONE, "bpt", "ept", "it", "ut", "bx", "ex", "sc", "ec")


class Tag(NamedTuple):
    """A tag, and what is left if it is dropped."""

    text: str
    gap: str


Inline = list[str | Tag]


@functools.lru_cache(4096)
def is_tag(code: str) -> bool:
    """Whether `code` is nothing but tags."""
    return bool(compiled(f"(?:{patterns.TAG})+").fullmatch(code))


@functools.lru_cache(4096)
def is_placeholder(code: str) -> bool:
    """Whether `code` is one placeholder, such as `%s` or `{{ name }}`."""
    return bool(compiled(patterns.PLACEHOLDER).fullmatch(code)) and "\\" not in code  # not RTF


def native_code(element: Any, data: Mapping[str, str]) -> str:
    """What an inline element stood for in the original, if the file says. `data` is XLIFF 2's."""
    own = (element.text or "") + "".join(child.tail or "" for child in element)
    named = (element.get(name) for name in ("equiv-text", "disp", "equiv"))
    return own or data.get(element.get("dataRef")) or next(filter(None, named), "")


def read_inline(element: Any, data: Mapping[str, str] | None = None) -> Inline:
    """The content of a segment."""
    return list(_parts(element, data or {})) if len(element) else [element.text or ""]


def _parts(element: Any, data: Mapping[str, str]) -> Iterator[str | Tag]:
    yield element.text or ""
    for child in element:
        name = name_of(child)
        if name in _HOLDS_A_CODE:
            code = native_code(child, data)
            if is_tag(code):
                yield Tag(code, " " * (name in STANDS_ALONE))
            elif is_placeholder(code) or (name in STANDS_ALONE and code.isspace()):
                yield code
            elif name in STANDS_ALONE:
                yield Tag("<x/>", " ")
        elif name:  # g, pc, hi and mrk hold text
            start, end = (data.get(child.get(f"dataRef{x}"), "") for x in ("Start", "End"))
            yield Tag(start, "") if is_tag(start) and is_tag(end) else ""
            yield from _parts(child, data)
            yield Tag(end, "") if is_tag(start) and is_tag(end) else ""
        yield child.tail or ""


def as_pair(source: Inline, target: Inline) -> Pair:
    """The two texts. Unless they have the same tags they get none: a model would invent them."""
    tags = [sorted(x.text for x in side if isinstance(x, Tag)) for side in (source, target)]
    keep = tags[0] == tags[1]

    def text(side: Inline) -> str:
        joined = "".join(x if isinstance(x, str) else x.text if keep else x.gap for x in side)
        return re.sub(r"[ \t\r\n]{2,}|\t", " ", joined)  # XML is often indented

    return text(source), text(target)
