"""Taking protected spans out of a sentence, and putting each into its translation exactly once."""

import functools
from typing import NamedTuple

from keras_transformer.text import patterns
from keras_transformer.text.reserved import FAMILIES, HOLE, MARKS, SLOTS, TOKENS, WORDS, seat_marks
from keras_transformer.text.strings import Array, Strings

_OPENS = "\ufdd0"  # goes before the token of an opening tag, while the spaces are put right
# Punctuation stands beside words, but these signs stand for one.
_PUNCTUATION = r"[^\PP&%‰#@§_\\]+"
_WORD, _SLOT, _MARK = (FAMILIES.index(family) for family in (WORDS, SLOTS, MARKS))


class Spans(NamedTuple):
    """The spans of one sentence, in its order. All but `words` have an item for each."""

    texts: Array  # what the translation must hold
    families: Array  # places in FAMILIES
    tokens: Array  # HOLE for a span that does not pass through the model
    opens: Array  # whether it belongs to the word after it, as <b> does
    before: Array  # the character before it in the source, or ""
    after: Array
    words_before: Array
    words: Array  # of the whole source, beside the spans


def take_out(
    ops: Strings, units: Array, texts: Array, terms: Array, with_tokens: bool
) -> tuple[Array, Spans]:
    """The text for the model, and the spans.

    Args:
        ops: The operations to use.
        units: The sentence, with HOLE for each span.
        texts: For each unit, what its span becomes in the translation.
        terms: For each unit, whether that is a glossary's term.
        with_tokens: Whether the model has reserved tokens.
    """
    is_span, places = units == HOLE, ops.places(units)
    before, after = ops.before(units, ""), ops.after(units, "")
    families = ops.where(terms, _WORD, families_of(ops, texts))
    is_punctuation = (families == _MARK) & ops.has(texts, f"^{_PUNCTUATION}$")
    opens = is_punctuation & ((before == " ") | (before == "")) & (after != " ") & (after != "")
    starts_clause = (before == " ") & ops.has(ops.before(before, ""), "^[,;:]$")
    opens = opens | ops.has(texts, patterns.OPENING_TAG) | (starts_clause & (families != _MARK))
    # Punctuation at either end has a certain place, so the model need not see it.
    passes = is_span & ~(is_punctuation & ((places == 0) | (places == ops.size(units) - 1)))
    for number, family in enumerate(FAMILIES if with_tokens else ()):
        members = passes & (families == number)
        members = members & (ops.count(members) <= len(family.tokens))  # all of them, or none
        numbers = ops.where(members, ops.running_count(members) - 1, 0)
        units = ops.where(members, ops.take(ops.array(list(family.tokens)), numbers), units)
    is_word = ops.has(units, r"^[\pL\pN]")
    before, after = ops.before(units, ""), ops.after(units, "")
    columns = texts, families, units, opens, before, after, ops.running_count(is_word)
    spans = Spans._make([*(ops.select(x, is_span) for x in columns), ops.count(is_word)])
    # A word goes on past <b>, but not past <br>, an emoji or a placeholder that is left out.
    divides = is_span & ~ops.has(texts, patterns.INLINE_TAG) & ops.has(after, patterns.LETTER)
    divides = divides & ((families == _MARK) | (units == HOLE))
    text = seat_marks(ops, ops.join(ops.where(divides, units + " ", units)))
    return _tidy(ops, ops.sub(text, HOLE, "")), spans


def is_crowded(ops: Strings, spans: Spans) -> Array:
    """Whether there are too many of one family for its tokens, so that their places are guessed."""
    return ops.count((spans.tokens == HOLE) & (spans.before != "") & (spans.after != "")) > 0


def is_mark(ops: Strings, texts: Array) -> Array:
    """Whether each of these spans stands beside words, and not in the place of one."""
    return ops.has(texts, f"^(?:{patterns.TAG}|{patterns.EMOJI}|{_PUNCTUATION})$")


def families_of(ops: Strings, texts: Array) -> Array:
    """The place in FAMILIES of the tokens for each of these spans."""
    is_slot = ops.has(texts, patterns.UNNUMBERED) & ~ops.has(texts, r"^`|://|%%|\d%")
    return ops.where(is_mark(ops, texts), _MARK, ops.where(is_slot, _SLOT, _WORD))


def without_copies(ops: Strings, parts: Array, spans: Spans) -> Array:
    """A translation's `parts` joined, less any span that the model has spelled out by itself.

    A short number stays, as it may be the translation of a word: the first 5 in 5月5日.
    """
    copied = ops.count(parts[:, None] == spans.texts[None], 1) > 0
    stays = ops.has(parts, rf"{patterns.NONCHARACTER}|^\d\d?$")
    return ops.join(ops.where(copied & (ops.places(parts) % 2 == 1) & ~stays, "", parts))


def put_back(ops: Strings, translation: Array, spans: Spans) -> Array:
    """`translation` with each span in the place of its token, or else about where it was."""
    translation, has_token = _keep_sound_tokens(ops, translation, spans)
    translation = ops.when(
        ops.count(~has_token) > 0,
        functools.partial(_insert_holes, ops, translation, spans, ~has_token),
        translation,
    )
    parts = ops.split(translation, f"[{TOKENS}{HOLE}]")
    found, gaps = parts[1::2], parts[::2]
    homeless = ops.concat([[0], ops.select(ops.places(has_token), ~has_token)])
    which = ops.where(
        found == HOLE,
        ops.take(homeless, ops.running_count(found == HOLE)),
        _place_among(ops, found, ops.select(spans.tokens, has_token), has_token),
    )
    texts, family, was_before, was_after = (
        ops.take(column, which)
        for column in (spans.texts, spans.families, spans.before, spans.after)
    )

    # A stop that is a span takes the place of the model's own.
    stops = f"[{patterns.STOPS}]+"
    is_stop = ops.has(texts, f"^{stops}$")
    gaps = ops.where(ops.concat([is_stop, [False]]), ops.sub(gaps, f"{stops}$", ""), gaps)
    is_stop = is_stop | ops.has(texts, r"\pL\.$")
    gaps = ops.where(ops.concat([[False], is_stop]), ops.sub(gaps, f"^{stops}", ""), gaps)
    # Punctuation that joined two words, as in "and/or", joins them again.
    word = f"{patterns.LETTER}|[{WORDS.tokens}{SLOTS.tokens}]"
    joins = (
        ops.has(texts, f"^{_PUNCTUATION}$") & ops.has(was_before, word) & ops.has(was_after, word)
    )
    gaps = ops.where(ops.concat([[False], joins]), ops.sub(gaps, "^ ", ""), gaps)
    before, after = gaps[:-1], gaps[1:]

    def apart(neighbour: Array) -> Array:  # from a word, unless it touched one in the source
        return (neighbour == " ") | ((family != _MARK) & ~ops.has(neighbour, patterns.LETTER))

    follows = ops.has(before, "[.,;:!?)]$") | ((before == "") & (ops.places(found) > 0))
    space_before = ops.has(before, f"{patterns.LETTER}\\pM*$") & apart(was_before)
    space_before = space_before | (follows & (was_before == " "))
    space_after = ops.has(after, f"^{patterns.LETTER}") & apart(was_after)
    # Even in Chinese, a link needs a space to end it.
    space_after = space_after | (ops.has(after, r"^\pL") & ops.has(texts, r"^\S+://|^www\."))
    texts = ops.where(space_before, " ", "") + texts + ops.where(space_after, " ", "")
    return gaps[0] + ops.join(texts + after)


def _place_among(ops: Strings, found: Array, tokens: Array, wanted: Array) -> Array:
    """For each of `found` that is in `tokens`, the place of that token among the `wanted` spans."""
    places = ops.select(ops.places(wanted), wanted)
    return ops.count(ops.where(found[:, None] == tokens[None], places[None], 0), 1)


def _keep_sound_tokens(ops: Strings, translation: Array, spans: Spans) -> tuple[Array, Array]:
    """Drop the tokens that are invented, repeated or out of order. Says which spans have one.

    Our own search makes no such mistakes, but CTranslate2's may.
    """
    parts = ops.split(ops.sub(translation, f"[{HOLE}{_OPENS}]", ""), f"[{TOKENS}]")
    found = parts[1::2]
    same = found[:, None] == spans.tokens[None]  # [found, spans]
    first = same & (ops.running_count(same) == 1)
    place = ops.count(ops.where(first, ops.places(found)[:, None] + 1, 0), 0)  # 0 if it is missing
    sound = place > 0
    for number, family in enumerate(FAMILIES):
        if family.ordered:
            members = (spans.families == number) & (spans.tokens != HOLE)
            order = ops.concat([[0], ops.select(place, members)])
            sound = sound & ~(members & (ops.count(order[1:] <= order[:-1]) > 0))
    opens = ops.count(first & spans.opens[None], 1) > 0
    found = ops.where(opens & ops.has(found, f"[{MARKS.tokens}]"), _OPENS + found, found)
    kept = ops.where(ops.count(first & sound[None], 1) > 0, found, "")
    text = ops.sub(parts[0] + ops.join(kept + parts[2::2]), f" +({_OPENS})", r"\1 ")
    # An opening tag goes after the space that follows it, and any other mark before that.
    marks = f"{_OPENS}{MARKS.tokens}"
    text = ops.sub(text, f"({_OPENS}) ([{marks}]+) ?", r"\1\2 ")
    text = ops.sub(text, f" +([{MARKS.tokens}]+) ?", r"\1 ")
    text = ops.sub(text, f"({_OPENS}[{marks}]+) ", r" \1")
    return _tidy(ops, ops.sub(text, _OPENS, "")), sound


def _insert_holes(ops: Strings, translation: Array, spans: Spans, wanted: Array) -> Array:
    """Put a HOLE for each `wanted` span after the same share of the words as in the source."""
    parts = ops.split(translation, f"{patterns.WORD}|[{WORDS.tokens}{SLOTS.tokens}]")
    gaps, count = parts[::2], ops.size(parts) // 2
    total = ops.where(spans.words > 0, spans.words, 1)
    gap = (2 * spans.words_before * count + total) // (2 * total)
    # Place 2g is the start of gap g, right after a word, and 2g + 1 its end.
    places = 2 * gap + ops.where(spans.opens, 1, 0)
    ends = (spans.words_before == spans.words) & ops.has(spans.after, f"^[ {TOKENS}{HOLE}]?$")
    places = ops.where(spans.before == "", 0, ops.where(ends, 2 * count + 1, places))
    places = ops.running_max(ops.select(places, wanted))  # they keep their order
    holes = ops.join_by(ops.where(places < 0, "", HOLE), places, 2 * count + 2)
    words = ops.concat([parts[1::2], ops.array([""])])
    return ops.join(holes[::2] + gaps + holes[1::2] + words)


def _tidy(ops: Strings, text: Array) -> Array:
    return ops.sub(ops.sub(text, "  +", " "), "^ | $", "")
