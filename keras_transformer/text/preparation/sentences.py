"""Cutting texts into sentences, and joining their translations."""

import re2

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.strings import PYTHON, Array, Strings

# These belong to the sentence that they end.
_CLOSERS = rf"""(?:["'’”“»«)\]）」』*_]|{patterns.CLOSING_TAG}| »|\[\d+\])*"""
_WIDE_STOPS, _WIDE_COMMAS = "。！？｡", "，；：、"
_END = rf"[{_WIDE_STOPS}]+(?:[’”)）」』]|{patterns.CLOSING_TAG})*{patterns.SPACE}*"
_BLOCK_END = "<br ?/?>|</(?:p|li|div|td|h[1-6])>"
_END += (
    rf"|[{patterns.STOPS}]+{_CLOSERS}(?:{patterns.SPACE}+|(?:{_BLOCK_END})\s*)|\s*\n\r?\n\s*|[!?]+"
)
_PAUSE = rf"[,;:–—]{patterns.SPACE}+|[{_WIDE_COMMAS}]"
_WORD = r"[\pL\pM\pN]+(?:\.[\pL\pM\pN]+)*"
_TITLE = r"^(?:Mrs?|MRS?|Ms|Dr|DR|Prof|Rev|Gen|Col|Capt|Hon|Mme|Mlle|Sra?|vs|cf|ca|incl|bzw)$"
# Short forms that may also end a sentence: an initial, "e.g", a word without a vowel, a few more.
_SHORT_FORM = (
    r"^(?:[^\P{Lu}I]|[b-z]|\pL{1,2}(?:\.\pL{1,2})+|[B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]{1,3}"
    r"|approx|Mio)$"
)
_OPENER = r"^(?:The[ny]?|There|Th(?:is|at|ese)|An?|I|It|S?[Hh]e|We|You|But|When|What)[ ,']"
_BEFORE_A_NUMBER = (
    r"(?i)^(?:nos?|nr|pp|art|ch|eq|fig|sec|tel|vol|jan|feb|mar|apr|aug|sept?|oct|nov|dec)$"
)


def split(
    ops: Strings, profile: Profile, texts: Array, clauses: Array | None = None
) -> tuple[Array, Array]:
    """The sentences of `texts`, and their rows. No span and no term of the glossary is cut.

    With `clauses`, the texts for which that is true are cut at each stop and each comma instead.
    """
    cuts = _END if clauses is None else f"{_END}|{_PAUSE}"
    some = ops.has(texts, rf"(?:{cuts})\S") if clauses is None else clauses

    def cut() -> tuple[Array, Array]:
        terms = [re2.escape(term) for term, _ in profile.glossary if PYTHON.has(term, cuts)]
        pattern = "|".join([*(f"(?i:{term})" for term in terms), profile.markup, cuts])
        # The other texts pass as one part each, which is quicker.
        parts, rows, is_match = ops.split_each(ops.where(some, texts, ""), pattern)
        parts = ops.where(ops.take(some, rows), parts, ops.take(texts, rows))
        is_first = rows != ops.before(rows, -1)
        before, after = ops.before(parts, ""), ops.after(parts, "")

        def ends(places: Array) -> Array:
            mark, next_part = ops.take(parts, places), ops.take(after, places)
            found = ops.has(mark, f"^(?:{cuts})$")
            if clauses is None:
                found = found & _ends_a_sentence(
                    ops, profile, ops.take(before, places), mark, next_part
                )
            is_last = ops.take(ops.after(ops.after(is_first, True), True), places)
            return found & ~(is_last & (next_part == ""))

        is_end = ops.among(is_match, ends)
        # The space after a sentence is left to `join`, unless it is a new line.
        trimmed = ops.sub(ops.select(parts, is_end), r"(?s)(\n.*)|[\pZ\t]+$", r"\1")
        parts = ops.put(parts, ops.find(is_end), trimmed)
        starts = is_first | ops.before(is_end, False)
        sentences = ops.join_by(parts, ops.running_count(starts) - 1, ops.count(starts))
        owners = ops.select(rows, starts)
        if profile.language_tokens:  # each sentence needs it
            tokens = ops.sub(texts, rf"(?s)^\s*(?:({LANGUAGE_TOKEN[1:]})\s*)?.*", r"\1")
            tokens = ops.where(ops.select(is_first, starts), "", ops.take(tokens, owners))
            sentences = ops.where(tokens == "", sentences, tokens + " " + sentences)
        return sentences, owners

    return ops.when(ops.count(some) > 0, cut, (texts, ops.places(texts)))


def _ends_a_sentence(
    ops: Strings, profile: Profile, before: Array, marks: Array, after: Array
) -> Array:
    word = ops.sub(before, rf"(?s)^.*?({_WORD})? ?$", r"\1")
    key = ops.sub(ops.lower(word), r"^\d\d?$", "#")
    # After "vitamin D." a small word with a capital starts a sentence, and a name does not.
    following = ops.lower(ops.sub(after, r"(?s)^(?:(\p{Lu}\p{Ll}{0,2}) )?.*", r"\1"))
    is_small = (ops.look_up(" " + following, profile.spelling.forms) == following) & (
        following != ""
    )
    is_short = ops.has(word, _SHORT_FORM) | (ops.look_up(key, profile.abbreviated) != "")
    is_short = (is_short & ~is_small & ~ops.has(after, _OPENER)) | ops.has(word, _TITLE)
    is_short = is_short | (ops.has(word, _BEFORE_A_NUMBER) & ops.has(after, r"^\d"))
    is_full_stop = ops.has(marks, rf"^\.{patterns.SPACE}")
    goes_on = ops.has(after, r"^\p{Ll}+(?:$|[^\p{Lu}\p{Ll}])") & profile.initial_capital
    # Not everyone types capitals, but `"Stop!" he said` is one sentence.
    is_word = (ops.look_up(" " + key, profile.spelling.forms) != "") | ops.has(word, r"\pL{5}")
    is_plain_end = ops.where(is_full_stop, is_word, ops.has(marks, rf"^[!?]+{patterns.SPACE}"))
    is_inside = ops.has(marks, "^[!?]+$") & ~ops.has(after, rf"^[{patterns.UNSPACED}]")  # a?b=c
    return ~(is_full_stop & is_short) & (~goes_on | is_plain_end) & ~is_inside


def join(ops: Strings, translations: Array, rows: Array, count: Array) -> Array:
    """The `translations` [sentences, results] of each row, with spaces between them.

    The full-width marks of Chinese and Japanese get none.
    """
    flat = ops.reshape(translations, [-1])
    closed = ops.has(flat, rf"(?:^|\s|{_BLOCK_END}|[{_WIDE_STOPS}{_WIDE_COMMAS}）」』][”’\"]?)$")
    closed = ops.reshape(closed, [ops.size(rows), -1])
    is_last = rows != ops.after(rows, -1)
    return ops.join_by(translations + ops.where(closed | is_last[:, None], "", " "), rows, count)
