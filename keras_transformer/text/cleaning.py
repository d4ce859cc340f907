"""What counts as one sentence of text."""

import re
from collections.abc import Iterable

from keras_transformer.text import patterns
from keras_transformer.text.strings import Array, Strings

Pair = tuple[str, str]  # a source and its target
MAX_LINE_CHARACTERS = 1_000_000

# What `str.splitlines` would break at. Only LF ends a line; these count as spaces within one.
LINE_BREAK = "\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"
LANGUAGE_TOKEN = r"^>>[\w-]+<<"  # such as >>deu<<, which picks a multilingual Marian's target


def clean(text: str) -> str:
    """Make one sentence of `text`: line breaks become spaces, and the ends are trimmed."""
    return re.sub(LINE_BREAK, " ", text).replace("\ufeff", "").strip()


def clean_each(ops: Strings, texts: Array) -> Array:
    """`clean` for an array, also in a graph."""
    ends = f"^{patterns.SPACE}+|{patterns.SPACE}+$"
    places = ops.find(ops.has(texts, f"{LINE_BREAK}|\ufeff|{ends}"))
    some = ops.sub(ops.sub(ops.take(texts, places), LINE_BREAK, " "), "\ufeff", "")
    return ops.put(texts, places, ops.sub(some, ends, ""))


def normalize(
    ops: Strings, text: Array, nfc: bool = True, replacements: Iterable[tuple[str, str]] = ()
) -> Array:
    """Drop soft hyphens and the like, make each run of spaces a plain one, and compose accents.

    `replacements` are further patterns with their rewrites.
    """
    spaces = f"{patterns.SPACE}{{2,}}|{patterns.ODD_SPACE}"
    for pattern, rewrite in [(patterns.INVISIBLE, ""), (spaces, " "), *replacements]:
        text = ops.sub(text, pattern, rewrite)
    return ops.nfc(text) if nfc else text
