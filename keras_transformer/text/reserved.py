"""The reserved tokens, which stand in for protected spans and glossary terms inside the model.

Each is one of Unicode's noncharacters, with a piece of its own in the vocabulary.
"""

import itertools
from typing import NamedTuple

from keras_transformer.text.strings import Array, Strings


class Family(NamedTuple):
    """The tokens for one kind of span. A sentence uses them from the first on."""

    tokens: str
    ordered: bool  # whether they must come out in the order in which they went in


def _characters(first: int, count: int) -> str:
    return "".join(map(chr, range(first, first + count)))


WORDS = Family(_characters(0xFDD1, 12), ordered=False)  # what takes the place of a word
SLOTS = Family(_characters(0xFDDD, 6), ordered=True)  # the same, like %s, whose order matters
MARKS = Family(_characters(0xFDE3, 12), ordered=True)  # tags and emoji, which stand beside words
FAMILIES = (WORDS, SLOTS, MARKS)
TOKENS = "".join(family.tokens for family in FAMILIES)
# For each token, whether it must wait for the one before it.
WAITS = tuple(itertools.chain(*([False] + [f.ordered] * (len(f.tokens) - 1) for f in FAMILIES)))
HOLE = "\ufdef"  # the place of a span that has no token. It never reaches the model


def seat_marks(ops: Strings, text: Array) -> Array:
    """Attach each mark to what precedes it: `a <b>dog` becomes `a<b> dog`.

    A word's pieces then are the same with a mark before it as without.
    """
    marks = f"{MARKS.tokens}{HOLE}"
    text = ops.sub(text, f"(^| )([{marks}]+)([^ .,;:!?){marks}])", r"\1\2 \3")
    return ops.sub(text, f" +([{marks}])", r"\1")
