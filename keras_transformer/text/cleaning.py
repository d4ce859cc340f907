"""What counts as one sentence of text."""

import re

Pair = tuple[str, str]  # a source and its target
MAX_LINE_CHARACTERS = 1_000_000

# What `str.splitlines` would break at. Only LF ends a line; these count as spaces within one.
_BREAKS = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def clean(text: str) -> str:
    """Make one sentence of `text`: line breaks become spaces, and the ends are trimmed."""
    return _BREAKS.sub(" ", text).replace("\ufeff", "").strip()
