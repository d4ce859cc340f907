"""The SentencePiece models that go with an export."""

from pathlib import Path

from keras_transformer.text.tokenizers.model_file import CONTROL, UNUSED, parsed
from keras_transformer.text.tokenizers.tokenizer import Tokenizer


def write_sentencepiece_models(tokenizer: Tokenizer, folder: Path) -> None:
    """Write `source.spm` and `target.spm`, which cut text into pieces and join them again."""
    (folder / "source.spm").write_bytes(tokenizer.source_model)
    (folder / "target.spm").write_bytes(_with_every_piece(tokenizer))


def _with_every_piece(tokenizer: Tokenizer) -> bytes:
    """The target's SentencePiece model, able to join any piece that the model can write.

    Marian's vocabulary also holds the source's pieces, which it would leave with their "▁".
    """
    if not (silent := getattr(tokenizer, "silent_ids", ())):
        return tokenizer.target_model
    model = parsed(tokenizer.target_model)
    known = {piece.piece for piece in model.pieces}
    if tokenizer.writes_unknown:
        model.trainer_spec.unk_surface = ""  # as our own tokenizer leaves it out
    for index, piece in enumerate(tokenizer.vocabulary):
        if piece not in known:  # as either type, it is never chosen in cutting a text
            model.pieces.add(piece=piece, type=CONTROL if index in silent else UNUSED)
    return model.SerializeToString()
