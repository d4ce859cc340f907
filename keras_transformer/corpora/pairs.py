"""Sentence pairs from two parallel files, or from one TSV, CSV or JSON Lines file."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_transformer.corpora import tables
from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair, clean

FORMATS = (*tables.DELIMITERS, "jsonl")


class Pairs:
    """Sentence pairs that are read afresh, as a stream, each time they are iterated.

    Attributes:
        name: How messages call them.
        notes: What the reader decided about the file, such as which row is its header.
        sides: The names of the source and the target, if the file gives any.
        dropped: The rows that the latest pass could not make a pair of, by reason.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[], Iterator[Pair]],
        notes: Sequence[str] = (),
        sides: Sequence[str] = (),
        dropped: Mapping[str, int] | None = None,
    ) -> None:
        self.name, self._read, self.notes, self.sides = name, read, list(notes), list(sides)
        self.dropped = {} if dropped is None else dropped

    def __str__(self) -> str:
        return f"{self.name} ({'; '.join(self.notes)})" if self.notes else self.name

    def __iter__(self) -> Iterator[Pair]:
        return ((clean(source), clean(target)) for source, target in self._read())


def as_pairs(pairs: Iterable[Pair], name: str) -> Pairs:
    """Wrap a caller's own collection, which must bear being read twice."""
    if isinstance(pairs, Pairs):
        return pairs
    if iter(pairs) is pairs:
        pairs = list(pairs)
    return Pairs(name, pairs.__iter__)


def read_parallel(source: PathLike, target: PathLike, *, encoding: str = "utf-8") -> Pairs:
    """Pair line n of `source` with line n of `target`. Either may be a `.gz` file."""

    for path in (source, target):
        _refuse_pipe(path)

    def read() -> Iterator[Pair]:
        counts, unpaired = [0, 0], False
        for pair in itertools.zip_longest(
            read_lines(source, encoding), read_lines(target, encoding)
        ):
            if None not in pair:
                yield pair
            else:  # blank lines after the end of the other file are harmless
                unpaired = unpaired or bool(clean(pair[0] or pair[1] or ""))
            counts[0] += pair[0] is not None
            counts[1] += pair[1] is not None
        for path, count in zip((source, target), counts, strict=True):
            if not count:
                raise InputError(f"{path} is empty.")
        if unpaired:
            raise InputError(
                f"{source} has {counts[0]} lines but {target} has {counts[1]}. "
                "Each line of one must be the translation of the same line of the other."
            )

    return Pairs(f"{source} and {target}", read)


def read_pairs(
    path: PathLike,
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Pairs:
    """Read a file that holds both sides. It may be a `.gz` file.

    Args:
        path: Tab-separated text, CSV or JSON Lines. The content decides, not the extension.
        columns: The source and the target, by name or by position from 1: `"en,de"` or `(2, 1)`.
        header: Whether a row of column names precedes the data. By default it is recognised, and
            a doubtful case is refused.
        format: "tsv", "quoted-tsv", "csv", "semicolon" or "jsonl", if the content is ambiguous.
        encoding: Of the text.
    """
    names = columns.split(",") if isinstance(columns, str) else columns
    wanted = None if names is None else [str(name).strip() for name in names]
    if wanted is not None and (len(wanted) != 2 or wanted[0] == wanted[1] or not all(wanted)):
        raise InputError(
            f"--columns takes two different columns, as in en,de or 2,1: not {columns}."
        )
    if format not in (None, *FORMATS):
        raise InputError(f"--pairs-format is one of {', '.join(FORMATS)}, not {format}.")
    _refuse_pipe(path)
    sample = list(itertools.islice(filter(str.strip, read_lines(path, encoding)), 200))
    if not sample:
        raise InputError(f"{path} is empty.")
    if len(sample) == 1 and sample[0].count("\r") > 1:
        raise InputError(f"{path} ends its lines with CR alone. Save it with LF or CRLF endings.")
    format = format or _detect_format(path, sample)
    if format == "jsonl":
        keys = _choose_keys(path, sample[0], wanted)
        note = f"JSON Lines, from {keys[0]} to {keys[1]}"
        return Pairs(str(path), lambda: _read_json_lines(path, encoding, keys), [note], keys)
    table = tables.Table(path, encoding, format, wanted, header)
    return Pairs(str(path), table.pairs, table.notes, table.sides, table.dropped)


def _refuse_pipe(path: PathLike) -> None:
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise InputError(f"{path} is a pipe, but a corpus is read more than once. Give a file.")


def _detect_format(path: PathLike, sample: list[str]) -> str:
    objects = sum(line.lstrip().startswith("{") and '":' in line for line in sample)
    if sample[0].strip() == "[" or sample[0].lstrip().startswith('[{"'):
        raise InputError(f"{path} is a JSON array. Save it as JSON Lines: one object on each line.")
    return "jsonl" if 2 * objects > len(sample) else tables.detect_delimiter(path, sample)


def _record(path: PathLike, where: str, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line, parse_constant=lambda _: None)  # NaN marks a missing value
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "too deep or too large")
        raise InputError(f"{path}, {where}: not JSON ({reason}).") from None
    if not isinstance(record, dict):
        raise InputError(f"{path}, {where}: not a JSON object.")
    nested = record.get("translation")
    return nested if isinstance(nested, dict) else record


def _choose_keys(path: PathLike, line: str, wanted: list[str] | None) -> list[str]:
    record = _record(path, "first record", line)
    if wanted is None:
        texts = [key for key, value in record.items() if isinstance(value, str | None)]
        keys = tables.named_sides(list(record)) or texts
        if len(keys) != 2:
            raise InputError(
                f"{path} has the keys {', '.join(record)}. Pick the source and the target with "
                "--columns."
            )
        return keys
    return [list(record)[tables.find_column(path, name, list(record))] for name in wanted]


def _read_json_lines(path: PathLike, encoding: str, keys: list[str]) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if line.strip():
            record = _record(path, f"line {number}", line)
            source, target = (_json_text(path, number, key, record.get(key)) for key in keys)
            yield source, target


def _json_text(path: PathLike, number: int, key: str, value: Any) -> str:
    if isinstance(value, dict | list | bool):
        raise InputError(f"{path}, line {number}: the value of {key} is not text.")
    text = "" if value is None else str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{path}, line {number}: {key} holds half of a surrogate pair.") from None
    return text
