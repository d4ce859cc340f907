"""Editing a SentencePiece model."""

import collections
from collections.abc import Iterable
from typing import Any

import sentencepiece
from google.protobuf import descriptor_pb2, message_factory, text_format

from keras_transformer.text.words import LEAST_TEXTS, different

# The fields of SentencePiece's model that are changed here; protobuf carries the others along.
# That package's own `sentencepiece_model_pb2` needs a newer protobuf than TensorFlow 2.19 allows.
_SCHEMA = """
name: "model.proto"
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 }
}
message_type { name: "TrainerSpec" field { name: "unk_surface" number: 44 type: TYPE_STRING } }
message_type { name: "NormalizerSpec" field { name: "charsmap" number: 2 type: TYPE_BYTES } }
message_type {
  name: "Model"
  field { name: "pieces" number: 1 type_name: ".Piece" label: LABEL_REPEATED }
  field { name: "trainer_spec" number: 2 type_name: ".TrainerSpec" }
  field { name: "normalizer_spec" number: 3 type_name: ".NormalizerSpec" }
}
"""
NORMAL, UNKNOWN, CONTROL, UNUSED = 1, 2, 3, 5  # types of piece


def parsed(model: bytes) -> Any:
    """The message with its `pieces`, `trainer_spec` and `normalizer_spec`."""
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Model"].FromString(model)


def without_rare_pieces(model: bytes, texts: Iterable[str]) -> bytes:
    """`model` less the pieces that few of `texts` have. Such a piece may be a name or a password.

    A single character stays.
    """
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    rows: dict[int, set[int]] = collections.defaultdict(set)  # the first few texts of each piece
    for row, ids in enumerate(processor.encode(different(texts))):
        for token in ids:
            if len(some := rows[token]) < LEAST_TEXTS:
                some.add(row)
    # A piece also stands in the texts of those that are made from it.
    within: dict[str, set[int]] = collections.defaultdict(set)
    for token, some in rows.items():
        piece = processor.id_to_piece(token)
        for stop in range(2, len(piece) + 1):
            for start in range(stop - 1):
                if len(found := within[piece[start:stop]]) < LEAST_TEXTS:
                    found |= some
    message = parsed(model)
    for token in reversed(range(len(message.pieces))):
        entry = message.pieces[token]
        is_learned = entry.type in (0, NORMAL) and len(entry.piece) > 1
        if is_learned and len(within[entry.piece]) < LEAST_TEXTS:
            del message.pieces[token]
    return message.SerializeToString()
