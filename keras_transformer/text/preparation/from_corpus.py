"""Readying a new model for real input: its rules for text, and its corpus as it will see text."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from keras_transformer.text.cleaning import Pair, normalize
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.preparation.spans import families_of
from keras_transformer.text.reserved import FAMILIES, seat_marks
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.words import split_words

_MAX_WORDS = 50_000
_ENOUGH_NUMBERS = 1000  # the pairs with numbers that it takes to learn to copy short ones
_ENOUGH_NAMES = 20  # to judge by
_NEVER = 99  # digits
MAX_PAIRS_WITH_TOKENS = 100_000  # of a corpus's own, whose spans become reserved tokens


def preparation_for(
    sample: Sequence[Pair], reserved_tokens: bool, corpus_pairs: int = 0
) -> Preparation:
    """The rules that suit a corpus, judged by a `sample` of it."""
    sources = [_normalized(source) for source, _ in sample]
    capital, lower = (sum(f(text[:1]) for text in sources) for f in (str.isupper, str.islower))
    # A corpus may be about the very things that the rules would leave alone.
    spelled_out = sum(a != b and not any(map(str.isalpha, a)) for a, b in sample)
    return Preparation(
        case=5 * sum(map(str.isupper, sources)) < len(sources),
        initial_capital=capital > lower,
        words=tuple(_words_of_corpus(sources)),
        from_corpus=True,
        copy_letterless=20 * spelled_out < len(sample),
        number_digits=_number_digits(sample, reserved_tokens),
        reserved_tokens=reserved_tokens,
        # Of a much larger corpus, the model knows many words that the sample lacks.
        names=reserved_tokens and 2 * len(sample) > corpus_pairs and _copies_names(sample),
    )


def with_words_of(sample: Sequence[Pair], preparation: Preparation) -> Preparation:
    """For fine-tuning: the words of the new corpus are no typos either."""
    if not preparation.from_corpus:
        return preparation
    words = _words_of_corpus(_normalized(source) for source, _ in sample)
    return dataclasses.replace(
        preparation, words=tuple(dict.fromkeys([*preparation.words, *words]))
    )


def _words_of_corpus(texts: Iterable[str]) -> list[str]:
    """The ways in which `texts` usually write each word, the most frequent first."""
    counts: dict[str, float] = collections.defaultdict(float)
    for text in texts:
        if not text.isupper():
            for place, word in enumerate(split_words(text)[1::2]):
                if word.lower() != word.upper():  # a first word's capital says little
                    counts[word] += 1 if place else 0.01
    totals: dict[str, float] = collections.defaultdict(float)
    for word, count in counts.items():
        totals[word.lower()] += count
    usual = [word for word, count in counts.items() if 5 * count >= totals[word.lower()]]
    return sorted(usual, key=lambda word: -counts[word])[:_MAX_WORDS]


def _copies_names(sample: Sequence[Pair]) -> bool:
    """Whether new capitalised words are mostly copied, to judge by those that are seen just once.

    They are not if the target has another script or inflects names, or the source is German.
    """
    counts: collections.Counter[str] = collections.Counter()
    candidates: dict[str, str] = {}
    for source, target in sample:
        words = split_words(source)[1::2]
        counts.update(map(str.lower, words))
        candidates.update((word, target) for word in words[1:] if word != word.lower())
    copied = [
        word in split_words(target)
        for word, target in candidates.items()
        if counts[word.lower()] == 1
    ]
    return len(copied) >= _ENOUGH_NAMES and 3 * sum(copied) >= 2 * len(copied)


def _number_digits(sample: Sequence[Pair], reserved_tokens: bool) -> int:
    numbered = [target for source, target in sample if re.search(r"\d{3}", source)]
    without_digits = sum(not re.search(r"\d", target) for target in numbered)
    if 2 * without_digits > len(numbered) > len(sample) / 20:
        return _NEVER
    return 3 if reserved_tokens and len(numbered) < _ENOUGH_NUMBERS else 5


def _normalized(text: str, nfc: bool = True) -> str:
    # No odd space and nothing invisible is printable, and this test is quick.
    plain = text.isprintable() and "  " not in text
    if plain and (not nfc or unicodedata.is_normalized("NFC", text)):
        return text
    return normalize(PYTHON, text, nfc)


def rewriter(
    preparation: Preparation, sample: Sequence[Pair], corpus_pairs: int
) -> Callable[[Pair], Pair]:
    """`as_seen` for the pairs of a corpus, in their order.

    Finding spans is slow, so in a large corpus only every so many pairs are searched.
    """
    stride = 1
    if corpus_pairs > MAX_PAIRS_WITH_TOKENS:
        some = [source for source, _ in sample[:: 1 + len(sample) // 2000]]
        share = PYTHON.has(some, preparation.span_pattern).mean()
        # To search a pair takes about a tenth of the time that it takes to rewrite one.
        stride = 1 + int(corpus_pairs * (share + 0.1) / 1.1 / MAX_PAIRS_WITH_TOKENS)
    places = itertools.count()
    return lambda pair: as_seen(pair, preparation, spans=next(places) % stride == 0)


def as_seen(pair: Pair, preparation: Preparation, spans: bool = True) -> Pair:
    """`pair` with its source normalised, and with tokens for spans that both sides agree on."""
    source, target = _normalized(pair[0], preparation.nfc).strip(), pair[1]
    if not (spans and preparation.reserved_tokens and PYTHON.has(source, preparation.span_pattern)):
        return source, target
    ours, theirs = (PYTHON.split(text, preparation.span_pattern) for text in (source, target))
    if sorted(ours[1::2]) != sorted(theirs[1::2]):
        return source, target
    unused = [iter(family.tokens) for family in FAMILIES]
    tokens = collections.defaultdict(list)  # for each span, those of its occurrences
    for place, family in enumerate(families_of(PYTHON, ours[1::2])):
        span, ours[2 * place + 1] = ours[2 * place + 1], next(unused[family], "")
        tokens[span].append(ours[2 * place + 1])
    theirs[1::2] = [tokens[span].pop(0) for span in theirs[1::2]]
    return seat_marks(PYTHON, "".join(ours)), seat_marks(PYTHON, "".join(theirs))
