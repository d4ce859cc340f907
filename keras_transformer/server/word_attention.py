"""Cross-attention between the words as they were typed, from that between pieces."""

import difflib
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import regex

if TYPE_CHECKING:
    from keras_transformer.translator.attention_maps import AttentionMaps

# From a letter or digit to the last one before a space, as in a URL. Any other character stands
# alone, and so do a tag and a character of the scripts that have no spaces.
_ALONE = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}，！？：；—<>"
_WORD = regex.compile(rf"</?\w[^<>]*>|[^\W{_ALONE}](?:[^\s{_ALONE}]*[^\W{_ALONE}])?|(?=\S)\X")


def word_attention(text: str, maps: "AttentionMaps") -> dict[str, Any]:
    """The words of `text` and its translation, and for each of the latter its shares of the former.

    It is the mean of all layers and heads, without the end tokens, on which idle heads rest.
    """
    source, in_source = _words(text, maps.source_texts)
    target, in_target = _words(maps.translation, maps.target_texts)
    weights = in_target @ maps.cross.mean(axis=(0, 1)) @ in_source.T  # [target, source]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    return {"source": source, "target": target, "weights": weights.round(3).tolist()}


def _words(text: str, pieces: list[str | None]) -> tuple[list[str], np.ndarray]:
    """The words of `text`, and their shares of each piece, as `[words, pieces]`.

    The model's pieces may differ from the text in case, in quotation marks or by a glossary's
    terms, so the two are aligned character by character.
    """
    words = list(_WORD.finditer(text))
    in_word = np.zeros((len(words), len(text)))
    for row, word in enumerate(words):
        in_word[row, word.start() : word.end()] = 1

    owners = [place for place, piece in enumerate(pieces) for _ in piece or ""]
    read = [character.lower() for character in itertools.chain(*filter(None, pieces))]
    matcher = difflib.SequenceMatcher(None, read, [x.lower() for x in text], autojunk=False)
    member = np.zeros((len(words), len(pieces)))
    for kind, start, stop, first, last in matcher.get_opcodes():
        for offset, owner in enumerate(owners[start:stop]):
            places = [first + offset] if kind == "equal" else range(first, last)
            member[:, owner] += in_word[:, places].sum(axis=1)
    for place, piece in enumerate(pieces):
        if piece is None:
            member[:, place] = member[:, place - 1]
    return [word.group() for word in words], member / np.maximum(member.sum(axis=0), 1)
