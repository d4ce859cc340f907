"""Finding the header and the two columns in the rows of a table."""

import collections
import itertools
import re
import warnings
from collections.abc import Callable, Iterator

from keras_transformer.corpora import headers
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_NAME = re.compile(r"[^\W\d][\w-]*")
_METADATA = re.compile(r"[\d.,:/ +-]+|[\w.:/#-]*\w", re.ASCII)


class Table:
    """Rows of cells, with the layout that the first of them show.

    Args:
        path: For messages.
        kind: The name of the format.
        read: Yields the number and the cells of each row.
        delimiter: What may have split a cell by mistake. None for a workbook.
        wanted: The two columns, by name or by position from 1.
        header: Whether there is one, if the user says.
    """

    def __init__(
        self,
        path: PathLike,
        kind: str,
        read: Callable[[], Iterator[tuple[int, list[str]]]],
        delimiter: str | None,
        wanted: list[str] | None,
        header: bool | None,
    ) -> None:
        self.path, self.read, self.delimiter = path, read, delimiter
        sample = list(itertools.islice(self._rows(), 200))
        if not any(len(row) > 1 for _, row in sample):
            raise InputError(f"{path} has no row with two columns. Check --pairs-format.")
        rows = [row for _, row in sample]
        self.width = collections.Counter(len(r) for r in rows if len(r) > 1).most_common(1)[0][0]
        header_index = None if header is False else self._find_header(sample, wanted, header)
        if header_index is None:  # only rows with no delimiter at all are titles then
            self.skip = next(index for index, row in enumerate(rows) if len(row) > 1)
            self.header = None
        else:
            self.skip, self.header = header_index + 1, rows[header_index]
        self.columns = self._choose_columns(wanted, rows[self.skip :])

        self.sides = [self.header[i].strip() for i in self.columns] if self.header else []
        source, target = self.sides or [str(i + 1) for i in self.columns]
        self.notes = [f"{kind}, from column {source} to column {target}"]
        # Where next to no row has a third column, a further tab is more likely part of the text.
        wide = sum(any(map(str.strip, row[2:])) for row in rows[self.skip :])
        self.two_columns = (
            bool(delimiter) and not wanted and self.width == 2 and 20 * wide <= len(rows)
        )
        self.dropped: collections.Counter[str] = collections.Counter()
        if self.skip:
            self.notes.append(f"title and header rows skipped: {self.skip}")

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the two cells of each data row. A missing cell is blank."""
        self.dropped.clear()
        for number, row in itertools.islice(self._rows(), self.skip, None):
            if row == self.header:  # repeated where files were joined
                continue
            if self.delimiter in (",", ";") and any(
                map(str.strip, row[len(self.header or ()) or self.width :])
            ):
                raise InputError(
                    f"{self.path}, line {number}: {len(row)} fields, where "
                    f"{len(self.header or ()) or self.width} were expected. "
                    f'Put double quotes round a field that holds "{self.delimiter}".'
                )
            if self.two_columns and any(map(str.strip, row[max(2, len(self.header or ())) :])):
                if not self.dropped:
                    warnings.warn(
                        f"{self.path}, line {number}: left out, like any other row with a further "
                        "tab. To keep their first two columns, give --columns 1,2.",
                        stacklevel=2,
                    )
                self.dropped["with a further tab"] += 1
                continue
            source, target = (row[i] if i < len(row) else "" for i in self.columns)
            yield source, target

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, row) for number, row in self.read() if any(map(str.strip, row)))

    def _find_header(
        self, sample: list[tuple[int, list[str]]], wanted: list[str] | None, header: bool | None
    ) -> int | None:
        rows = [[cell.strip().casefold() for cell in row] for _, row in sample]
        full = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
        names = {name.casefold() for name in wanted or () if not name.isdecimal()}
        for index in full[: 5 if names else 3]:  # a title may fill more than one cell
            if names <= set(rows[index]) if names else headers.has_known_names(rows[index]):
                return index
        for place, index in enumerate([] if names else full[:3]):
            below = [rows[other] for other in full[place + 1 : place + 21]]
            above_sentences = not place and 2 * sum(map(_is_words, below)) < len(below)
            if headers.names_languages(sample[index][1], above_sentences):
                return index
        if not full or header or names:
            return full[0] if full else None
        first, others = rows[full[0]], [rows[index] for index in full[1:]]
        if _is_words(first) and others and not any(map(_is_words, others[:20])):
            number, row = sample[full[0]]
            raise InputError(
                f"{self.path}, line {number}: cannot tell if {', '.join(row[:4])} is a header or "
                "a pair. Say which with --header or --no-header."
            )
        return None

    def _choose_columns(self, wanted: list[str] | None, data: list[list[str]]) -> list[int]:
        if wanted := wanted or headers.named_sides(self.header or []):
            names = self.header or max(data, key=len)
            if self.header is None and not all(name.isdecimal() for name in wanted):
                raise InputError(f"With --no-header, --columns takes positions, not {wanted}.")
            columns = [headers.find_column(self.path, name, names) for name in wanted]
            if columns[0] == columns[1]:
                raise InputError(f"--columns names column {columns[0] + 1} twice.")
            return columns
        width = len(self.header) if self.header else self.width
        cells = [[row[i].strip() for row in data if i < len(row)] for i in range(width)]
        used = [i for i in range(width) if any(cells[i])]
        if len(used) <= 2:
            return used if len(used) == 2 else [0, 1]
        titled = [i for i in used if self.header and self.header[i].strip().casefold() != "id"]
        for is_side in (headers.is_known_name, headers.may_be_language):
            if len(known := [i for i in titled if self.header and is_side(self.header[i])]) == 2:
                return known
        for i in used[:2]:
            if _is_metadata(cells[i]):
                raise InputError(
                    f"{self.path} has {width} columns, and column {i + 1} may not hold sentences. "
                    "Pick the source and the target with --columns, as in --columns 2,3."
                )
        return used[:2]


def _is_metadata(cells: list[str]) -> bool:
    """Whether a column holds numbers, identifiers or one repeated value instead of sentences."""
    filled = list(filter(None, cells))
    return all(map(_METADATA.fullmatch, filled)) or (len(filled) > 3 and len(set(filled)) == 1)


def _is_words(row: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in row if cell)
