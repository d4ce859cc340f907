"""What reading a model folder and reading an export share: errors that name the file at fault."""

import contextlib
import json
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece

from keras_transformer.errors import InputError
from keras_transformer.files import FORMAT_VERSION, PathLike
from keras_transformer.text.preparation.rules import FILE, Preparation
from keras_transformer.text.tokenizers.files import load_tokenizer
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

MANIFEST = "translator.json"
EXPORT_MANIFEST = "export.json"
_FAULTS = (OSError, ValueError, TypeError, KeyError, AttributeError, RuntimeError)
_DAMAGE = (json.JSONDecodeError, UnicodeDecodeError, zipfile.BadZipFile, struct.error, EOFError)


def engine_for(folder: Path) -> str:
    """The name of the engine that opens `folder`. Refuses one that none does."""
    if (folder / MANIFEST).is_file():
        return "keras"
    if (folder / EXPORT_MANIFEST).is_file():
        if (folder / "model.bin").exists() or (folder / "config.json").exists():
            return "ctranslate2"
        cause = "it is an export for another runtime"
    else:
        cause = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
    raise InputError(
        f"{folder} is not a model folder: {cause}. Give the folder that `train`, an import or "
        "`export --format ctranslate2` wrote."
    )


def files_of(folder: PathLike) -> list[Path]:
    """The files that a model folder or a CTranslate2 export is loaded from."""
    names = (MANIFEST, EXPORT_MANIFEST, FILE, "model.keras", "model.bin", "config.json")
    patterns = (*names, "shortlist.json", "tokenizer_options.json", "*.spm", "*vocab*.json")
    return [path for pattern in patterns for path in Path(folder).glob(pattern)]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Report whatever goes wrong in the block as a fault of the file at `path`."""
    try:
        if not path.stat().st_size:
            raise EOFError("it is empty")
        yield path
    except FileNotFoundError as error:
        raise cannot_load(path.parent, f"{Path(error.filename or path).name} is missing.") from None
    except _DAMAGE as error:
        cause = f"{path.name} is damaged ({error}). Copy it again."
        raise cannot_load(path.parent, cause) from error
    except _FAULTS as error:
        raise cannot_load(path.parent, f"{path.name}: {_first_cause(error)}") from error


def cannot_load(folder: Path, cause: str) -> InputError:
    """The error for a `folder` that does not open."""
    return InputError(f"Cannot load the model in {folder}: {cause}")


def read_manifest(path: Path) -> dict[str, Any]:
    """The record of a folder's format and metadata."""
    with reading(path):
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"its format is version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade keras_transformer."
            )
        return manifest | {"metadata": dict(manifest["metadata"])}


def read_metadata(folder: Path) -> dict[str, Any]:
    """That of a model folder or a CTranslate2 export, without loading the model."""
    name = MANIFEST if engine_for(folder) == "keras" else EXPORT_MANIFEST
    return read_manifest(folder / name)["metadata"]


def read_tokenizer(folder: Path, kind: str | None) -> Tokenizer:
    """The tokenizer in `folder`."""
    for path in sorted(folder.glob("*.spm")):
        with reading(path):
            try:
                sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
            except RuntimeError:
                raise EOFError("it is not a whole SentencePiece model") from None
    for path in sorted(folder.glob("*vocab*.json")):
        with reading(path):
            json.loads(path.read_bytes())
    try:
        return load_tokenizer(folder, kind)
    except FileNotFoundError as error:
        raise cannot_load(folder, f"{Path(error.filename).name} is missing.") from None
    except _FAULTS as error:
        raise cannot_load(folder, f"its tokenizer: {_first_cause(error)}") from error


def read_preparation(folder: Path, manifest: dict[str, Any]) -> Preparation:
    """What is done to text. Only format 1 has no file for that."""
    with contextlib.nullcontext() if manifest["format_version"] == 1 else reading(folder / FILE):
        return Preparation.load(folder)


def _first_cause(error: BaseException) -> str:
    """Keras wraps an error in others that print the whole configuration."""
    while isinstance(error, TypeError) and error.__context__ is not None:
        error = error.__context__
    text = str(error).splitlines()[0][:400] if str(error) else ""
    return text if isinstance(error, ValueError | TypeError) else f"{type(error).__name__}: {text}"
