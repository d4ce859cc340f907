"""Cutting a paragraph into sentences, and joining their translations."""

import unicodedata
from collections.abc import Sequence

import sentencex


def split_sentences(text: str, language: str = "en") -> list[str]:
    """The sentences of `text`. `language` selects the abbreviations that do not end one."""
    return [part.strip() for part in sentencex.segment(language, text) if part.strip()]


def join_sentences(sentences: Sequence[str]) -> str:
    """Join with spaces, but with none after the full-width marks of Chinese and Japanese."""
    parts = []
    for sentence in filter(None, sentences):
        last = sentence[-1]
        wide = unicodedata.east_asian_width(last) in "WF" and unicodedata.category(last)[0] == "P"
        parts.append(sentence if wide else sentence + " ")
    return "".join(parts).removesuffix(" ")
