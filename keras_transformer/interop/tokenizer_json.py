"""The SentencePiece model in a T5's tokenizer.json, which is all that transformers 5 saves."""

import base64
import re
from typing import Any

from keras_transformer.text.tokenizers import model_file


def to_sentencepiece(tokenizer: dict[str, Any]) -> bytes:
    """A model that cuts text in the same way. A ValueError says why there is none."""
    model, message = tokenizer["model"], model_file.parsed(b"")
    if not isinstance(model["vocab"], list) or model.get("byte_fallback"):
        raise ValueError("it is no Unigram model without bytes")
    added = [token["content"] for token in tokenizer["added_tokens"] if not token["special"]]
    if added:
        raise ValueError(f"it has added tokens, such as {added[0]!r}")

    pieces = list(model["vocab"])
    while re.fullmatch(r"<extra_id_\d+>", pieces[-1][0]):  # the blanks of pretraining
        pieces.pop()
    types = {"<pad>": model_file.CONTROL, "</s>": model_file.CONTROL, "<unk>": model_file.UNKNOWN}
    for piece, score in pieces:
        message.pieces.add(piece=piece, score=score, type=types.get(piece, model_file.NORMAL))

    # Steps that tidy spaces need no counterpart: SentencePiece does that by default.
    normalizer = tokenizer["normalizer"] or {"normalizers": []}
    for step in normalizer.get("normalizers", [normalizer]):
        if step["type"] == "Precompiled":
            message.normalizer_spec.charsmap = base64.b64decode(step["precompiled_charsmap"])
        elif step["type"] != "Strip" and step.get("pattern") != {"Regex": " {2,}"}:
            raise ValueError(f"its normalizer has a step {step['type']}")
    return message.SerializeToString()
