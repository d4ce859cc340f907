"""Importing a pretrained model in Hugging Face's layout, of whichever family its config names."""

import dataclasses
from typing import Any

from keras_transformer.files import PathLike
from keras_transformer.interop import marian, t5
from keras_transformer.interop.checkpoint import Checkpoint
from keras_transformer.interop.export_folder import Parts
from keras_transformer.text.preparation.rules import Preparation

_CONVERTERS: dict[str, Any] = {"marian": marian.convert, "t5": t5.convert}


def load_pretrained(name_or_folder: PathLike, source_prefix: str | None = None) -> Parts:
    """The model, its tokenizer, its origin and licence, and how its text is to be prepared."""
    checkpoint = Checkpoint(name_or_folder)
    if (family := str(checkpoint.config.get("model_type"))) not in _CONVERTERS:
        raise checkpoint.refusal([f"model_type is {family}, not {' or '.join(_CONVERTERS)}"])
    model, tokenizer, metadata = _CONVERTERS[family](checkpoint, source_prefix or "")
    preparation = Preparation.for_vocabulary(tokenizer.vocabulary, tokenizer.source_prefix)
    preparation = dataclasses.replace(preparation, alphabet=tokenizer.alphabet())
    return Parts(model, tokenizer, checkpoint.metadata() | metadata, preparation)
