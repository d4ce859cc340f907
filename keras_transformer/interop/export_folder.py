"""What the exporters share: the parts of a translator, and the files beside the model."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keras_transformer.files import FORMAT_VERSION, new_folder, sha256_of
from keras_transformer.interop.sentencepiece_files import write_sentencepiece_models
from keras_transformer.model import Transformer
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

CHECKED = ("model.bin", "vmap.txt")  # CTranslate2 does not notice damage to these


class Parts(NamedTuple):
    """What there is to export."""

    model: Transformer
    tokenizer: Tokenizer
    metadata: dict[str, Any]
    preparation: Preparation
    shortlist: frozenset[int] | None = None


@contextlib.contextmanager
def export_folder(parts: Parts, folder: Path) -> Iterator[Path]:
    """A `new_folder` that also records how text is prepared, and the model's metadata."""
    with new_folder(folder) as temporary:
        yield temporary
        prefix = parts.tokenizer.source_prefix
        dataclasses.replace(parts.preparation, source_prefix=prefix).save(temporary)
        record = {
            "format_version": FORMAT_VERSION,
            "tokenizer": parts.tokenizer.kind,
            "source_prefix": prefix,
            "max_seq_len": parts.model.max_seq_len,
            "metadata": parts.metadata,
        }
        if checked := [name for name in CHECKED if (temporary / name).exists()]:
            record["sha256"] = {name: sha256_of(temporary / name) for name in checked}
        (temporary / "export.json").write_text(json.dumps(record, indent=2) + "\n")


def write_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Write all that the caller of an ids-to-ids model needs: the pieces' ids too."""
    write_sentencepiece_models(tokenizer, folder)
    special = {name: getattr(tokenizer, name) for name in ("pad_id", "unk_id", "eos_id")}
    (folder / "tokens.json").write_text(json.dumps(special | {"pieces": tokenizer.vocabulary}))
