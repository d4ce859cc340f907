"""Choosing the pairs that a run validates on."""

import itertools
from typing import NamedTuple

from keras_transformer.corpora.pairs import Pairs
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

MAX_VALIDATION_PAIRS = 3000


class ValidationSet(NamedTuple):
    """Pairs that are scored together."""

    name: str  # of their files, or of the corpus that they are held out from
    pairs: list[Pair]
    held_out: bool = False


def first_validation_pairs(pairs: Pairs) -> list[Pair]:
    """The pairs to validate on. All are read, so that files of unequal length are refused."""
    usable = filter(all, pairs)
    first = list(itertools.islice(usable, MAX_VALIDATION_PAIRS))
    for _ in usable:
        pass
    if not first:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    return first


def within_limit(given: ValidationSet, tokenizer: Tokenizer, limit: int) -> ValidationSet:
    """The validation pairs that the model has positions for."""
    pairs = given.pairs
    sources = tokenizer.encode([pair[0] for pair in pairs])
    targets = tokenizer.encode([pair[1] for pair in pairs], target=True)
    lengths = map(max, map(len, sources), map(len, targets))
    kept = [pair for pair, length in zip(pairs, lengths, strict=True) if length <= limit]
    if not kept:
        raise InputError(
            f"Every validation pair is over the limit of {limit} tokens (--max-seq-len), in "
            f"{given.name}."
        )
    return given._replace(pairs=kept)
