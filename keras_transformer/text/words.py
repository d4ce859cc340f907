"""Cutting a corpus's texts into words quickly. RE2's Python binding is slow for each match."""

import re
from collections.abc import Iterable

import regex

from keras_transformer.text import patterns

# What fewer different texts have is rare, and may be private. No model folder lists it.
LEAST_TEXTS = 3

_WORD = regex.compile(
    "(" + re.sub(r"\\x\{(\w+)\}", lambda code: chr(int(code[1], 16)), patterns.WORD) + ")"
)
_ASCII_WORD = re.compile(r"([A-Za-z0-9]+(?:_+[A-Za-z0-9]+)*)")


def different(texts: Iterable[str]) -> list[str]:
    """One of each set of `texts` that differ only in case, spaces and the usual punctuation."""
    return list(
        {text.lower().encode().translate(None, b" .,;:!?'\"()-"): text for text in texts}.values()
    )


def split_words(text: str) -> list[str]:
    """The parts of `text`, with each match of `patterns.WORD` at an odd place."""
    return (_ASCII_WORD if text.isascii() else _WORD).split(text)
