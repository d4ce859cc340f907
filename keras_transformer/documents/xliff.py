"""XLIFF 1.2 and 2. A segment without a translation gets one, marked as needing review."""

import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from xml.sax import saxutils

from lxml import etree

from keras_transformer.corpora import inline_codes, xliff, xml_files
from keras_transformer.corpora.xml_files import XML, inherited, name_of
from keras_transformer.documents import segments
from keras_transformer.documents.document import Document
from keras_transformer.documents.messages import Syntax
from keras_transformer.documents.placeholders import is_positional
from keras_transformer.documents.segments import Code, Parts, Segment
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_HOLDS_TEXT = ("g", "pc", "mrk")
_OPENS, _CLOSES = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")


class Xliff(Document):
    """A bilingual file. It names its own encoding."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path)
        self._tree = xml_files.parse(path)
        root = self._tree.getroot()
        if name_of(root) != "xliff":
            raise InputError(f"{path} is XML that starts with <{name_of(root)}>, not XLIFF.")
        for unit in root.iter(*(f"{{*}}{name}" for name in xliff.UNITS)):
            self.target_language = inherited(unit, "target-language") or root.get("trgLang", "")
            if inherited(unit, "translate") != "no":
                reader = _Reader(unit)
                for segment in xliff.segments(unit):
                    self._add_segment(segment, reader)
        if not root.get("version", "").startswith("2"):
            for file in root.iterchildren("{*}file"):
                if target_language and not file.get("target-language"):
                    file.set("target-language", target_language)
        elif not root.get("trgLang") and self.segments:
            root.set("trgLang", target_language or "und")  # a file with targets must have it
            if not target_language:
                warnings.warn(f"{path} has no trgLang. Give --target-language.", stacklevel=2)

    def content(self) -> bytes:
        """The file in UTF-8."""
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=True) + b"\n"

    def _add_segment(self, segment: Any, reader: "_Reader") -> None:
        source, target = segment.find("{*}source"), segment.find("{*}target")
        if source is None or xliff.is_blank(source):
            return
        divided = segment.find("{*}seg-source")
        if _is_translated(segment, source, target):
            self.kept += 1
            # A unit whose translation has been begun may have sentences that are still blank.
            for sentence, gap in xliff.sentences(segment, target):
                if xliff.is_blank(gap) and not xliff.is_blank(sentence):
                    self._add(sentence, reader, functools.partial(_fill, target, gap))
        else:
            last = source if divided is None else divided
            self._add(last, reader, functools.partial(_fill_new_target, last))

    def _add(self, source: Any, reader: "_Reader", fill: Callable[[str], None]) -> None:
        text = _text_of(source)
        self.check_length(source.sourceline, text + "." * len(source))
        syntax = Syntax(text)
        parts = reader.parts(source, syntax)

        def spellings(translation: Parts) -> Iterator[str]:
            return (segments.joined(x, _escape) for x in syntax.spellings(translation))

        def structure(typed: str) -> object:
            try:
                element = _parsed(typed)
            except etree.XMLSyntaxError:
                return None
            inline = sorted((name_of(x), x.items()) for x in element.iter("*"))
            return syntax.structure(_text_of(element)), inline

        def put(written: str | None) -> None:
            if written is not None:
                fill(written)

        typed = next(spellings(parts))
        self.segments.append(Segment(source.sourceline, typed, parts, spellings, structure, put))


def _is_translated(segment: Any, source: Any, target: Any) -> bool:
    """Some tools start a target as a copy of its source."""
    if xliff.is_blank(target):
        return False
    is_copy = "".join(target.itertext()).split() == "".join(source.itertext()).split()
    is_ours = segment.get("subState") == "mt:needs-review"
    return is_ours or not (is_copy and xliff.state_of(segment, target) in xliff.NOT_BEGUN)


class _Reader:
    """Reads the sources of one unit as parts, whose codes are XML."""

    def __init__(self, unit: Any) -> None:
        self._data = xliff.original_data(unit)
        self._protected = _protected_places(unit)

    def parts(self, source: Any, syntax: Syntax) -> Parts:
        """What stands between `<sm translate="no"/>` and its `<em/>` becomes one code."""
        parts: Parts = []
        for is_protected, run in itertools.groupby(self._walk(source, syntax), lambda x: x[0]):
            found = [part for _, part in run]
            if is_protected:
                kinds = [part.kind for part in found if isinstance(part, Code)]
                depths = list(itertools.accumulate((x == "open") - (x == "close") for x in kinds))
                is_whole = depths and min(depths) == depths[-1] == 0  # and so may move
                [escaped, *_] = syntax.spellings(found)
                found = [Code("word" if is_whole else "cut", segments.joined(escaped, _escape))]
            parts += found
        return parts

    def _walk(self, element: Any, syntax: Syntax) -> Iterator[tuple[bool, str | Code]]:
        """Each part of `element`, and whether it is protected."""

        def of_text(text: str | None, place: tuple[Any, str]) -> Iterator[tuple[bool, str | Code]]:
            if inherited(element, f"{XML}space") != "preserve":  # an indent is the file's layout
                text = re.sub(r"(?<=\S)[ \t]*\n[ \t]+(?=\S)", " ", text or "")
            for x in syntax.parts(text or ""):
                part = x if isinstance(x, str) else Code(x.kind, _escape(x.original))
                yield place in self._protected, part

        yield from of_text(element.text, (element, "start"))
        for child in element:
            at_start, at_end = ((child, side) in self._protected for side in ("start", "end"))
            if _holds_text(child):
                cuts = [Code("cut", "")] * (child.get("mtype") == "seg")
                start, end = _tags_of(child)
                yield from ((at_start, x) for x in (*cuts, Code("open", start)))
                yield from self._walk(child, syntax)
                yield from ((at_end, x) for x in (Code("close", end), *cuts))
            else:
                yield at_start or at_end, Code(_kind_of(child, self._data), _xml_of(child))
            yield from of_text(child.tail, (child, "end"))


def _protected_places(unit: Any) -> set[tuple[Any, str]]:
    """The starts and ends of elements after which an `<sm translate="no"/>` is in force.

    It may end in another element, or in a later segment.
    """
    places, opened = set(), set()
    for source in unit.iterfind("*/{*}source"):
        for side, element in etree.iterwalk(source, ("start", "end", "comment", "pi")):
            side = "start" if side == "start" else "end"
            if side == "end" and name_of(element) == "em":
                opened.discard(element.get("startRef"))
            elif name_of(element) == "sm" and element.get("translate") == "no":
                opened.add(element.get("id"))
            if opened:
                places.add((element, side))
    return places


def _is_protected(element: Any) -> bool:
    return element.get("translate") == "no" or element.get("mtype") == "protected"


def _holds_text(element: Any) -> bool:
    return name_of(element) in _HOLDS_TEXT and not _is_protected(element)


def _kind_of(element: Any, data: Mapping[str, str]) -> segments.Kind:
    name = name_of(element)
    if name in _OPENS or name in _CLOSES:
        return "open" if name in _OPENS else "close"
    if name not in inline_codes.STANDS_ALONE:
        return "word" if name and _is_protected(element) else "mark"
    code = inline_codes.native_code(element, data)
    if inline_codes.is_placeholder(code):
        may_move = element.get("canReorder", "yes") == "yes" and not is_positional(code)
        return "word" if may_move else "slot"
    return segments.tag_code(code).kind


def _text_of(element: Any) -> str:
    """The message as a program would see it, with U+FFFC for each native code."""
    inside = ((_text_of(x) if _holds_text(x) else "\ufffc") + (x.tail or "") for x in element)
    return (element.text or "") + "".join(inside)


def _escape(text: str) -> str:
    return saxutils.escape(text, {"\r": "&#13;"})


def _xml_of(element: Any) -> str:
    return etree.tostring(element, encoding="unicode", with_tail=False)


def _tags_of(element: Any) -> tuple[str, str]:
    shell = etree.Element(element.tag, element.attrib, element.nsmap)
    shell.text = ""
    start, _, end = _xml_of(shell).partition("><")
    return f"{start}>", f"<{end}"


def _parsed(typed: str) -> Any:
    return etree.fromstring(f"<target>{typed}</target>")


def _fill_new_target(source: Any, typed: str) -> None:
    segment = source.getparent()
    target = segment.find("{*}target")
    if target is None:
        target = etree.SubElement(segment, etree.QName(etree.QName(source).namespace, "target"))
        source.addnext(target)
        before = source.getprevious()
        target.tail, source.tail = source.tail, segment.text if before is None else before.tail
        if space := source.get(f"{XML}space"):
            target.set(f"{XML}space", space)
    _fill(target, target, typed)


def _fill(target: Any, place: Any, typed: str) -> None:
    """Write into `place`, which is `target` or a sentence of it, and ask for a review."""
    segment, content = target.getparent(), _parsed(typed)
    place.text, place[:] = content.text, list(content)
    if name_of(segment) == "segment":
        segment.attrib.update({"state": "initial", "subState": "mt:needs-review"})
    else:
        target.attrib.update(
            {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
        )
        if segment.get("approved"):
            segment.set("approved", "no")
