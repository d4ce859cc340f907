"""What the tokenizers of pretrained models share: a prefix, and characters that they lack."""

import json
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from keras_transformer.files import PathLike, write_file
from keras_transformer.text.patterns import any_of
from keras_transformer.text.tokenizers.tokenizer import Tokenizer, require_list

_OPTIONS = "tokenizer_options.json"


class ImportedTokenizer(Tokenizer):
    """SentencePiece cuts the text, and `vocabulary` gives each piece its id.

    Attributes:
        source_prefix: Words that go before each source, such as "translate English to German:".
    """

    def __init__(
        self, source_model: bytes, target_model: bytes, vocabulary: list[str], source_prefix: str
    ) -> None:
        self.source_model, self.target_model = source_model, target_model
        self._source = sentencepiece.SentencePieceProcessor(model_proto=source_model)
        self._target = sentencepiece.SentencePieceProcessor(model_proto=target_model)
        self.vocabulary, self.source_prefix = vocabulary, source_prefix.strip()
        self.ids = {piece: index for index, piece in enumerate(vocabulary)}
        self.eos_id, self.unk_id = self.ids["</s>"], self.ids["<unk>"]
        self.pad_id = self.bos_id = self.ids["<pad>"]  # there is no start token
        self.silent_ids = {self.pad_id, self.eos_id, self.unk_id}  # they stand for no text
        self._warned: set[bool] = set()

    def encode(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        require_list(texts)
        rows = [self._pieces(text, target) for text in texts]
        lacking = {piece for row in rows for piece in row if piece not in self.ids}
        if lacking and target not in self._warned:
            self._warned.add(target)
            warnings.warn(
                f"The model's vocabulary lacks {', '.join(map(repr, sorted(lacking)[:20]))}, so it "
                f"cannot {'write' if target else 'read'} all of this text.",
                stacklevel=2,
            )
        return [[self.ids.get(piece, self.unk_id) for piece in row] + [self.eos_id] for row in rows]

    def _pieces(self, text: str, target: bool) -> list[str]:
        if target:
            return self._target.encode(text, out_type=str)
        return self._source.encode(text and f"{self.source_prefix} {text}".lstrip(), out_type=str)

    def decode(self, ids: Iterable[Iterable[int]]) -> list[str]:
        rows = ([i for i in map(int, row) if i not in self.silent_ids] for row in ids)
        texts = ("".join(self.vocabulary[i] for i in row) for row in rows)
        return [text.replace("▁", " ").strip(" ") for text in texts]

    def in_graph(self) -> Any:
        from keras_transformer.text.tokenizers.graph import ImportedGraphTokenizer

        return ImportedGraphTokenizer(self)

    def alphabet(self) -> str:
        """The characters that a source can have, as the inside of a pattern's `[...]`."""
        codes = range(0x20, sys.maxunicode + 1)
        visible = [c for c in map(chr, codes) if unicodedata.category(c)[0] in "LNPS"]
        rows = zip(visible, self._source.encode(visible, out_type=str), strict=True)
        return any_of(c for c, pieces in rows if all(piece in self.ids for piece in pieces))

    def _save_options(self, folder: PathLike, **options: Any) -> None:
        options["source_prefix"] = self.source_prefix
        write_file(Path(folder) / _OPTIONS, json.dumps(options) + "\n")

    @staticmethod
    def _load_options(folder: PathLike) -> dict[str, Any]:
        path = Path(folder) / _OPTIONS
        return json.loads(path.read_bytes()) if path.exists() else {}  # format 1 has none
