"""Which format a file of pairs has, and the reader for it."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from keras_transformer.corpora import delimited, po, sheets, tables, tbx, tmx, xliff, xml_files
from keras_transformer.corpora.json_lines import Records
from keras_transformer.corpora.languages import Multilingual
from keras_transformer.corpora.lines import decode_head, read_lines
from keras_transformer.corpora.opening import ZIP, extension_of, open_bytes
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

AMBIGUOUS = (*delimited.DELIMITERS, "jsonl")  # the formats that a user may have to name

_KINDS = {
    **dict.fromkeys([".tmx", ".tbx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"], "xml"),
    **dict.fromkeys([".po", ".pot"], "po"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".tsv", ".tab", ".csv"], "table"),
}
_BY_ROOT = {
    "tmx": ("TMX", tmx.units),
    "xliff": ("XLIFF", xliff.units),
    "martif": ("TBX", tbx.units),
    "tbx": ("TBX", tbx.units),
}


class Reader(Protocol):
    """What each format provides. `Pairs` describes the attributes."""

    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def sides(self) -> Sequence[str]: ...
    @property
    def dropped(self) -> Mapping[str, int]: ...
    def pairs(self) -> Iterator[Pair]: ...


def open_reader(
    path: PathLike, encoding: str, format: str | None, wanted: list[str] | None, header: bool | None
) -> Reader:
    """The reader for `path`. `format` and `header` concern tables only."""
    kind = _kind_of(path, encoding, format)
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
    if (format or kind) == "jsonl":
        return Records(path, encoding, sample[0], wanted)
    format = format or delimited.detect(path, encoding, sample, has_sentences=True)
    rows = functools.partial(delimited.rows, path, encoding, format)
    return tables.Table(
        path, delimited.KINDS[format], rows, delimited.DELIMITERS[format], wanted, header
    )


def open_rows(path: PathLike, encoding: str) -> Iterator[sheets.Row] | None:
    """All the rows of a glossary, if it is a table."""
    kind = _kind_of(path, encoding, None)
    if kind != "table":
        return sheets.Workbook(path).rows() if kind == "xlsx" else None
    format = delimited.detect(path, encoding, _sample(path, encoding), has_sentences=False)
    return delimited.rows(path, encoding, format)


def _kind_of(path: PathLike, encoding: str, format: str | None) -> str:
    """The kind that the extension or the flag names, unless the file starts like another only."""
    extension = extension_of(path)
    if extension in (".srt", ".vtt"):
        raise InputError(f"{path} holds subtitles in one language. translate-file translates them.")
    with open_bytes(path) as file:
        start = file.peek()
    if not start:
        raise InputError(f"{path} is empty.")
    if start.startswith(ZIP):
        return "xlsx"
    head, _ = decode_head(start, encoding)
    first = next((x for x in map(str.strip, head.splitlines()) if x and x[0] != "#"), "")
    is_po = re.match(r'(?:\s*+#[^\r\n]*+)*+\s*+msg(?:id|ctxt) +"', head)
    has_only_stray_commas = not format and "\t" not in first and (is_po or _is_memory(path))
    fits = {
        "xml": lambda: first.startswith(("<?xml", "<!DOCTYPE")) or _is_memory(path),
        "po": lambda: is_po,
        "jsonl": lambda: re.match(r'\[$|\[?\{ *"[^\t]*$', first),
        "table": lambda: delimited.is_row(first) and not has_only_stray_commas,
    }
    named = [kind for kind in (_KINDS.get(extension), format and "table") if kind]
    return next((kind for kind in (*named, *fits) if fits[kind]()), (*named, "table")[0])


def _is_memory(path: PathLike) -> bool:
    try:
        return xml_files.root_name(path) in _BY_ROOT
    except InputError:
        return False


def _sample(path: PathLike, encoding: str) -> list[str]:
    sample = list(itertools.islice(filter(str.strip, read_lines(path, encoding)), 200))
    if not sample:
        raise InputError(f"{path} is empty.")
    return sample
