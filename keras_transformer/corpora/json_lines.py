"""JSON Lines: one object on each line."""

import collections
import json
from collections.abc import Iterator
from typing import Any

from keras_transformer.corpora import headers
from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair


class Records:
    """The pairs under two keys of each object. The `first` line shows which there are."""

    def __init__(self, path: PathLike, encoding: str, first: str, wanted: list[str] | None) -> None:
        self.path, self.encoding, self.sides = path, encoding, _choose_keys(path, first, wanted)
        self.notes = [f"JSON Lines, from {self.sides[0]} to {self.sides[1]}"]
        self.dropped: collections.Counter[str] = collections.Counter()

    def pairs(self) -> Iterator[Pair]:
        """Yield the two values of each object. A missing one is blank."""
        for number, line in enumerate(read_lines(self.path, self.encoding), start=1):
            if line.strip():
                record = _record(self.path, f"line {number}", line)
                source, target = (_text(self.path, number, k, record.get(k)) for k in self.sides)
                yield source, target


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
    if line.lstrip().startswith("["):
        raise InputError(f"{path} is a JSON array. Save it as JSON Lines: one object on each line.")
    record = _record(path, "first record", line)
    if wanted is None:
        texts = [key for key, value in record.items() if isinstance(value, str | None)]
        keys = headers.named_sides(list(record)) or texts
        if len(keys) != 2:
            raise InputError(
                f"{path} has the keys {', '.join(record)}. Pick the source and the target with "
                "--columns."
            )
        return keys
    return [list(record)[headers.find_column(path, name, list(record))] for name in wanted]


def _text(path: PathLike, number: int, key: str, value: Any) -> str:
    if isinstance(value, dict | list | bool):
        raise InputError(f"{path}, line {number}: the value of {key} is not text.")
    text = "" if value is None else str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{path}, line {number}: {key} holds half of a surrogate pair.") from None
    return text
