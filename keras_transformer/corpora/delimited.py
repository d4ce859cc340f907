"""The rows of tab-separated text and CSV, and which of those a file is."""

import collections
import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from keras_transformer.corpora.headers import has_known_names
from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

DELIMITERS = {"tsv": "\t", "quoted-tsv": "\t", "csv": ",", "semicolon": ";"}
KINDS = {
    "tsv": "tab-separated",
    "quoted-tsv": "tab-separated with a spreadsheet's quotes",
    "csv": "CSV",
    "semicolon": "CSV with semicolons",
}


def rows(path: PathLike, encoding: str, format: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row."""
    lines = read_lines(path, encoding)
    if format == "tsv":
        yield from enumerate((line.split("\t") for line in lines), start=1)
        return
    reader = _csv_rows(lines, DELIMITERS[format])
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: not valid CSV ({error}). "
            "A quoted field must be closed, and a quote inside it doubled."
        ) from None


def is_row(line: str) -> bool:
    """Whether `line` has two cells or more, in any of the formats."""
    readers = (_csv_rows([line], mark) for mark in ",;")
    with contextlib.suppress(csv.Error):
        return "\t" in line or any(len(next(reader)) > 1 for reader in readers)
    return False


def detect(path: PathLike, encoding: str, sample: list[str], has_sentences: bool) -> str:
    """Name the format of a file whose first non-blank lines are `sample`.

    Sentences may all be quotations, but terms are not.
    """
    if len(sample) == 1 and sample[0].count("\r") > 1:
        raise InputError(f"{path} ends its lines with CR alone. Save it with LF or CRLF endings.")
    if 2 * sum("\t" in line for line in sample) > len(sample) or _agreement(sample, "\t") > 0.5:
        return "quoted-tsv" if _is_quoted(path, encoding, sample, has_sentences) else "tsv"
    agreement = {name: _agreement(sample, DELIMITERS[name]) for name in ("csv", "semicolon")}
    best = max(agreement, key=lambda name: agreement[name])
    if agreement[best] <= 0.5:
        raise InputError(
            f"{path} does not have two columns between tabs, commas or semicolons. "
            "For one language in each file, use --source and --target."
        )
    if agreement["csv"] == agreement["semicolon"]:
        raise InputError(
            f"{path} splits into columns at commas and at semicolons alike. "
            "Choose with --pairs-format csv or --pairs-format semicolon."
        )
    return best


def _is_quoted(path: PathLike, encoding: str, sample: list[str], has_sentences: bool) -> bool:
    """Whether the quotes in tab-separated text are a spreadsheet's. Any line may show that."""
    lines = read_lines(path, encoding)
    width = max(line.count("\t") for line in sample) + 1
    broken = doubled = bare = False  # a cell of several lines; "a ""b"" c"; a "b" c
    for line in lines:
        if '"' not in line:
            continue
        reader = csv.reader(_ended(itertools.chain([line], lines)), delimiter="\t", strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return broken and not bare  # if so, reading it names this line
        if reader.line_num > 1:
            # A quotation that goes on in the next pair swallows a tab, or adds a column.
            if len(cells) > width or any("\t" in cell and "\n" in cell for cell in cells):
                return broken and not bare
            broken = True
            continue
        for cell in cells:
            if '"' in cell or "\t" in cell:
                is_enclosed = '"' + cell.replace('"', '""') + '"' in line
                doubled = doubled or (is_enclosed and len(cells) > 1)
                bare = bare or not is_enclosed
    if broken or bare or doubled:
        return broken or not bare
    cells = [cell for line in sample for cell in line.split("\t") if cell]
    if (has_sentences and len(cells) <= 2) or not all(cell[0] == cell[-1] == '"' for cell in cells):
        return False
    if not has_sentences or has_known_names(sample[0].replace('"', "").split("\t")):
        return True
    raise InputError(
        f"{path} is tab-separated, with quotes round every cell. Choose with "
        "--pairs-format quoted-tsv, or --pairs-format tsv if the quotes are text."
    )


def _csv_rows(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(_ended(lines), delimiter=delimiter, strict=True, skipinitialspace=True)


def _ended(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\r", " ") + "\n" for line in lines)


def _agreement(sample: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest width above one."""
    try:
        widths = [len(row) for row in csv.reader(_ended(sample), delimiter=delimiter)]
    except csv.Error:
        return 0
    counts = collections.Counter(width for width in widths if width > 1)
    return max(counts.values(), default=0) / len(widths)
