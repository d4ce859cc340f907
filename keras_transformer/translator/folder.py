"""The folder in which a translator is stored.

Format 3:
    translator.json   the format version, the kind of tokenizer and its checksum, and metadata
    model.keras       the model, without an optimiser
    vocabulary.spm    or, for a Marian model, source.spm, target.spm and vocab.json
    preparation.json  what is done to text. Format 1 lacks it, and it follows from the vocabulary
    shortlist.json    the ids that a search considers by default, unless that is all of them
"""

import hashlib
import json
import operator
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_transformer.files import FORMAT_VERSION, PathLike, write_file
from keras_transformer.interop.export_folder import Parts
from keras_transformer.serialization.class_names import resolve_class
from keras_transformer.serialization.copying import saveable
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator import stored
from keras_transformer.translator.keras_engine import refuse_a_fork
from keras_transformer.translator.stored import MANIFEST

_SHORTLIST = "shortlist.json"


def write(folder: Path, parts: Parts) -> None:
    """Write or update `folder`. If that is interrupted, an earlier model there stays whole."""
    model, tokenizer, metadata, preparation, shortlist = parts
    if not (folder / MANIFEST).exists():
        tokenizer.save(folder)
    preparation.save(folder)
    if shortlist is None:
        (folder / _SHORTLIST).unlink(missing_ok=True)
    else:
        write_file(folder / _SHORTLIST, json.dumps(sorted(shortlist)) + "\n")
    saveable(model).save(folder / "model.keras")
    manifest = {
        "format_version": FORMAT_VERSION,
        "tokenizer": tokenizer.kind,
        "vocabulary_sha256": _checksum(tokenizer),
        "shortlist_weights_sha256": shortlist and _weights_checksum(model),
        "metadata": metadata,
    }
    write_file(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def read(folder: PathLike, custom_objects: dict[str, Any] | None = None) -> Parts:
    """Open `folder`, of any format so far."""
    refuse_a_fork()
    folder = Path(folder)
    manifest = stored.read_manifest(folder / MANIFEST)
    tokenizer = stored.read_tokenizer(folder, manifest.get("tokenizer", "sentencepiece"))
    _check_vocabulary(folder, manifest, tokenizer)
    preparation = stored.read_preparation(folder, manifest)
    with stored.reading(folder / "model.keras") as path:
        with zipfile.ZipFile(path) as archive:  # Keras reports a damaged file as missing
            config = json.loads(archive.read("config.json"))
        with keras.saving.custom_object_scope(custom_objects or {}):
            model = keras.saving.load_model(path, _model_class(config), compile=False)
    made_for = manifest.get("shortlist_weights_sha256")  # a user may have replaced model.keras
    shortlist = None if made_for and made_for != _weights_checksum(model) else _shortlist(folder)
    return Parts(model, tokenizer, manifest["metadata"], preparation, shortlist)


def _model_class(config: dict[str, Any]) -> dict[str, Any]:
    """A user's model class, which is found as its layer classes are: among those imported."""
    name = config.get("registered_name") or config["class_name"]
    if name.startswith("keras_transformer>"):
        return {}
    named = {"class": name, "defined_in": config.get("module") or "__main__"}
    return {name: resolve_class("model_cls", named, keras.Model)}


def _shortlist(folder: Path) -> frozenset[int] | None:
    if not (folder / _SHORTLIST).exists():
        return None
    with stored.reading(folder / _SHORTLIST) as path:
        return frozenset(map(operator.index, json.loads(path.read_bytes())))


def _weights_checksum(model: Any) -> str:
    return hashlib.sha256(keras.ops.convert_to_numpy(model.output_matrix).tobytes()).hexdigest()


def _checksum(tokenizer: Tokenizer) -> str:
    pieces = json.dumps(tokenizer.vocabulary).encode()
    return hashlib.sha256(pieces + tokenizer.source_model + tokenizer.target_model).hexdigest()


def _check_vocabulary(folder: Path, manifest: dict[str, Any], tokenizer: Tokenizer) -> None:
    """Refuse another model's vocabulary. One of the same size would load, and give nonsense."""
    name = (
        "source.spm, target.spm or vocab.json" if tokenizer.kind == "marian" else "vocabulary.spm"
    )
    trained_with = folder / "training" / "vocabulary.spm"
    if "vocabulary_sha256" in manifest:
        if manifest["vocabulary_sha256"] != _checksum(tokenizer):
            cause = f"{name} is not the one that this model was saved with. Put its own back."
            raise stored.cannot_load(folder, cause)
    elif trained_with.is_file() and trained_with.read_bytes() != tokenizer.source_model:
        cause = f"{name} differs from training/vocabulary.spm. Make both the model's own."
        raise stored.cannot_load(folder, cause)
