"""Choosing the pairs that a run validates on."""

import itertools

from keras_transformer.corpora.pairs import Pairs
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizer import Tokenizer

MAX_VALIDATION_PAIRS = 3000


def first_validation_pairs(pairs: Pairs) -> list[Pair]:
    """The pairs to validate on. All are read, so that files of unequal length are refused."""
    usable = filter(all, pairs)
    first = list(itertools.islice(usable, MAX_VALIDATION_PAIRS))
    for _ in usable:
        pass
    if not first:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    return first


def within_limit(pairs: list[Pair], tokenizer: Tokenizer, limit: int) -> list[Pair]:
    """The validation pairs that the model has positions for."""
    sources = tokenizer.encode([pair[0] for pair in pairs])
    targets = tokenizer.encode([pair[1] for pair in pairs], target=True)
    lengths = map(max, map(len, sources), map(len, targets))
    kept = [pair for pair, length in zip(pairs, lengths, strict=True) if length <= limit]
    if not kept:
        raise InputError(
            f"Every validation pair is over the limit of {limit} tokens (--max-seq-len)."
        )
    return kept
