"""The check of a result. It compares what the model read with what it wrote, and needs no model.

Spans are not its concern: `put_back` writes each exactly once, whatever the model does.
"""

from keras_transformer.text.preparation.kinds import (
    NUMBER_SIGN,
    NUMBERS_KEPT,
    REWRITTEN,
    Kinds,
)
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.strings import Array, Strings

# A result's fault is the sum of those that it has. It also says what a second try is to protect.
NONE, CHANGED_TOKEN, GARBLED = range(3)

_NUMBER = r"\b\d{1,3}(?:\pZ\d{3})+\b(?:[.,]\d+)?|\p{Nd}+(?:[.,]\p{Nd}+|['’]\d{3})*"
_QUANTITY = rf"^{NUMBER_SIGN}*(?:\d+(?:[.,'’ ]\d{{3}})*(?:[.,]\d+)?(?: ?[-–] ?|:)?)+{NUMBER_SIGN}*$"
_LONGEST_LOOP = 8  # words
_LONG_WORD = r"[A-Za-z\xc0-\x{5ff}]{18,}"
_GROWTH_OF_A_LOOP = 1.4  # a source that repeats itself excuses no more than this
_SLACK = 16  # bytes. The lengths of short texts vary more


def faults(ops: Strings, profile: Profile, sources: Array, results: Array, earlier: Array) -> Array:
    """The fault of each of the `results` of these prepared `sources`, after an `earlier` one."""

    def changed(rows: Array) -> Array:
        tokens, owners = ops.matches(ops.take(sources, rows), profile.tokens.pattern)
        treatment = profile.tokens.treatment(ops, tokens)
        once = not profile.adds_numbers
        lost = missing(
            ops, profile.tokens, tokens, owners, treatment, ops.take(results, rows), once
        )
        return ops.any_by(lost, owners, ops.size(rows))

    def invents(rows: Array) -> Array:
        return ops.has(ops.take(results, rows), r"\d") & ~ops.has(ops.take(sources, rows), r"\d")

    def loops_by_itself(rows: Array) -> Array:
        some = ops.take(sources, rows)
        grown = relative_length(ops, some, ops.take(results, rows), profile.length_ratio or 1.0)
        return ~_loops(ops, some, 2) | (grown > _GROWTH_OF_A_LOOP)

    has_changed = ops.among(ops.has(sources, profile.tokens.hint), changed)
    if not profile.adds_numbers:  # a model that changed a number may write that beside its span
        has_changed = has_changed | ops.among(has_changed_token(earlier), invents)
    looping = ops.among(_loops(ops, results), loops_by_itself)
    garbled = looping | ~_has_plausible_length(ops, profile, sources, results)
    return fault(ops, has_changed, garbled & (sources != ""))


def fault(ops: Strings, has_changed: Array, is_garbled: Array) -> Array:
    """The faults of results of which this is known."""
    return ops.where(has_changed, CHANGED_TOKEN, NONE) + ops.where(is_garbled, GARBLED, NONE)


def has_changed_token(faults: Array) -> Array:
    """Whether a number or another token that had to be copied is missing, or doubled."""
    return faults % GARBLED == CHANGED_TOKEN


def is_garbled(faults: Array) -> Array:
    """Whether the result loops, or its length is implausible."""
    return faults >= GARBLED


def missing(
    ops: Strings,
    kinds: Kinds,
    tokens: Array,
    rows: Array,
    treatment: Array,
    results: Array,
    once: bool = False,
) -> Array:
    """Which of the sources' `tokens` are not in the result of their row as `treatment` demands.

    A quantity may have another grouping or decimal mark, and its sign on the other side. With
    `once`, what the result has more often than its source counts as well.
    """
    checked = ops.where(treatment == REWRITTEN, "", tokens)
    copied = ops.where(treatment == NUMBERS_KEPT, "", checked)
    is_quantity = ops.has(copied, _QUANTITY)
    whole = ops.find(~is_quantity & (copied != ""))

    def differs(keys: Array, places: Array, found: Array, their_rows: Array) -> Array:
        own = ops.take(rows, places)
        wanted = ops.occurrences(keys, own, keys, own)
        there = ops.occurrences(keys, own, found, their_rows)
        return ops.any_by(there != wanted if once else there < wanted, places, ops.size(tokens))

    signs = ops.matches(ops.where(is_quantity, copied, ""), NUMBER_SIGN)
    return (
        differs(*numbers(ops, checked), *numbers(ops, results))
        | differs(*signs, *ops.matches(results, NUMBER_SIGN))
        | differs(ops.take(tokens, whole), whole, *ops.matches(results, kinds.any_pattern))
    )


def numbers(ops: Strings, texts: Array) -> tuple[Array, Array]:
    """The numbers in `texts`, each written in one way, and their rows."""
    found, rows = ops.matches(texts, _NUMBER)
    found = ops.sub(ops.sub(found, r"^0(\d)$", r"\1"), r"[.,'’\pZ](\d{3})\b", r"\1")
    return ops.sub(found, ",", "."), rows


def _loops(ops: Strings, texts: Array, times: int = 3) -> Array:
    """Whether the words loop, or the letters of a long one."""

    def in_a_word(rows: Array) -> Array:
        words, owners = ops.matches(ops.take(texts, rows), _LONG_WORD)
        return ops.any_by(
            repeats(ops, ops.sub(words, "(.)", r"\1 "), times), owners, ops.size(rows)
        )

    return repeats(ops, texts, times) | ops.among(ops.has(texts, _LONG_WORD), in_a_word)


def repeats(ops: Strings, texts: Array, times: int = 3) -> Array:
    """Whether a phrase stands so many `times` in a row, or a single word once more."""
    words, rows = ops.rough_words(texts)
    places, periods = ops.places(words)[:, None], ops.places(ops.full([_LONGEST_LOOP], 0)) + 1
    earlier = ops.where(places < periods, places, places - periods)  # [words, periods]
    same = (ops.take(words, earlier) == words[:, None]) & (earlier != places)
    same = same & (ops.take(rows, earlier) == rows[:, None])
    # A loop is so many repeats without a gap, and so a rise of their running count by as much.
    needed = ops.where(periods == 1, times, (times - 1) * periods)
    counts, starts = ops.running_count(same), ops.where(places < needed, 0, places - needed)
    rise = counts - ops.take(ops.reshape(counts, [-1]), starts * _LONGEST_LOOP + periods - 1)
    return ops.any_by(ops.count(rise == needed, 1) > 0, rows, ops.size(texts))


def relative_length(ops: Strings, sources: Array, results: Array, ratio: float) -> Array:
    """How many times as long as usual each result is."""
    return (ops.length(results) / ratio + _SLACK) / (ops.length(sources) + _SLACK)


def _has_plausible_length(ops: Strings, profile: Profile, sources: Array, results: Array) -> Array:
    found = relative_length(ops, sources, results, profile.length_ratio or 1.0)
    tolerance = profile.length_tolerance
    return (found <= tolerance) & (found * tolerance >= 1) & (results != "")
