"""Text to ids and back with SentencePiece, in Python and inside a TensorFlow graph."""

import collections
import functools
import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import sentencepiece

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, write_file
from keras_transformer.text.reserved import TOKENS
from keras_transformer.text.tokenizers.model_file import without_rare_pieces

# SentencePiece writes a space as "▁", so a real "▁" travels as a noncharacter.
_SPACE_MARK, _ESCAPED_MARK = "\u2581", "\ufdd0"
_RESERVED_IDS = 4 + 256  # special tokens, and one for each byte


class Tokenizer:
    """One subword vocabulary for both languages.

    It keeps every character, its case and the spaces around it: what has no piece of its own is
    spelled in bytes. Ids 0 to 3 are padding, unknown, start and end.

    Example:
        >>> tokenizer = Tokenizer.train(["A dog runs.", "Ein Hund läuft."])
        >>> tokenizer.decode(tokenizer.encode(["Grüße, 世界！"]))
        ['Grüße, 世界！']
    """

    kind = "sentencepiece"
    writes_unknown = False  # whether a search may pick the unknown token
    source_prefix = ""  # what `encode` puts before each source. Only a pretrained model has one

    def __init__(self, model: bytes) -> None:
        self.source_model = self.target_model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.pad_id, self.unk_id = processor.pad_id(), processor.unk_id()
        self.bos_id, self.eos_id = processor.bos_id(), processor.eos_id()
        if min(self.pad_id, self.bos_id, self.eos_id) < 0:
            raise InputError("The SentencePiece model must define pad_id, bos_id and eos_id.")
        self.vocabulary: list[str] = processor.id_to_piece(list(range(processor.vocab_size())))

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return len(self.vocabulary)

    @property
    def language_tokens(self) -> list[str]:
        """The tokens like `>>deu<<` with which a source can pick the target language."""
        return []

    @functools.cached_property
    def reserved_ids(self) -> tuple[int, ...]:
        """The ids of the tokens that stand in for protected spans, if it has those."""
        first = self.vocabulary.index(TOKENS[0]) if TOKENS[0] in self.vocabulary else 0
        ids = range(first, first + len(TOKENS))
        return tuple(ids) if self.vocabulary[ids.start : ids.stop] == list(TOKENS) else ()

    @classmethod
    def train(
        cls, texts: Iterable[str], vocab_size: int | None = 8000, *, reserved_tokens: bool = False
    ) -> Self:
        """Learn at most `vocab_size` pieces from `texts`, by byte-pair encoding.

        None picks a size for a small corpus: 5,120, and more for an alphabet as large as Chinese.
        `reserved_tokens` adds those for protected spans, which a model must then be taught,
        unless the size leaves no room for them. No piece has several digits, or stands in fewer
        than three different texts, so that the vocabulary gives away no rare word.
        """
        # The trainer aborts on very long words, and learns nothing from them.
        sample = [text[:1000].replace(_SPACE_MARK, _ESCAPED_MARK) for text in texts if text.strip()]
        if not sample:
            raise InputError("There is no text to learn a vocabulary from.")
        counts = collections.Counter(itertools.chain.from_iterable(sample))
        vocab_size = vocab_size or size_for_alphabet(len(counts))
        room = vocab_size - _RESERVED_IDS - len(counts) * 5 // 4
        reserved = list(TOKENS) if reserved_tokens and room > 2 * len(TOKENS) else []
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,  # a small corpus has fewer pieces to offer
            character_coverage=_character_coverage(counts, vocab_size),
            byte_fallback=True,
            user_defined_symbols=reserved,
            normalization_rule_name="identity",  # the default turns Chinese "，" into ","
            remove_extra_whitespaces=False,
            split_digits=True,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            minloglevel=2,
        )
        return cls(without_rare_pieces(model.getvalue(), sample))

    def encode(self, texts: Sequence[str], *, target: bool = False) -> list[list[int]]:
        """The ids of each text, with the end token. `target` says which language it is in."""
        require_list(texts)
        escaped = [text.replace(_SPACE_MARK, _ESCAPED_MARK) for text in texts]
        if len(escaped) < 200:  # a list starts threads, which costs more than a few texts do
            return [self._processor.encode(text, add_eos=True) for text in escaped]
        return self._processor.encode(escaped, add_eos=True)

    def decode(self, ids: Iterable[Iterable[int]]) -> list[str]:
        """The text of each row of ids, without special tokens."""
        texts = (self._processor.decode([int(i) for i in row]) for row in ids)
        return [text.replace(_ESCAPED_MARK, _SPACE_MARK) for text in texts]

    def in_graph(self) -> Any:
        """A `tf.Module` whose `encode` and `decode` do the same on string and ragged tensors."""
        from keras_transformer.text.tokenizers.graph import GraphTokenizer

        return GraphTokenizer(self.source_model, (_SPACE_MARK, _ESCAPED_MARK))

    def save(self, folder: PathLike) -> None:
        """Write the vocabulary into an existing folder."""
        write_file(Path(folder) / "vocabulary.spm", self.source_model)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Read what `save` wrote."""
        return cls((Path(folder) / "vocabulary.spm").read_bytes())


def size_for_alphabet(characters: int) -> int:
    """The vocabulary size for a small corpus with this many different characters."""
    return 5120 + characters // 256 * 256


def require_list(texts: Iterable[str]) -> None:
    """Refuse a lone string, which would be read as a list of characters."""
    if isinstance(texts, str | bytes):
        raise TypeError("Pass a list of sentences, not one string.")


def _character_coverage(counts: collections.Counter[str], vocab_size: int) -> float:
    """Give every character a piece, unless that would leave under a fifth of the ids for words."""
    room = max(0, (vocab_size - _RESERVED_IDS) * 4 // 5)
    coverage = sum(count for _, count in counts.most_common(room)) / counts.total()
    if coverage < 0.98:  # the least that SentencePiece accepts
        raise InputError(
            f"--vocab-size {vocab_size} is too small for a text of {len(counts)} different "
            f"characters. Use at least {_RESERVED_IDS + len(counts) * 5 // 4 + 2}."
        )
    return coverage
