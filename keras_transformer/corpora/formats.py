"""Which format a file of pairs has, by its content, and the reader for it."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from keras_transformer.corpora import delimited, po, sheets, tables, tbx, tmx, xliff, xml_files
from keras_transformer.corpora.json_lines import Records
from keras_transformer.corpora.languages import Multilingual
from keras_transformer.corpora.lines import decode_head, read_lines
from keras_transformer.corpora.opening import ZIP, open_bytes
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

AMBIGUOUS = (*delimited.DELIMITERS, "jsonl")  # the formats that a user may have to name

_XML = re.compile(
    r"\s*(?:<!--(?s:.*?)-->\s*)?<(?:\?xml|!DOCTYPE|(?:\w+:)?(?:tmx|xliff|martif|tbx)[\s>])"
)
_BY_ROOT = {
    "tmx": ("TMX", tmx.units),
    "xliff": ("XLIFF", xliff.units),
    "martif": ("TBX", tbx.units),
    "tbx": ("TBX", tbx.units),
}
_PO = re.compile(r'(?:\s*+#[^\r\n]*+)*+\s*+msg(?:id|ctxt) +"')
_SUBTITLES = re.compile(r"\s*(?:WEBVTT\b|(?:\d+\s+)?[\d:]+[,.]\d+ +--> +\d)")


class Reader(Protocol):
    """What each format provides. `Pairs` describes the attributes."""

    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def sides(self) -> Sequence[str]: ...
    @property
    def dropped(self) -> Mapping[str, int]: ...
    def pairs(self) -> Iterator[Pair]: ...


def kind_of(path: PathLike, encoding: str) -> str:
    """One of "xlsx", "xml", "po" and "text"."""
    with open_bytes(path) as file:
        start = file.peek()
    if start.startswith(ZIP):
        return "xlsx"
    head, _ = decode_head(start, encoding)
    if _SUBTITLES.match(head):
        raise InputError(f"{path} holds subtitles in one language. translate-file translates them.")
    if _XML.match(head) or _XML.match(start.replace(b"\0", b"").decode("latin-1")):
        return "xml"
    return "po" if _PO.match(head) else "text"


def open_reader(
    path: PathLike, encoding: str, format: str | None, wanted: list[str] | None, header: bool | None
) -> Reader:
    """The reader for `path`. `format` and `header` concern tables only."""
    kind = kind_of(path, encoding)
    if kind == "xlsx":
        book = sheets.Workbook(path)
        return tables.Table(path, book.kind, book.rows, None, wanted, header)
    if kind == "po":
        return po.Catalogue(path, encoding, wanted)
    if kind == "xml":
        if (root := xml_files.root_name(path)) not in _BY_ROOT:
            raise InputError(f"{path} is XML that starts with <{root}>, not TMX, TBX or XLIFF.")
        name, units = _BY_ROOT[root]
        return Multilingual(path, name, functools.partial(units, path), wanted)
    sample = _sample(path, encoding)
    format = format or _text_format(path, encoding, sample, has_sentences=True)
    if format == "jsonl":
        return Records(path, encoding, sample[0], wanted)
    rows = functools.partial(delimited.rows, path, encoding, format)
    return tables.Table(
        path, delimited.KINDS[format], rows, delimited.DELIMITERS[format], wanted, header
    )


def open_rows(path: PathLike, encoding: str) -> Callable[[], Iterator[sheets.Row]] | None:
    """What reads all the rows of a glossary, if it is a table."""
    kind = kind_of(path, encoding)
    if kind != "text":
        return sheets.Workbook(path).rows if kind == "xlsx" else None
    format = _text_format(path, encoding, _sample(path, encoding), has_sentences=False)
    return None if format == "jsonl" else functools.partial(delimited.rows, path, encoding, format)


def _sample(path: PathLike, encoding: str) -> list[str]:
    sample = list(itertools.islice(filter(str.strip, read_lines(path, encoding)), 200))
    if not sample:
        raise InputError(f"{path} is empty.")
    return sample


def _text_format(path: PathLike, encoding: str, sample: list[str], has_sentences: bool) -> str:
    objects = sum(line.lstrip().startswith("{") and '":' in line for line in sample)
    if len(sample) == 1 and sample[0].count("\r") > 1:
        raise InputError(f"{path} ends its lines with CR alone. Save it with LF or CRLF endings.")
    if sample[0].strip() == "[" or sample[0].lstrip().startswith('[{"'):
        raise InputError(f"{path} is a JSON array. Save it as JSON Lines: one object on each line.")
    return (
        "jsonl"
        if 2 * objects > len(sample)
        else delimited.detect(path, encoding, sample, has_sentences)
    )
