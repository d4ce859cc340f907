"""Tab-separated text and CSV: finding the delimiter, the header and the two columns."""

import collections
import csv
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator

from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

DELIMITERS = {"tsv": "\t", "quoted-tsv": "\t", "csv": ",", "semicolon": ";"}

_SIDES = [("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")]
_LANGUAGE_CODES = frozenset(
    """
    af am ar az be bg bn bs ca cs cy da de el en eo es et eu fa fi fr ga gl gu ha he hi hr
    hu hy id is it ja ka kk km kn ko la lt lv mk ml mn mr ms mt my nb ne nl nn no pa pl pt
    ro ru si sk sl sq sr sv sw ta te th tl tr uk ur uz vi yo zh zu ara ces cmn deu eng fra
    fre ger hin ita jpn kor nld pol por rus spa tur ukr zho
    """.split()
)
_COLUMN_WORDS = frozenset(
    """
    language phrase segment translated source target src tgt trg input output text
    sentence sentences translation original reference english german french spanish
    italian portuguese dutch russian czech polish turkish arabic hindi chinese japanese
    korean deutsch englisch français anglais español inglés 中文 英文
    """.split()
)
_NAME = re.compile(r"[^\W\d][\w-]*")
_METADATA = re.compile(r"[\d.,:/ +-]+|[\w.:/#-]*\w", re.ASCII)


def detect_delimiter(path: PathLike, sample: list[str]) -> str:
    """Name the format of the non-blank lines `sample`."""
    if 2 * sum("\t" in line for line in sample) > len(sample):
        if _looks_quoted(sample):
            raise InputError(
                f"{path} is tab-separated, but quoted as spreadsheets do it. Choose with "
                "--pairs-format quoted-tsv, or --pairs-format tsv if the quotes are text."
            )
        return "tsv"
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


def _looks_quoted(sample: list[str]) -> bool:
    """Whether all quotes enclose cells, and either are doubled inside one or enclose every one."""
    cells = [cell for line in sample for cell in line.split("\t") if cell]
    quoted = [cell for cell in cells if '"' in cell]
    if not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in quoted):
        return False
    return 2 < len(quoted) == len(cells) or any('"' in cell[1:-1] for cell in quoted)


def _agreement(sample: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest width above one."""
    rows = csv.reader((line.replace("\r", " ") for line in sample), delimiter=delimiter)
    try:
        widths = [len(row) for row in rows]
    except csv.Error:
        return 0
    counts = collections.Counter(width for width in widths if width > 1)
    return max(counts.values(), default=0) / len(widths)


def named_sides(names: list[str]) -> list[str] | None:
    """The two of `names` that say that they are the source and the target, if any do."""
    folded = {name.strip().casefold(): name for name in names}
    sides = (side for side in _SIDES if folded.keys() >= set(side))
    return next(([folded[source], folded[target]] for source, target in sides), None)


def find_column(path: PathLike, name: str, names: list[str]) -> int:
    """The index of the column that `name` gives by its name or its position from 1."""
    folded = [other.strip().casefold() for other in names]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if folded.count(name.strip().casefold()) != 1:
        shown = ", ".join(repr(other[:30]) for other in names[:12])
        raise InputError(
            f"{path} does not have one column {name}: its first row is {shown}. "
            "--columns takes names from the header, or positions from 1."
        )
    return folded.index(name.strip().casefold())


class Table:
    """A delimited file, with the layout that its first rows show."""

    def __init__(
        self,
        path: PathLike,
        encoding: str,
        format: str,
        wanted: list[str] | None,
        header: bool | None,
    ) -> None:
        self.path, self.encoding, self.delimiter = path, encoding, DELIMITERS[format]
        self.quotes_are_text = format == "tsv"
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

        kind = {"\t": "tab-separated", ",": "CSV", ";": "CSV with semicolons"}[self.delimiter]
        self.sides = [self.header[i].strip() for i in self.columns] if self.header else []
        source, target = self.sides or [str(i + 1) for i in self.columns]
        self.notes = [f"{kind}, from column {source} to column {target}"]
        # Where next to no row has a third column, a further tab is more likely part of the text.
        wide = sum(any(map(str.strip, row[2:])) for row in rows[self.skip :])
        self.two_columns = wanted is None and self.width == 2 and 20 * wide <= len(rows)
        self.dropped: collections.Counter[str] = collections.Counter()
        if self.skip:
            self.notes.append(f"title and header rows skipped: {self.skip}")

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the two cells of each data row. A missing cell is blank."""
        self.dropped.clear()
        for number, row in itertools.islice(self._rows(), self.skip, None):
            if row == self.header:  # repeated where files were joined
                continue
            if self.delimiter != "\t" and any(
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
        lines = read_lines(self.path, self.encoding)
        if self.quotes_are_text:
            rows: Iterable[tuple[int, list[str]]] = enumerate((x.split("\t") for x in lines), 1)
        else:
            rows = self._csv_rows(lines)
        return ((number, row) for number, row in rows if any(map(str.strip, row)))

    def _csv_rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=self.delimiter, strict=True, skipinitialspace=True)
        start = 1
        try:
            for row in reader:
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {start}: not valid CSV ({error}). "
                "A quoted field must be closed, and a quote inside it doubled."
            ) from None

    def _find_header(
        self, sample: list[tuple[int, list[str]]], wanted: list[str] | None, header: bool | None
    ) -> int | None:
        rows = [[cell.strip().casefold() for cell in row] for _, row in sample]
        full = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
        names = {name.casefold() for name in wanted or () if not name.isdecimal()}
        for index in full[: 5 if names else 3]:  # a title may fill more than one cell
            if names <= set(rows[index]) if names else has_known_names(rows[index]):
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
        if wanted := wanted or named_sides(self.header or []):
            names = self.header or max(data, key=len)
            if self.header is None and not all(name.isdecimal() for name in wanted):
                raise InputError(f"With --no-header, --columns takes positions, not {wanted}.")
            columns = [find_column(self.path, name, names) for name in wanted]
            if columns[0] == columns[1]:
                raise InputError(f"--columns names column {columns[0] + 1} twice.")
            return columns
        width = len(self.header) if self.header else self.width
        cells = [[row[i].strip() for row in data if i < len(row)] for i in range(width)]
        used = [i for i in range(width) if any(cells[i])]
        if len(used) <= 2:
            return used if len(used) == 2 else [0, 1]
        known = [i for i in used if self.header and _is_known_name(self.header[i])]
        known = [i for i in known if self.header and self.header[i].strip().casefold() != "id"]
        if len(known) == 2:
            return known
        for i in used[:2]:
            if _is_metadata(cells[i]):
                raise InputError(
                    f"{self.path} has {width} columns, and column {i + 1} may not hold sentences. "
                    "Pick the source and the target with --columns, as in --columns 2,3."
                )
        return used[:2]


def _is_known_name(cell: str) -> bool:
    """Whether `cell` reads like `en`, `de_DE`, `text_en`, `Source text` or `English (US)`."""
    cell = cell.strip().casefold()
    words = [word.rstrip("12") for word in re.split(r"[\s_()/-]+", cell.strip(")"))]
    if re.fullmatch(r"[a-z]{2,3}([_-][a-z]{2,4})?", cell) and words[0] in _LANGUAGE_CODES:
        return True
    known = [word in _COLUMN_WORDS or word in _LANGUAGE_CODES for word in words]
    enough = all(known) or (len(words) == 2 and cell.endswith(")"))
    return enough and not _COLUMN_WORDS.isdisjoint(words)


def has_known_names(row: list[str]) -> bool:
    """Whether `row` reads like a header: two of its cells name a language or a side."""
    return len(set(filter(_is_known_name, row))) >= 2


def _is_metadata(cells: list[str]) -> bool:
    """Whether a column holds numbers, identifiers or one repeated value instead of sentences."""
    filled = list(filter(None, cells))
    return all(map(_METADATA.fullmatch, filled)) or (len(filled) > 3 and len(set(filled)) == 1)


def _is_words(row: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in row if cell)
