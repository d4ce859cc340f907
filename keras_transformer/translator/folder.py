"""The folder in which a translator is stored.

Format 2:
    translator.json   the format version, the kind of tokenizer, and metadata
    model.keras       the model, without an optimiser
    vocabulary.spm    or, for a Marian model, source.spm, target.spm and vocab.json
    preparation.json  what is done to text. Format 1 lacks it, and it follows from the vocabulary
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, replacing_file
from keras_transformer.interop.export_folder import Parts
from keras_transformer.layers.copying import copy_model
from keras_transformer.text.marian_tokenizer import MarianTokenizer
from keras_transformer.text.preparation import FILE, Preparation
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 2
MANIFEST = "translator.json"
_TOKENIZERS = {cls.kind: cls for cls in (Tokenizer, MarianTokenizer)}


def write(folder: Path, parts: Parts) -> None:
    """Write or update `folder`. If that is interrupted, an earlier model there stays whole."""
    model, tokenizer, metadata, preparation = parts
    if not (folder / MANIFEST).exists():
        tokenizer.save(folder)
    preparation.save(folder)
    with replacing_file(folder / "model.keras") as path:
        (copy_model(model) if model.compiled else model).save(path)
    manifest = {"format_version": FORMAT_VERSION, "tokenizer": tokenizer.kind, "metadata": metadata}
    with replacing_file(folder / MANIFEST) as path:
        path.write_text(json.dumps(manifest, indent=2) + "\n")


def read(folder: PathLike, custom_objects: dict[str, Any] | None = None) -> Parts:
    """Open `folder`, of any format so far."""
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        cause = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(
            f"{folder} is not a model folder: {cause}. Give the folder that `train` or "
            "`import-marian` wrote."
        )
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"its format is version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade keras_transformer."
            )
        tokenizer = _TOKENIZERS[manifest["tokenizer"]].load(folder)
        zipfile.ZipFile(folder / "model.keras").close()  # Keras reports a damaged file as missing
        model = keras.saving.load_model(folder / "model.keras", custom_objects, compile=False)
        if manifest["format_version"] == 1:
            preparation = Preparation.for_vocabulary(tokenizer.vocabulary)
        else:
            (folder / FILE).stat()  # in this format it cannot be absent
            preparation = Preparation.load(folder)
        return Parts(model, tokenizer, manifest["metadata"], preparation)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot load the model in {folder}: {_first_cause(error)}") from error


def _first_cause(error: BaseException) -> str:
    """Keras wraps an error in others that print the whole configuration."""
    while isinstance(error, TypeError) and error.__context__ is not None:
        error = error.__context__
    text = str(error).splitlines()[0][:400] if str(error) else ""
    return text if isinstance(error, ValueError | TypeError) else f"{type(error).__name__}: {text}"
