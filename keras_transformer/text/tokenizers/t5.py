"""The tokenizer of T5 models."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import sentencepiece

from keras_transformer.files import PathLike, write_file
from keras_transformer.text.tokenizers.imported import ImportedTokenizer


class T5Tokenizer(ImportedTokenizer):
    """One SentencePiece model for all languages.

    The model has `vocab_size` ids. Those past the pieces are the blanks of T5's pretraining, or
    unused, and stand for no text.
    """

    kind = "t5"
    writes_unknown = True  # T5 was trained to write it for a letter that it lacks, such as Ä

    def __init__(self, model: bytes, vocab_size: int, source_prefix: str = "") -> None:
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = processor.id_to_piece(list(range(processor.vocab_size())))
        spare = range(len(pieces), vocab_size)
        super().__init__(model, model, pieces + [f"<spare_{i}>" for i in spare], source_prefix)
        self.silent_ids.update(spare)
        self._has_warned_of_gaps = False
        self.has_bytes = any(map(processor.is_byte, range(len(pieces))))

    def decode(self, ids: Iterable[Iterable[int]]) -> list[str]:
        rows = [list(row) for row in ids]
        texts = super().decode(rows)
        gaps = [text for text, row in zip(texts, rows, strict=True) if self.unk_id in row]
        if gaps and not self._has_warned_of_gaps:
            self._has_warned_of_gaps = True
            warnings.warn(
                "The model wrote a character that its vocabulary lacks, which is missing from "
                f"{gaps[0]!r}. Other translations may have such gaps too.",
                stacklevel=2,
            )
        return texts

    def save(self, folder: PathLike) -> None:
        write_file(Path(folder) / "vocabulary.spm", self.source_model)
        self._save_options(folder, vocab_size=self.vocab_size)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        return cls((Path(folder) / "vocabulary.spm").read_bytes(), **cls._load_options(folder))
