"""The rows of an xlsx workbook."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from keras_transformer.corpora.opening import open_bytes
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS

MAX_STRING_BYTES = 1_000_000_000  # a workbook's texts are in one table, which is held in memory
MAX_ROWS = 1 << 20  # Excel's. Other programs write more rows, but leave no gap that is longer
_BLOCK_BYTES = 10 * MAX_LINE_CHARACTERS  # more than the XML of a cell within the limit
_LONG_CELL = f"a cell is over the limit of {MAX_LINE_CHARACTERS:,} characters"
Row = tuple[int, list[str]]


class Workbook:
    """The first visible sheet with two columns, and any later one that has the same first row."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        _check_size(path)
        with self._open() as book:
            firsts = {sheet.title: _first_pair(sheet) for sheet in book.worksheets}
            visible = [s.title for s in book.worksheets if s.sheet_state == "visible"]
        used = [title for title in visible if firsts[title]]
        if not used:
            raise InputError(f"{path} has no sheet with two columns of text.")
        self.titles = [title for title in used if firsts[title] == firsts[used[0]]]
        if others := [title for title in used if title not in self.titles]:
            warnings.warn(
                f"{path}: the sheet {used[0]!r} is read, but not {', '.join(map(repr, others))}. "
                "Give those the same header, or save each as a file.",
                stacklevel=3,
            )
        self.kind = f"the sheet{'s' * (len(self.titles) > 1)} {', '.join(map(repr, self.titles))}"

    def rows(self) -> Iterator[Row]:
        """Yield the number and the cells of each row."""
        with self._open() as book:
            for title in self.titles:
                yield from _rows(book[title])

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        import openpyxl  # slow to import

        with open_bytes(self.path) as file:
            try:
                with warnings.catch_warnings(action="ignore"):  # about styles and the like
                    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
                yield book
            except InputError as error:
                raise InputError(f"{self.path}: {error}.") from None
            except (KeyError, IndexError, ValueError, TypeError, SyntaxError) as error:
                raise InputError(
                    f"{self.path} is not a valid xlsx workbook ({error}). Save it again."
                ) from None


def _check_size(path: PathLike) -> None:
    """Refuse too much text before the parser, which would take it all into memory."""
    with open_bytes(path) as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        held = sum(x.file_size for x in members if not x.filename.startswith("xl/worksheets/"))
        if held > MAX_STRING_BYTES:
            raise InputError(f"{path} unpacks to over the limit of 1 GB. Save it as CSV.")
        for member in (x for x in members if x.filename.endswith(".xml")):
            with archive.open(member) as xml:
                while len(block := xml.read(_BLOCK_BYTES)) == _BLOCK_BYTES:
                    only_runs = b"</r>" in block and not (b"</si>" in block or b"</is>" in block)
                    if only_runs or b"<" not in block:  # one text, with or without formatting
                        raise InputError(f"{path}: {_LONG_CELL}.")


def _first_pair(sheet: Any) -> list[str]:
    filled = (list(filter(None, row)) for _, row in itertools.islice(_rows(sheet), 200))
    return next((row for row in filled if len(row) > 1), [])


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs write wrong ones
    last = 0
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if not cells:  # openpyxl makes these up for a gap in the rows' numbers
            if number - last > MAX_ROWS:
                raise InputError(f"a row lies beyond Excel's limit of {MAX_ROWS:,} rows")
            continue
        last, row = number, [_text(cell) for cell in cells]
        if max(map(len, row)) > MAX_LINE_CHARACTERS:
            raise InputError(f"in row {number}, {_LONG_CELL}")
        while row and not row[-1]:
            row.pop()
        yield number, row


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # such as #N/A
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"
    return re.sub("_x00[01][0-9A-F]_", " ", str(value))  # how Excel writes CR and its like
