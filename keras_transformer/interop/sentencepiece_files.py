"""The SentencePiece models that go with an export."""

from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory, text_format

from keras_transformer.text.tokenizers.tokenizer import Tokenizer

# The fields of SentencePiece's model that are changed here; protobuf carries the others along.
# That package's own `sentencepiece_model_pb2` needs a newer protobuf than TensorFlow 2.19 allows.
_SCHEMA = """
name: "model.proto"
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "type" number: 3 type: TYPE_INT32 }
}
message_type { name: "TrainerSpec" field { name: "unk_surface" number: 44 type: TYPE_STRING } }
message_type {
  name: "Model"
  field { name: "pieces" number: 1 type_name: ".Piece" label: LABEL_REPEATED }
  field { name: "trainer_spec" number: 2 type_name: ".TrainerSpec" }
}
"""
_CONTROL, _UNUSED = 3, 5  # types of piece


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
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    model = message_factory.GetMessages([schema])["Model"].FromString(tokenizer.target_model)
    known = {piece.piece for piece in model.pieces}
    if tokenizer.writes_unknown:
        model.trainer_spec.unk_surface = ""  # as our own tokenizer leaves it out
    for index, piece in enumerate(tokenizer.vocabulary):
        if piece not in known:  # as either type, it is never chosen in cutting a text
            model.pieces.add(piece=piece, type=_CONTROL if index in silent else _UNUSED)
    return model.SerializeToString()
