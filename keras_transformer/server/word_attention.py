"""Cross-attention between whole words, from that between pieces."""

from typing import TYPE_CHECKING, Any

import numpy as np

from keras_transformer.text import patterns
from keras_transformer.text.strings import PYTHON

if TYPE_CHECKING:
    from keras_transformer.translator.attention_maps import AttentionMaps


def word_attention(maps: "AttentionMaps") -> dict[str, Any]:
    """The words of both sides, and for each of the target's its shares of the source's.

    It is the mean of all layers and heads, without the end tokens, on which idle heads rest.
    """
    source, in_source = _words(maps.source_tokens)
    target, in_target = _words(maps.target_tokens)
    weights = in_target @ maps.cross.mean(axis=(0, 1)) @ in_source.T  # [target, source]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    return {"source": source, "target": target, "weights": weights.round(3).tolist()}


def _words(pieces: list[str]) -> tuple[list[str], np.ndarray]:
    """The words, and which pieces each is made of, as `[words, pieces]`."""
    words: list[str] = []
    member = np.zeros((len(pieces), len(pieces)))
    is_open = False  # whether the last word may go on
    for i, piece in enumerate(pieces):
        if piece in ("</s>", "▁"):
            is_open = False
            continue
        if not (is_open and PYTHON.has(piece, f"^(?:{patterns.LETTER}|\\pM)")):
            words.append("")
        words[-1] += piece.lstrip("▁")
        member[len(words) - 1, i] = 1
        is_open = bool(PYTHON.has(piece, f"(?:{patterns.LETTER}|\\pM)$"))
    return words, member[: len(words)]
