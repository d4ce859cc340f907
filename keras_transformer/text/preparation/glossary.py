"""Finding a glossary's terms in a sentence: whole words, the longest match first."""

import functools
import re

from keras_transformer.errors import InputError
from keras_transformer.text import patterns
from keras_transformer.text.cleaning import normalize
from keras_transformer.text.reserved import HOLE
from keras_transformer.text.strings import PYTHON, Array, Strings

MAX_TERM_UNITS = 64
StringPairs = tuple[tuple[str, str], ...]


def units_of(ops: Strings, text: Array) -> Array:
    """`text` cut into words and single other characters."""
    return ops.units(text, f"{patterns.WORD}|(?s:.)")


class Glossary:
    """Terms and their translations. A term in lower case matches in any case.

    One with a capital matches as it is written, and all in capitals.

    Args:
        entries: Each term and its translation.
        markup: The pattern of what is a span in any sentence.
        tokens: That of what may be one.
        replacements: Those that `normalize` makes in a sentence.
    """

    def __init__(
        self, entries: StringPairs, markup: str, tokens: str, replacements: StringPairs
    ) -> None:
        self.table: dict[str, str] = {}
        lengths: set[int] = set()
        for source, target in entries:
            if not (isinstance(source, str) and isinstance(target, str)):
                raise InputError(f"A glossary holds text, not {source!r}: {target!r}.")
            term = normalize(PYTHON, source, replacements=replacements).strip()
            if not (term and target.strip()):
                raise InputError(f"A glossary entry has a blank side: {source!r}, {target!r}.")
            if self.table.setdefault(term, target) != target:
                raise InputError(
                    f"The glossary gives {term!r} as {self.table[term]!r} and as {target!r}. "
                    "Keep one."
                )
            # In a sentence, a span is one unit, and so are several that touch.
            shortest = PYTHON.sub(term, f"{markup}|{tokens}", HOLE)
            shortest = re.sub(f"{HOLE}(?: ?{HOLE})+", HOLE, shortest)
            least, most = (len(units_of(PYTHON, form)) for form in (shortest, term))
            lengths.update(range(least, most + 1))
            if max(lengths) > MAX_TERM_UNITS:
                raise InputError(
                    f"The glossary's term {term[:40]!r}… is over the limit of {MAX_TERM_UNITS} "
                    "words, spaces and marks."
                )
        self.table = {t.upper(): v for t, v in self.table.items()} | self.table
        self.lengths = sorted(lengths, reverse=True)

    def find(self, ops: Strings, units: Array) -> tuple[Array, Array]:
        """By unit: the translation of a term that starts there or "", and if one covers it."""
        targets, covered = ops.where(units == "", units, ""), units == ""
        for length in self.lengths:
            runs = ops.runs(ops.concat([units, ops.array([" "] * (length - 1))]), length)
            found = ops.look_up(runs, self.table)
            found = ops.where(found == "", ops.look_up(ops.lower(runs), self.table), found)
            marks = ops.where(covered, "x", ops.where(found == "", "-", "?"))
            # Left to right, take each match that overlaps neither a longer nor an earlier one.
            taken = ops.sub(ops.join(marks), rf"\?[-?]{{{length - 1}}}", "T" + "x" * (length - 1))
            marks = ops.split(taken, ".")[1::2]
            targets = ops.where(marks == "T", found, targets)
            covered = (marks == "T") | (marks == "x")
        return targets, covered


# A stream is translated in chunks, each with the same glossary.
glossary_of = functools.lru_cache(4)(Glossary)
