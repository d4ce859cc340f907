"""Opening a CTranslate2 export, of any format so far."""

import json
import struct
from pathlib import Path
from typing import Any

from keras_transformer.files import sha256_of
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator import stored
from keras_transformer.translator.ctranslate2_engine import CTranslate2Engine


def read(folder: Path) -> tuple[CTranslate2Engine, Tokenizer, dict[str, Any], Preparation]:
    """The arguments of `Translator` for the export in `folder`."""
    manifest = stored.read_manifest(folder / stored.EXPORT_MANIFEST)
    with stored.reading(folder / stored.EXPORT_MANIFEST):
        checksums = dict(manifest.get("sha256", {}))  # older exports have none
    for name, checksum in checksums.items():
        with stored.reading(folder / Path(name).name) as path:
            if sha256_of(path) != checksum:
                raise EOFError("its checksum is not the one in export.json")
    with stored.reading(folder / "config.json") as path:
        json.loads(path.read_bytes())
    tokenizer = stored.read_tokenizer(folder, None)
    with stored.reading(folder / "shared_vocabulary.json") as path:
        if json.loads(path.read_bytes()) != tokenizer.vocabulary:
            raise ValueError("it does not have the pieces of source.spm. One is another model's.")
    preparation = stored.read_preparation(folder, manifest)
    with stored.reading(folder / "model.bin") as path:
        positions = manifest.get("max_seq_len") or _count_positions(path)
        engine = CTranslate2Engine(folder, tokenizer, positions)
    return engine, tokenizer, manifest["metadata"], preparation


def _count_positions(path: Path) -> int:
    """The rows of the table of positions, for an export whose manifest does not give them."""
    with open(path, "rb") as file:

        def take(layout: str) -> tuple[Any, ...]:
            return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))

        take(f"{take('IH')[1]}sI")  # the version, and the name and revision of the architecture
        for _ in range(*take("I")):
            name, rank = take(f"{take('H')[0]}sB")
            *shape, _, size = take(f"{rank}IBI")
            if b"position_encodings" in name:
                return shape[0]
            file.seek(size, 1)
    raise EOFError("it has no table of positions")
