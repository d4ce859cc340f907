"""The tokenizer of Marian (OPUS-MT) models."""

import functools
import json
import re
from pathlib import Path
from typing import Self

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, write_file
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.tokenizers.imported import ImportedTokenizer


class MarianTokenizer(ImportedTokenizer):
    """A SentencePiece model for each language cuts the text, and one table gives the ids.

    A text that starts with a language token of its own does not get the `source_prefix`.
    """

    kind = "marian"

    def __init__(
        self, source_model: bytes, target_model: bytes, ids: dict[str, int], source_prefix: str = ""
    ) -> None:
        vocabulary = sorted(ids, key=ids.__getitem__)
        super().__init__(source_model, target_model, vocabulary, source_prefix)

    @functools.cached_property
    def language_tokens(self) -> list[str]:
        return [piece for piece in self.vocabulary if re.fullmatch(LANGUAGE_TOKEN, piece)]

    def _pieces(self, text: str, target: bool) -> list[str]:
        # To a model for one pair of languages, ">>Komm<<" is text.
        if target or not text or not self.language_tokens:
            return super()._pieces(text, target)
        if self.source_prefix and not re.match(LANGUAGE_TOKEN, text):
            text = f"{self.source_prefix} {text}"
        language = re.findall(LANGUAGE_TOKEN, text)
        if language and language[0] not in self.ids:
            raise InputError(
                f"The model has no language {language[0]}. It has {' '.join(self.language_tokens)}."
            )
        return language + self._source.encode(text.removeprefix("".join(language)), out_type=str)

    def count_pieces_without_ids(self) -> tuple[int, int]:
        """How many of the source's pieces the vocabulary lacks, and how many there are."""
        pieces = self._source.id_to_piece(list(range(self._source.vocab_size())))
        return sum(piece not in self.ids for piece in pieces), len(pieces)

    def save(self, folder: PathLike) -> None:
        folder = Path(folder)
        write_file(folder / "source.spm", self.source_model)
        write_file(folder / "target.spm", self.target_model)
        write_file(folder / "vocab.json", json.dumps(self.ids))
        self._save_options(folder)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        names = ("source.spm", "target.spm", "vocab.json")
        source, target, ids = ((Path(folder) / name).read_bytes() for name in names)
        return cls(source, target, json.loads(ids), **cls._load_options(folder))
