"""A glossary from a file of two columns."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from keras_transformer.corpora import tables
from keras_transformer.corpora.lines import read_lines
from keras_transformer.corpora.pairs import read_pairs
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

_HEADINGS = ("term", "terms", "word", "source term", "target term", "translation")


def read_glossary(
    glossary: PathLike | Mapping[str, str] | None, encoding: str = "utf-8"
) -> Mapping[str, str] | None:
    """The terms in the first column of a file, and their translations in the second.

    The file may have any layout that `read_pairs` takes. What is no path is returned as it is.
    """
    if glossary is None or isinstance(glossary, Mapping):
        return glossary
    if not isinstance(glossary, str) and not hasattr(glossary, "__fspath__"):
        raise InputError("A glossary is a dict of terms and their translations, or a file's path.")

    def read(**layout: Any) -> list[Pair]:
        return list(filter(any, read_pairs(glossary, encoding=encoding, **layout)))

    first = next(filter(str.strip, read_lines(glossary, encoding)), "")
    if sides := tables.named_sides(re.split("[\t,;]", first.replace('"', ""))):
        rows = read(columns=sides, header=True)
    else:
        rows = read(columns=(1, 2), header=False)
        if rows and (rows[0][0].lower() in _HEADINGS and rows[0][1].lower() in _HEADINGS):
            rows = rows[1:]
        elif rows and tables.has_known_names(list(rows[0])):
            warnings.warn(f"{glossary}: {', '.join(rows[0])} is taken as its header.", stacklevel=2)
            rows = [row for row in rows if row != rows[0]]
    terms: dict[str, str] = {}
    for source, target in rows:
        if not (source and target):
            raise InputError(
                f"{glossary}: {source or target!r} stands alone in its row. Add a tab."
            )
        if terms.setdefault(source, target) != target:
            raise InputError(
                f"{glossary} gives {source!r} as {terms[source]!r} and as {target!r}. Keep one."
            )
    if not terms:
        raise InputError(f"{glossary} has no terms.")
    return terms
