"""A glossary from a table, a workbook or a term base."""

import re
import warnings
from collections.abc import Mapping

from keras_transformer.corpora import formats, headers
from keras_transformer.corpora.pairs import read_pairs, refuse_pipe
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair, clean

_HEADING = re.compile(r"(?i)(source |target )?(term|word)s?|translations?")
_NOTES = re.compile(r"(?i)source|reference|text|sentence|phrase|segment|original|language")


def read_glossary(
    glossary: PathLike | Mapping[str, str] | None, encoding: str = "utf-8"
) -> Mapping[str, str] | None:
    """The terms of a file, and their translations.

    The file may have any format that `read_pairs` takes. What is no path is returned as it is.
    """
    if glossary is None or isinstance(glossary, Mapping):
        return glossary
    if not isinstance(glossary, str) and not hasattr(glossary, "__fspath__"):
        raise InputError("A glossary is a dict of terms and their translations, or a file's path.")
    try:
        pairs = _pairs(glossary, encoding)
    except InputError as error:  # the flags that describe a corpus do not apply here
        cause = re.split(r"(?<=\.) (?=[^.]*--(?:columns|pairs-format|source))", str(error))
        mend = " A glossary has one column or language for terms, and one for translations."
        message = cause[0].replace("--encoding", "--glossary-encoding")
        raise InputError(message + mend * (len(cause) > 1)) from None
    terms: dict[str, str] = {}
    for source, target in filter(any, pairs):
        if not (source and target):
            raise InputError(
                f"{glossary}: {source or target!r} stands alone in its row. Add a tab and its "
                "translation, or delete the row."
            )
        if terms.setdefault(source, target) != target:
            raise InputError(
                f"{glossary} gives {source!r} as {terms[source]!r} and as {target!r}. Keep one."
            )
    if not terms:
        raise InputError(f"{glossary} has no terms.")
    return terms


def _pairs(path: PathLike, encoding: str) -> list[Pair]:
    refuse_pipe(path)
    if (numbered := formats.open_rows(path, encoding)) is None:
        return list(read_pairs(path, encoding=encoding))
    rows = [[clean(cell) for cell in row] for _, row in numbered]
    full = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
    if not full:
        raise InputError(f"{path} has no row with a term and its translation.")
    for index in full[:3]:  # a title may fill more than one cell
        if columns := _named_columns(path, rows[index], is_first=index == full[0]):
            rows = [row for row in rows[index + 1 :] if row != rows[index]]
            break
    else:
        used = sorted({i for index in full for i, cell in enumerate(rows[index]) if cell})
        numbers = [rows[index][used[0]].isdecimal() for index in full]
        columns = used[1:3] if len(used) > 2 and all(numbers) else used[:2]
        rows = rows[next(index for index, row in enumerate(rows) if len(row) > 1) :]
    cells = ([row[i] if i < len(row) else "" for i in columns] for row in rows)
    return [(source, target) for source, target in cells]


def _named_columns(path: PathLike, row: list[str], is_first: bool) -> list[int] | None:
    """The columns of the terms and of their translations, if `row` is a header."""
    if sides := headers.named_sides(row):
        return [row.index(side) for side in sides]
    headings = [i for i, cell in enumerate(row) if _HEADING.fullmatch(cell)]
    if len(headings) > 1:
        return sorted(headings[:2], key=lambda i: row[i].lower().startswith(("target", "transl")))
    names = [i for i, cell in enumerate(row) if cell.casefold() != "id" or len(row) == 2]
    known = [i for i in names if i in headings or headers.is_known_name(row[i])]
    if len(known) < 2 and headers.names_languages(row, above_sentences=False):
        known = [i for i in names if headers.may_be_language(row[i])]
    # Further down, "English" and "Englisch" are a term and its translation.
    if len(known) < 2 or not (is_first or all(len(row[i].split("-")[0]) == 2 for i in known)):
        return None
    source, target, *others = (row[i] for i in known)
    if more := [name for name in others if not _NOTES.search(name)]:
        raise InputError(
            f"{path} has columns for {', '.join([source, target, *more])}. Keep two, or rename "
            "the two that you mean to source and target."
        )
    warnings.warn(
        f"{path}: {source}, {target} is taken as its header, so its terms go from {source} to "
        f"{target}.",
        stacklevel=4,
    )
    return known[:2]
