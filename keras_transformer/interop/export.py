"""Choosing an exporter."""

import inspect
from pathlib import Path
from typing import Any

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.interop import ctranslate2, litert, saved_model
from keras_transformer.interop.export_folder import Parts

_WRITERS: dict[str, Any] = {
    "savedmodel": saved_model.write,
    "ctranslate2": ctranslate2.write,
    "litert": litert.write,
}


def export(parts: Parts, folder: PathLike, format: str, **options: Any) -> None:
    """Write a translator's `parts` to `folder`, whole or not at all."""
    if format not in _WRITERS:
        raise InputError(f"The export format is one of {', '.join(_WRITERS)}, not {format}.")
    write = _WRITERS[format]
    known = set(inspect.signature(write).parameters)
    if "decoding" in known:
        known |= set(inspect.signature(DecodingOptions).parameters)
    if unknown := sorted(options.keys() - known):
        raise InputError(f"A {format} export does not take {', '.join(unknown)}.")
    if options.get("quantize") not in (None, "int8"):
        raise InputError(f"`quantize` is 'int8' or None, not {options['quantize']!r}.")
    write(parts, Path(folder), **options)
