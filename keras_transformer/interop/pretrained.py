"""Importing a pretrained model in Hugging Face's layout, of whichever family its config names."""

import dataclasses
from collections.abc import Collection
from typing import Any

from keras_transformer.files import PathLike
from keras_transformer.interop import marian, t5
from keras_transformer.interop.checkpoint import Checkpoint
from keras_transformer.interop.export_folder import Parts
from keras_transformer.text.preparation.rules import Preparation

_CONVERTERS: dict[str, Any] = {"marian": marian.convert, "t5": t5.convert}


def load_pretrained(
    name_or_folder: PathLike,
    source_prefix: str | None = None,
    families: Collection[str] = tuple(_CONVERTERS),
) -> Parts:
    """The model, its tokenizer, its origin and licence, and how its text is to be prepared."""
    checkpoint = Checkpoint(name_or_folder)
    if (family := str(checkpoint.config.get("model_type"))) not in families:
        other = "; `import-hf` takes it" if family in _CONVERTERS else ""
        raise checkpoint.refusal([f"model_type is {family}, not {' or '.join(families)}{other}"])
    model, tokenizer, metadata = _CONVERTERS[family](checkpoint, source_prefix or "")
    preparation = Preparation.for_vocabulary(tokenizer.vocabulary)
    preparation = dataclasses.replace(preparation, alphabet=tokenizer.alphabet())
    return Parts(model, tokenizer, checkpoint.metadata() | metadata, preparation)


def load_marian(name_or_folder: PathLike) -> Parts:
    """The same, of a Marian model only."""
    return load_pretrained(name_or_folder, families=["marian"])
