"""What a corpus teaches a model about text, and the corpus as the model will see text."""

import collections
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from keras_transformer.text.cleaning import Pair
from keras_transformer.text.preparation import check, kinds, sentences
from keras_transformer.text.preparation.from_vocabulary import (
    alphabet_of,
    is_turkish,
    usual_quotes,
)
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.preparation.spans import families_of
from keras_transformer.text.reserved import FAMILIES, seat_marks
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.words import LEAST_TEXTS, different, split_words

_MAX_WORDS = 50_000
_PAIRS_FOR_KINDS = 5000  # of those that have any token
_PAIRS_FOR_SHARES = 4000
_ENOUGH_TO_COPY = 200  # tokens of a kind, for a model to learn that
_ENOUGH_TO_REWRITE = 100
_ENOUGH_PUNCTUATION = 100
_ENOUGH_NAMES = 20  # to judge by
MAX_PAIRS_WITH_TOKENS = 100_000  # of a corpus's own, whose spans become reserved tokens


def preparation_for(
    sample: Sequence[Pair], reserved_tokens: bool, corpus_pairs: int = 0
) -> Preparation:
    """The rules that suit a corpus, judged by a `sample` of it."""
    rules = _with_characters(sample, reserved_tokens)
    # A sentence counts once, however often it is repeated.
    pairs = list({_normalized(source, rules): target for source, target in sample}.items())
    sources, some = [source for source, _ in pairs], _some(pairs, _PAIRS_FOR_SHARES)
    capital, lower = (sum(f(text[:1]) for text in sources) for f in (str.isupper, str.islower))
    # A corpus may be about the very things that the rules would leave alone.
    spelled_out = sum(a != b and not any(map(str.isalpha, a)) for a, b in pairs)
    words = _common_words(sources)
    ratio, tolerance = _lengths(some)
    rules = dataclasses.replace(
        rules,
        case=5 * sum(map(str.isupper, sources)) < len(sources),
        initial_capital=capital > lower,
        turkish_source=is_turkish(" ".join(source for source, _ in some).split()),
        turkish_target=is_turkish(" ".join(target for _, target in some).split()),
        kinds=_taught_kinds(pairs, rules, max(1.0, corpus_pairs / len(sample))),
        words=words,
        from_corpus=True,
        # Of a much larger corpus, the model knows many words that the sample lacks.
        names=reserved_tokens and 2 * len(sample) > corpus_pairs and _copies_names(sample),
        copy_letterless=20 * spelled_out < len(pairs),
        abbreviations=_abbreviations(different(sources), words),
        adds_numbers=_adds_numbers(some),
        length_ratio=ratio,
        length_tolerance=tolerance,
    )
    _, rows = sentences.split(PYTHON, rules, PYTHON.array([x for x, _ in _some(pairs, 500)]))
    return dataclasses.replace(rules, split_sentences=bool((np.bincount(rows) > 1).mean() < 0.5))


def with_words_of(sample: Sequence[Pair], preparation: Preparation) -> Preparation:
    """For fine-tuning: the rules with what the new corpus teaches as well."""
    old, new = preparation, preparation_for(sample, preparation.reserved_tokens)
    ratios = sorted([old.length_ratio or new.length_ratio, new.length_ratio])
    tolerance = max(old.length_tolerance, new.length_tolerance) * ratios[1] / ratios[0]
    words = dict.fromkeys([*old.words, *new.words] if old.from_corpus else old.words)
    # An imported vocabulary has no bytes in which to spell the characters that it lacks.
    learns_characters = old.alphabet and (old.from_corpus or old.reserved_tokens)
    return dataclasses.replace(
        old,
        alphabet=old.alphabet + new.alphabet if learns_characters else old.alphabet,
        kinds=tuple((dict(old.kinds) | dict(new.kinds)).items()),
        words=tuple(sorted(words, key=str.lower)),
        copy_letterless=old.copy_letterless and new.copy_letterless,
        split_sentences=old.split_sentences and new.split_sentences,
        abbreviations=tuple(sorted({*old.abbreviations, *new.abbreviations})),
        adds_numbers=old.adds_numbers or new.adds_numbers,
        length_ratio=new.length_ratio,
        length_tolerance=round(tolerance, 2),
    )


def _some(pairs: Sequence[Pair], count: int) -> Sequence[Pair]:
    return pairs[:: 1 + len(pairs) // count]


def _with_characters(sample: Sequence[Pair], reserved_tokens: bool) -> Preparation:
    """The rules that need only the sources' characters. Rare punctuation counts as unreadable."""
    text = unicodedata.normalize("NFC", "".join(source for source, _ in sample))
    codes, counts = np.unique(np.frombuffer(text.encode("utf-32-le"), "u4"), return_counts=True)
    least = min(_ENOUGH_PUNCTUATION, len(sample) // 100)
    readable = {
        character: int(count)
        for character, count in zip(map(chr, codes), counts, strict=True)
        if count >= least or character.isalnum() or unicodedata.category(character)[0] == "M"
    }
    return Preparation(
        alphabet=alphabet_of(readable), reserved_tokens=reserved_tokens, **usual_quotes(readable)
    )


def _common_words(texts: Sequence[str]) -> tuple[str, ...]:
    """The words that several `texts` have, in each usual case, in an order that says nothing."""
    in_texts: collections.Counter[str] = collections.Counter()
    counts: collections.Counter[str] = collections.Counter()
    for text in different(texts):
        if not text.isupper() and (words := split_words(text)[1::2]):
            in_texts.update(set(map(str.lower, words)))
            counts.update(words[1:])
            counts[words[0]] += 0  # a first word's capital says little
    common = {
        word
        for word, count in in_texts.most_common(_MAX_WORDS)
        if count >= LEAST_TEXTS and not re.search(r"[\d_]", word)
    }
    totals: collections.Counter[str] = collections.Counter()
    for word, count in counts.items():
        totals[word.lower()] += count
    usual = [x for x in counts if x.lower() in common and 5 * counts[x] >= totals[x.lower()]]
    return tuple(sorted(usual, key=lambda word: (word.lower(), -counts[word], word)))


def _taught_kinds(
    pairs: Sequence[Pair], rules: Preparation, scale: float
) -> tuple[tuple[str, str], ...]:
    """What the targets do with each shape of token that is common enough for a model to learn.

    The corpus is `scale` times as large as `pairs`.
    """
    hinted = [pair for pair in pairs if PYTHON.has(pair[0], rules.tokens.hint)]
    some = _some(hinted, _PAIRS_FOR_KINDS)
    sources, targets = (PYTHON.array([pair[side] for pair in some]) for side in (0, 1))
    tokens, rows = PYTHON.matches(sources, rules.tokens.any_pattern)
    copied, numbers_kept = (
        ~check.missing(PYTHON, rules.tokens, tokens, rows, PYTHON.full([len(rows)], x), targets)
        for x in (kinds.COPIED, kinds.NUMBERS_KEPT)
    )
    each = len(hinted) / max(len(some), 1)  # the pairs that one of `some` stands for
    by_shape, by_outline = collections.defaultdict(list), collections.defaultdict(list)
    for place, shape in enumerate(kinds.shapes(PYTHON, tokens)):
        by_shape[shape].append(place)
        by_outline[re.sub("d+", "d", shape)].append(place)

    def treatment(shape: str, places: list[int], evidence: list[int]) -> str:
        count, share = len(evidence) * each * scale, len(evidence) * each / len(pairs)
        if copied[evidence].mean() >= 0.8:
            return kinds.COPIED if len(places) * each * scale >= _ENOUGH_TO_COPY else kinds.UNTAUGHT
        is_the_task = share > 0.2 and count >= 10
        is_taught = count >= _ENOUGH_TO_REWRITE or (share > 0.05 and count >= 10)
        if not (is_the_task or (is_taught and copied[places].mean() < 0.2)):
            return kinds.UNTAUGHT
        if "d" in shape and numbers_kept[places].mean() >= 0.9:
            return kinds.NUMBERS_KEPT
        is_lost = "d" not in shape or numbers_kept[places].mean() < 0.2
        return kinds.REWRITTEN if is_lost or is_the_task else kinds.UNTAUGHT

    taught = {}
    for shape, places in sorted(by_shape.items()):
        alike = by_outline[re.sub("d+", "d", shape)]
        # Where all numbers are rewritten, those of a rare length are too.
        follows = copied[alike].mean() < 0.2 and copied[places].mean() < 0.2
        if found := treatment(shape, places, alike if follows else places):
            taught[shape] = found
    return tuple(taught.items())


def _abbreviations(texts: Sequence[str], words: Sequence[str]) -> tuple[str, ...]:
    """The words whose full stop stands within lines far more often than at their ends."""
    within: collections.Counter[str] = collections.Counter()
    for text in texts:
        if ". " in text:
            within.update(set(re.findall(r"(?<= )(\w+) ?\. (?=\w)", f" {text.lower()}")))
    counts: collections.Counter[str] = collections.Counter()
    for text in texts:
        if last := re.search(r"(\w+) ?\.$", text[-30:]):
            counts[last[1].lower()] += 1

    def ordinals(counter: collections.Counter[str]) -> int:
        return sum(counter[str(number)] for number in range(1, 100))

    ends_lines = ordinals(counts)
    candidates = {x for x, count in within.items() if count >= LEAST_TEXTS and x.isalpha()}
    for text in texts:  # a word that mostly has no stop is not short for anything
        counts.update(candidates.intersection(text.lower().split()))
    found = [word for word in candidates if within[word] > 2 * counts[word]]
    numbers = sum(bool(re.search(r"[^\W\d] \d\d?\. \w", text)) for text in texts if ". " in text)
    is_german = 5 * sum(map(str.istitle, words)) > 2 * len(words)  # "am 3. Mai"
    return tuple(sorted(found + ["#"] * (is_german or numbers > 2 * ends_lines + 2)))


def _lengths(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The usual ratio of lengths, and the factor within which all but faulty pairs are of it."""
    sources, targets = (PYTHON.array([pair[side] for pair in pairs]) for side in (0, 1))
    ratio = float(np.median((PYTHON.length(targets) + 1) / (PYTHON.length(sources) + 1)))
    ratio = max(round(ratio, 3), 0.001)
    distances = np.abs(np.log(check.relative_length(PYTHON, sources, targets, ratio)))
    # Few pairs say little of the spread.
    spread = max(2.2 * np.quantile(distances, 0.95), math.log(1.7)) + 10 / len(pairs) ** 0.75
    return ratio, round(math.exp(min(spread, 5)), 2)


def _adds_numbers(pairs: Sequence[Pair]) -> bool:
    counts = [[len(re.findall(r"\d+", text)) for text in pair] for pair in pairs]
    numbered = [(ours, theirs) for ours, theirs in counts if ours]
    return 5 * sum(theirs > ours for ours, theirs in numbered) > len(numbered)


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


def _normalized(text: str, rules: Preparation) -> str:
    # No odd space and nothing invisible is printable, and this test is quick.
    plain = (
        text.isprintable() and "  " not in text and not any(x in text for x in rules.foreign_quotes)
    )
    if plain and (not rules.nfc or unicodedata.is_normalized("NFC", text)):
        return text.strip()
    return rules.normalized(PYTHON, text).strip()


def rewriter(
    preparation: Preparation, sample: Sequence[Pair], corpus_pairs: int
) -> Callable[[Pair], Pair]:
    """`as_seen` for the pairs of a corpus, in their order.

    Finding spans is slow, so in a large corpus only every so many pairs are searched.
    """
    stride = 1
    if corpus_pairs > MAX_PAIRS_WITH_TOKENS:
        some = [source for source, _ in _some(sample, 2000)]
        share = PYTHON.has(some, preparation.tokens.hint).mean()
        # To search a pair takes about a tenth of the time that it takes to rewrite one.
        stride = 1 + int(corpus_pairs * (share + 0.1) / 1.1 / MAX_PAIRS_WITH_TOKENS)
    places = itertools.count()
    return lambda pair: as_seen(pair, preparation, spans=next(places) % stride == 0)


def as_seen(pair: Pair, preparation: Preparation, spans: bool = True) -> Pair:
    """`pair` with its source normalised, and with tokens for spans that both sides agree on."""
    source, target = _normalized(pair[0], preparation), pair[1]
    tokens = preparation.tokens
    if not (spans and preparation.reserved_tokens and PYTHON.has(source, tokens.hint)):
        return source, target
    pattern = f"{preparation.markup}|{tokens.any_pattern}"
    ours = PYTHON.split(source, pattern)
    is_span = PYTHON.has(ours[1::2], preparation.markup)
    is_span |= tokens.treatment(PYTHON, ours[1::2]) == kinds.UNTAUGHT
    if not is_span.any():
        return source, target
    places, theirs = 2 * np.flatnonzero(is_span) + 1, PYTHON.split(target, pattern)
    their_places = [i for i in range(1, len(theirs), 2) if theirs[i] in ours[places]]
    if sorted(ours[places]) != sorted(theirs[their_places]):
        return source, target
    unused = [iter(family.tokens) for family in FAMILIES]
    stand_ins = collections.defaultdict(list)  # for each span, the tokens of its occurrences
    for place, family in zip(places, families_of(PYTHON, ours[places]), strict=True):
        span, ours[place] = ours[place], next(unused[family], "")
        stand_ins[span].append(ours[place])
    theirs[their_places] = [stand_ins[span].pop(0) for span in theirs[their_places]]
    return seat_marks(PYTHON, "".join(ours)), seat_marks(PYTHON, "".join(theirs))
