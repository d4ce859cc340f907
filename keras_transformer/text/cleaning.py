"""What counts as one sentence of text."""

import re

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


def normalize(ops: Strings, text: Array, nfc: bool = True) -> Array:
    """Drop soft hyphens and the like, make each run of spaces a plain one, and compose accents."""
    text = ops.sub(text, patterns.INVISIBLE, "")
    text = ops.sub(text, f"{patterns.SPACE}{{2,}}|{patterns.ODD_SPACE}", " ")
    return ops.nfc(text) if nfc else text
