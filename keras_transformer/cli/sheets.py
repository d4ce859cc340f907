"""Writing rows for a spreadsheet, in which text stays text."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from keras_transformer.cli import streams
from keras_transformer.errors import InputError

_DIALECTS: dict[str, dict[str, Any]] = {
    ".csv": {"quoting": csv.QUOTE_NONNUMERIC},
    ".tsv": {"delimiter": "\t"},
}
# Where a formula could begin. Many spreadsheets split at a semicolon, even between quotes.
_BEFORE_A_FORMULA = re.compile(r'^(?=\s*[=+@-])|(?<=;)(?=[\s"]*[=+@-])|(?<=,)(?==)')


def check_name(path: str) -> None:
    """Refuse a name that does not say which of the formats is meant."""
    if Path(path).suffix.lower() not in (*_DIALECTS, ".jsonl"):
        raise InputError(f"The name {path} must end in .tsv, .csv or .jsonl.")


def write(path: str, rows: list[dict[str, Any]]) -> None:
    """Write `rows`, which have the same keys, in the format of the extension of `path`."""
    suffix = Path(path).suffix.lower()
    with streams.open_output(path) as file:
        if suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            return
        if suffix == ".csv":
            file.write("\ufeff")  # without it, Excel does not read UTF-8
        writer = csv.writer(file, **_DIALECTS[suffix])
        writer.writerow(rows[0])
        writer.writerows([_inert(cell) for cell in row.values()] for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such a text as a formula, unless an apostrophe comes first."""
    return _BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell
