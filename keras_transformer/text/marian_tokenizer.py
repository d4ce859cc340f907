"""The tokenizer of Marian (OPUS-MT) models."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import sentencepiece

from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.tokenizer import Tokenizer, require_list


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
        # To a model for one pair of languages, ">>Komm<<" is text. "^$" matches nothing in it.
        multilingual = any(re.fullmatch(LANGUAGE_TOKEN, piece) for piece in ids)
        self._language_token = LANGUAGE_TOKEN if multilingual else "^$"

    def encode(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        require_list(texts)
        processor, rows = self._target if target else self._source, []
        for text in texts:
            language = list(filter(None, re.findall(self._language_token, text)))
            pieces = language + processor.encode(text.removeprefix("".join(language)), out_type=str)
            rows.append([self.ids.get(piece, self.unk_id) for piece in pieces] + [self.eos_id])
        return rows

    def decode(self, ids: Iterable[Iterable[int]]) -> list[str]:
        special = {self.pad_id, self.eos_id, self.unk_id}
        texts = ("".join(self.vocabulary[i] for i in map(int, r) if i not in special) for r in ids)
        return [text.replace("▁", " ").strip(" ") for text in texts]

    def in_graph(self) -> Any:
        from keras_transformer.text.graph_tokenizers import MarianGraphTokenizer

        return MarianGraphTokenizer(self.source_model, self.vocabulary, self._language_token)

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
