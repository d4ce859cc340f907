"""Making a shortlist from sentences, or for a new model."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

import numpy as np

from keras_transformer.data.alignment import Aligner
from keras_transformer.decoding.lexicon import Lexicon
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import clean
from keras_transformer.text.tokenizers.tokenizer import Tokenizer, require_list
from keras_transformer.translator.texts import check_texts

_LONGEST_SYLLABLE = 3  # characters, with the mark of a space
_WORTH_LEAVING_OUT = 2000  # pieces


def without_source_words(tokenizer: Tokenizer, in_targets: np.ndarray) -> frozenset[int] | None:
    """The shortlist of a model whose targets had these pieces, if it would save much time.

    Short pieces, bytes and numbers stay, whichever language has them, so that names can be copied.
    """
    kept = frozenset(
        token
        for token, piece in enumerate(tokenizer.vocabulary)
        if in_targets[token] or len(piece) <= _LONGEST_SYLLABLE or not piece.lstrip("▁").isalpha()
    )
    return kept if tokenizer.vocab_size - len(kept) >= _WORTH_LEAVING_OUT else None


def make_shortlist(
    tokenizer: Tokenizer, targets: Iterable[str], sources: Iterable[str] | None
) -> frozenset[int]:
    """The tokens of `targets` and, with `sources`, which source tokens call for each."""
    counts = np.zeros(tokenizer.vocab_size, "int64")

    def counted() -> Iterator[list[int]]:
        for ids in _encoded(tokenizer, targets, target=True):
            np.add.at(counts, ids, 1)
            yield ids

    def pairs(sources: Iterable[str]) -> Iterator[tuple[list[int], list[int]]]:
        for source, target in zip_longest(_encoded(tokenizer, sources), counted()):
            if source is None or target is None:
                raise InputError("A shortlist needs as many sources as targets.")
            yield source, target

    stream: Iterator = counted() if sources is None else pairs(sources)
    aligner = None if sources is None else Aligner(stream)
    for _ in stream:  # the aligner reads only so many
        pass
    counts[tokenizer.unk_id] = 0
    if aligner is None:
        return frozenset(np.flatnonzero(counts).tolist())
    return Lexicon.of(counts, *aligner.links())


def _encoded(
    tokenizer: Tokenizer, texts: Iterable[str], target: bool = False
) -> Iterator[list[int]]:
    """The ids of each text, without its end token."""
    require_list(texts)
    stream, done = iter(texts), 0
    while chunk := list(islice(stream, 4096)):
        check_texts(chunk, first_number=done + 1)
        done += len(chunk)
        yield from (ids[:-1] for ids in tokenizer.encode(list(map(clean, chunk)), target=target))
