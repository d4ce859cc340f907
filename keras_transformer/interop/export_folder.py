"""What the exporters share: the parts of a translator, and the files beside the model."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sentencepiece import sentencepiece_model_pb2

from keras_transformer.files import new_folder
from keras_transformer.model import Transformer
from keras_transformer.text.preparation import Preparation
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 2  # format 1 has no preparation.json


class Parts(NamedTuple):
    """What there is to export."""

    model: Transformer
    tokenizer: Tokenizer
    metadata: dict[str, Any]
    preparation: Preparation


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
        (temporary / "export.json").write_text(json.dumps(record, indent=2) + "\n")


def write_sentencepiece_models(tokenizer: Tokenizer, folder: Path) -> None:
    """Write `source.spm` and `target.spm`, which cut text into pieces and join them again."""
    (folder / "source.spm").write_bytes(tokenizer.source_model)
    (folder / "target.spm").write_bytes(_with_every_piece(tokenizer))


def _with_every_piece(tokenizer: Tokenizer) -> bytes:
    """The target's SentencePiece model, able to join any piece that the model can write.

    Marian's vocabulary also holds the source's pieces, which it would leave with their "▁".
    """
    model = sentencepiece_model_pb2.ModelProto.FromString(tokenizer.target_model)
    known, kinds = {piece.piece for piece in model.pieces}, model.SentencePiece
    silent = getattr(tokenizer, "silent_ids", ())
    if tokenizer.writes_unknown:
        model.trainer_spec.unk_surface = ""  # as our own tokenizer leaves it out
    for index, piece in enumerate(tokenizer.vocabulary):
        if piece not in known:  # as either kind, it is never chosen in cutting a text
            model.pieces.add(piece=piece, type=kinds.CONTROL if index in silent else kinds.UNUSED)
    return model.SerializeToString() if silent else tokenizer.target_model


def write_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Write all that the caller of an ids-to-ids model needs: the pieces' ids too."""
    write_sentencepiece_models(tokenizer, folder)
    special = {name: getattr(tokenizer, name) for name in ("pad_id", "unk_id", "eos_id")}
    (folder / "tokens.json").write_text(json.dumps(special | {"pieces": tokenizer.vocabulary}))
