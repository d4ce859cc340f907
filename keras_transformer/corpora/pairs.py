"""Sentence pairs from two parallel files, or from one file that holds both sides."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from keras_transformer.corpora import formats, languages
from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair, clean

FORMATS = formats.AMBIGUOUS


class Pairs:
    """Sentence pairs that are read afresh, as a stream, each time they are iterated.

    Attributes:
        name: How messages call them.
        notes: What the reader decided about the file, such as which row is its header.
        sides: The names of the source and the target, if the file or the files' names give any.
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
        refuse_pipe(path)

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

    return Pairs(f"{source} and {target}", read, sides=languages.in_file_names(source, target))


def read_pairs(
    path: PathLike,
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Pairs:
    """Read a file that holds both sides. It may be a `.gz` file, or the one file in a zip.

    Args:
        path: Tab-separated text, CSV, JSON Lines, xlsx, TMX, TBX, XLIFF or PO, by its
            extension. A file with another extension, or a wrong one, is known by how it starts.
        columns: The source and the target, by name, by language or by position from 1:
            `"en,de"` or `(2, 1)`.
        header: Whether a row of column names precedes the data. By default it is recognised, and
            a doubtful case is refused.
        format: "tsv", "quoted-tsv", "csv", "semicolon" or "jsonl", if the content is ambiguous.
        encoding: Of the text, unless the file itself says.
    """
    names = columns.split(",") if isinstance(columns, str) else columns
    wanted = None if names is None else [str(name).strip() for name in names]
    if wanted is not None and (len(wanted) != 2 or wanted[0] == wanted[1] or not all(wanted)):
        raise InputError(
            f"--columns takes two different columns, as in en,de or 2,1: not {columns}."
        )
    if format not in (None, *FORMATS):
        raise InputError(f"--pairs-format is one of {', '.join(FORMATS)}, not {format}.")
    refuse_pipe(path)
    reader = formats.open_reader(path, encoding, format, wanted, header)
    return Pairs(str(path), reader.pairs, reader.notes, reader.sides, reader.dropped)


def refuse_pipe(path: PathLike) -> None:
    """Refuse what can be read only once."""
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise InputError(f"{path} is a pipe, but a corpus is read more than once. Give a file.")
