"""XLIFF 1.2 and 2. A segment without a translation gets one, marked as needing review."""

import copy
import functools
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from lxml import etree

from keras_transformer.corpora import inline_codes, xliff, xml_files
from keras_transformer.corpora.xml_files import XML, inherited, name_of
from keras_transformer.documents import messages
from keras_transformer.documents.segments import Code, Document, Parts, Segment, tag_code
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_HOLDS_TEXT = ("g", "pc", "mrk")
_OPENS, _CLOSES = ("bpt", "bx", "sc", "sm"), ("ept", "ex", "ec", "em")


class Xliff(Document):
    """A bilingual file. It names its own encoding."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__()
        self._tree = xml_files.parse(path)
        root = self._tree.getroot()
        if name_of(root) != "xliff":
            raise InputError(f"{path} is XML that starts with <{name_of(root)}>, not XLIFF.")
        for unit in root.iter(*(f"{{*}}{name}" for name in xliff.UNITS)):
            self.language = self.language or xliff.source_language(unit)
            self.target_language = inherited(unit, "target-language") or root.get("trgLang", "")
            if inherited(unit, "translate") != "no":
                for segment in xliff.segments(unit):
                    self._add(segment, xliff.original_data(unit))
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

    def _add(self, segment: Any, data: Mapping[str, str]) -> None:
        source, target = segment.find("{*}source"), segment.find("{*}target")
        if source is None or xliff.is_blank(source):
            return
        text = "".join(source.itertext())
        divided = segment.find("{*}seg-source")
        if not xliff.is_blank(target):  # some tools start a target as a copy of its source
            is_copy = "".join(target.itertext()).split() == text.split()
            is_ours = segment.get("subState") == "mt:needs-review"
            if is_ours or not (is_copy and xliff.state_of(segment, target) in xliff.NOT_BEGUN):
                self.kept += 1
                return None if divided is None else self._add_gaps(divided, target, data)
        last = source if divided is None else divided
        parts = list(_parts(last, data, messages.has_choices(text)))
        self.segments.append(Segment(source.sourceline, parts, functools.partial(_put, last)))

    def _add_gaps(self, source: Any, target: Any, data: Mapping[str, str]) -> None:
        """The sentences that are still blank in a unit whose translation has been begun."""
        sentences = {x.get("mid"): x for x in source.iterfind(".//{*}mrk[@mtype='seg']")}
        for gap in target.iterfind(".//{*}mrk[@mtype='seg']"):
            sentence = sentences.get(gap.get("mid"))
            if sentence is not None and xliff.is_blank(gap) and not xliff.is_blank(sentence):
                parts = list(
                    _parts(sentence, data, messages.has_choices("".join(sentence.itertext())))
                )
                put = functools.partial(_fill, target, gap)
                self.segments.append(Segment(sentence.sourceline, parts, put))


def _parts(element: Any, data: Mapping[str, str], choices: bool) -> Iterator[str | Code]:
    def of_text(text: str | None) -> Parts:
        if inherited(element, f"{XML}space") != "preserve":  # an indented line is the file's layout
            text = re.sub(r"(?<=\S)[ \t]*\n[ \t]+(?=\S)", " ", text or "")
        return messages.message_parts(text or "", choices)

    yield from of_text(element.text)
    for child in element:
        name, kind = name_of(child), child.get("mtype")
        if child.get("translate") == "no" or kind == "protected":
            yield Code("word", child)
        elif name in _HOLDS_TEXT:
            cuts = [Code("cut", "")] * (kind == "seg")
            yield from (*cuts, Code("open", (child, "start")))
            yield from _parts(child, data, choices)
            yield from (Code("close", (child, "end")), *cuts)
        elif name in inline_codes.STANDS_ALONE:
            code = inline_codes.native_code(child, data)
            if inline_codes.is_placeholder(code) and not re.fullmatch(r"%[^$(]*|\{\}", code):
                yield Code("word", child)  # it has a name or a number, so it may move
            else:
                yield Code(tag_code(code).kind, child)
        else:
            yield Code("open" if name in _OPENS else "close" if name in _CLOSES else "mark", child)
        yield from of_text(child.tail)


def _put(source: Any, parts: Parts) -> None:
    segment = source.getparent()
    target = segment.find("{*}target")
    if target is None:
        target = etree.SubElement(segment, etree.QName(etree.QName(source).namespace, "target"))
        source.addnext(target)
        before = source.getprevious()
        target.tail, source.tail = source.tail, segment.text if before is None else before.tail
        if space := source.get(f"{XML}space"):
            target.set(f"{XML}space", space)
    _fill(target, target, parts)


def _fill(target: Any, current: Any, parts: Parts) -> None:
    """Write `parts` into `current`, which is `target` or a sentence of it, and ask for a review."""
    segment = target.getparent()
    current.text, current[:] = None, []
    for part in parts:
        original = part if isinstance(part, str) else part.original
        if isinstance(original, tuple):
            element, side = original
            if side == "start":
                current = etree.SubElement(current, element.tag, element.attrib)
            else:
                current = current.getparent()
        elif not isinstance(original, str):
            current.append(copy.deepcopy(original))
            current[-1].tail = None
        elif len(current):
            current[-1].tail = (current[-1].tail or "") + original
        else:
            current.text = (current.text or "") + original
    if name_of(segment) == "segment":
        segment.attrib.update({"state": "initial", "subState": "mt:needs-review"})
    else:
        target.attrib.update(
            {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
        )
        if segment.get("approved"):
            segment.set("approved", "no")
