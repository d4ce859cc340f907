"""Choosing an exporter, and what the exporters share."""

import contextlib
import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.translator import Translator

FORMAT_VERSION = 1
_MODULES = {"savedmodel": "saved_model", "ctranslate2": "ctranslate2", "litert": "litert"}


def export(translator: Translator, folder: PathLike, format: str, **options: Any) -> None:
    """Write `translator` to `folder`, whole or not at all."""
    if format not in _MODULES:
        raise InputError(f"The export format is one of {', '.join(_MODULES)}, not {format}.")
    write = importlib.import_module(f"keras_transformer.interop.{_MODULES[format]}").write
    known = set(inspect.signature(write).parameters)
    if "decoding" in known:
        known |= set(inspect.signature(DecodingOptions).parameters) - {"jit_compile"}
    if unknown := sorted(options.keys() - known):
        raise InputError(f"A {format} export does not take {', '.join(unknown)}.")
    if options.get("quantize") not in (None, "int8"):
        raise InputError(f"`quantize` is 'int8' or None, not {options['quantize']!r}.")
    write(translator, Path(folder), **options)


@contextlib.contextmanager
def export_folder(translator: Translator, folder: Path) -> Iterator[Path]:
    """A `new_folder` that also records the model's metadata, such as its origin and licence."""
    with new_folder(folder) as temporary:
        yield temporary
        record = {"format_version": FORMAT_VERSION, "metadata": translator.metadata}
        (temporary / "export.json").write_text(json.dumps(record, indent=2) + "\n")


def write_sentencepiece_models(tokenizer: Tokenizer, folder: Path) -> None:
    """Write `source.spm` and `target.spm`, which cut text into pieces and join them again."""
    (folder / "source.spm").write_bytes(tokenizer.source_model)
    (folder / "target.spm").write_bytes(tokenizer.target_model)


def write_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Write all that the caller of an ids-to-ids model needs: the pieces' ids too."""
    write_sentencepiece_models(tokenizer, folder)
    special = {name: getattr(tokenizer, name) for name in ("pad_id", "unk_id", "eos_id")}
    (folder / "tokens.json").write_text(json.dumps(special | {"pieces": tokenizer.vocabulary}))
