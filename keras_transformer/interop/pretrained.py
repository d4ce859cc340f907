"""Importing a pretrained model in Hugging Face's layout, of whichever family its config names."""

from keras_transformer.files import PathLike
from keras_transformer.interop.marian import load_marian


def load_pretrained(name_or_folder: PathLike, source_prefix: str | None = None) -> tuple:
    """The model, its tokenizer, its origin and licence, and how its text is to be prepared."""
    return load_marian(name_or_folder)
