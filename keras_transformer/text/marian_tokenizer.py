"""The tokenizer of Marian (OPUS-MT) models."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import sentencepiece

from keras_transformer.files import PathLike
from keras_transformer.text.tokenizer import Tokenizer, require_list

LANGUAGE_TOKEN = r"^>>.*?<<"  # such as >>deu<<, which picks a multilingual model's target


class MarianTokenizer(Tokenizer):
    """A SentencePiece model for each language cuts the text, and one table gives the ids."""

    kind = "marian"

    def __init__(self, source_model: bytes, target_model: bytes, ids: dict[str, int]) -> None:
        self.source_model, self.target_model, self.ids = source_model, target_model, ids
        self._source = sentencepiece.SentencePieceProcessor(model_proto=source_model)
        self._target = sentencepiece.SentencePieceProcessor(model_proto=target_model)
        self.vocabulary = sorted(ids, key=ids.__getitem__)
        self.eos_id, self.unk_id = ids["</s>"], ids["<unk>"]
        self.pad_id = self.bos_id = ids["<pad>"]

    def encode(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        require_list(texts)
        processor, rows = self._target if target else self._source, []
        for text in texts:
            language = re.findall(LANGUAGE_TOKEN, text)
            pieces = language + processor.encode(re.sub(LANGUAGE_TOKEN, "", text), out_type=str)
            rows.append([self.ids.get(piece, self.unk_id) for piece in pieces] + [self.eos_id])
        return rows

    def decode(self, ids: Iterable[Iterable[int]]) -> list[str]:
        special = {self.pad_id, self.eos_id, self.unk_id}
        texts = ("".join(self.vocabulary[i] for i in map(int, r) if i not in special) for r in ids)
        return [text.replace("▁", " ").strip(" ") for text in texts]

    def in_graph(self) -> Any:
        from keras_transformer.text.graph_tokenizers import MarianGraphTokenizer

        return MarianGraphTokenizer(self.source_model, self.vocabulary, LANGUAGE_TOKEN)

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        (folder / "source.spm").write_bytes(self.source_model)
        (folder / "target.spm").write_bytes(self.target_model)
        (folder / "vocab.json").write_text(json.dumps(self.ids))

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        names = ("source.spm", "target.spm", "vocab.json")
        source, target, ids = ((Path(folder) / name).read_bytes() for name in names)
        return cls(source, target, json.loads(ids))
