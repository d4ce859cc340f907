"""Preparing one sentence for a model, and restoring its translation."""

from collections.abc import Mapping
from typing import NamedTuple

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.preparation import check, spelling
from keras_transformer.text.preparation.glossary import units_of
from keras_transformer.text.preparation.kinds import COPIED, REWRITTEN, UNTAUGHT
from keras_transformer.text.preparation.names import find_names
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.preparation.spans import (
    Spans,
    is_crowded,
    is_mark,
    put_back,
    take_out,
    without_copies,
)
from keras_transformer.text.reserved import HOLE, TOKENS
from keras_transformer.text.strings import Array, Strings

# A sentence that was cut out of a quotation or of brackets has one mark, to which a model would
# add the other.
_QUOTES = patterns.QUOTES + "「」"
_LONE_MARK = rf"^[^{_QUOTES}]*[{_QUOTES}][^{_QUOTES}]*$|^[^()]*(?:\([^()]*|[{patterns.STOPS}]\))$"


class Prepared(NamedTuple):
    """A sentence as the model is to read it, and what it takes to restore the translation."""

    text: Array  # empty if there is nothing to translate
    untranslated: Array  # the result in that case
    start: Array  # the white space around it
    end: Array
    capitals: Array
    turkish: Array  # whether it was read with the dotless ı
    has_guess: Array  # whether a word is copied that may have needed translating
    is_crowded: Array  # whether it has more spans than the model has tokens for
    spans: Spans


def is_plain(ops: Strings, profile: Profile, texts: Array) -> Array:
    """Whether `prepare` and `restore` would change nothing. This is much quicker than they."""
    if profile.glossary:
        return texts != texts
    odd = rf"{patterns.ODD_SPACE}|{patterns.INVISIBLE}|  |^ | $|^>>|^\PL*$|{_LONE_MARK}"
    odd += f"|[{profile.foreign_quotes}]"

    def has_span(rows: Array) -> Array:
        some = ops.take(texts, rows)
        tokens, owners = ops.matches(some, profile.tokens.pattern)
        untaught = profile.tokens.treatment(ops, tokens) == UNTAUGHT
        found = ops.any_by(untaught, owners, ops.size(rows))
        return found | ops.has(some, odd) | ops.has(some, patterns.MARKUP)

    plain = ~ops.among(ops.has(texts, f"{odd}|{profile.tokens.hint}"), has_span)
    for pattern in profile.protect:
        plain = plain & ~ops.has(texts, pattern)
    if profile.names:
        plain = plain & ~ops.has_new_capital(texts, profile.spelling.forms)
    miscased = ops.among(
        ~ops.has(texts, spelling.LONG_LOWER_CASE_WORD),
        lambda rows: ops.has(ops.take(texts, rows), spelling.TWO_CAPITALS),
    )
    return plain & ~miscased & (ops.nfc(texts) == texts)


def prepare(
    ops: Strings,
    profile: Profile,
    text: Array,
    fault: Array = check.NONE,
    written: Mapping[str, str] | None = None,
) -> Prepared:
    """Prepare one sentence.

    Args:
        ops: The operations to use.
        profile: What the model was taught.
        text: The sentence.
        fault: That of an earlier result. After any, the model reads no token that it should copy.
            After a garbled one, it reads no word that it hardly knows either.
        written: The tokens of a prefix, if there is one. It has spelled those out, and maybe names.
    """
    text = ops.sub(text, r"^\x{feff}", "")
    start, body, end = ops.when(
        ops.has(text, f"^{patterns.SPACE}|{patterns.SPACE}$"),
        lambda: _with_ends_apart(ops, text),
        ("", text, ""),
    )
    language = ""
    if profile.language_tokens:
        language = ops.sub(body, f"(?s)({LANGUAGE_TOKEN} ?)?.*", r"\1")
        body = ops.sub(body, f"{LANGUAGE_TOKEN} ?", "")

    parts, is_span, read = find_spans(ops, profile, body, fault, written or {})
    units = units_of(ops, ops.sub(ops.join(ops.where(is_span, HOLE, parts)), "^ +| +$", ""))
    span_texts = ops.concat([ops.array([""]), ops.select(parts, is_span)])
    texts = ops.take(span_texts, ops.where(units == HOLE, ops.running_count(units == HOLE), 0))
    targets, covered = profile.terms.find(ops, ops.where(units == HOLE, texts, units))
    has_guess = ops.has(ops.join(ops.where(covered, "", texts)), _foreign_letter(profile))

    joined = ops.join(units)
    capitals = spelling.in_capitals(ops, joined) & profile.case
    turkish = (ops.has(joined, "[İŞĞ]") & (not profile.from_corpus)) | profile.turkish_source
    if profile.case:
        # The capitals of a token such as Ctrl+C say nothing of the line, and must stay.
        title = profile.spelling.in_title_case(ops, units) & ~ops.has(ops.join(read), r"\p{Lu}")
        odd = capitals | title
        units = ops.when(
            odd, lambda: profile.spelling.recased(ops, units, capitals, turkish), units
        )
    if profile.from_corpus and profile.reserved_tokens and written is None:
        follows_number = ops.before(ops.before(ops.has(texts, r"\d$"), False), False)
        is_unit = follows_number & ops.has(units, r"^\p{Ll}{1,3}$")  # such as "ml"
        wanted = (((units != ops.lower(units)) | is_unit) & profile.names) | check.is_garbled(fault)
        count = ops.count((targets != "") | (units == HOLE))
        names, in_name = find_names(ops, units, profile.spelling.forms, wanted & ~covered, count)
        targets, covered = targets + names, covered | in_name
        has_guess = has_guess | (ops.count(in_name) > 0)

    terms = targets != ""
    units, texts = ops.where(terms, HOLE, units), ops.where(terms, targets, texts)
    units, texts, terms = (ops.select(x, terms | ~covered) for x in (units, texts, terms))
    source, spans = take_out(ops, units, texts, terms, profile.reserved_tokens)
    has_text = ops.has(source, r"\pL" if profile.copy_letterless else f"[^ {TOKENS}]")
    with_terms = ops.join(ops.where(units == HOLE, texts, units))
    untranslated = ops.where(ops.count(terms) > 0, with_terms, body)
    is_rewritten = (profile.tokens.treatment(ops, read) != COPIED) & ops.has(read, r"\d")
    source = ops.where(has_text | (ops.count(is_rewritten) > 0), language + source, "")
    if not profile.reserved_tokens:  # the tokens of a second try are placed by a guess
        has_guess = has_guess | check.has_changed_token(fault)
    crowded = is_crowded(ops, spans) & (source != "") & profile.reserved_tokens
    return Prepared(source, untranslated, start, end, capitals, turkish, has_guess, crowded, spans)


def find_spans(
    ops: Strings, profile: Profile, text: Array, fault: Array, written: Mapping[str, str]
) -> tuple[Array, Array, Array]:
    """The parts of `text`, which of them are spans, and the tokens that are left to the model.

    All parts but markup are normalised.
    """
    outer = ops.split(text, profile.markup)
    is_markup = ops.places(outer) % 2 == 1
    prose = profile.normalized(ops, ops.where(is_markup, "", outer))
    parts, rows, is_token = ops.split_each(prose, f"{profile.tokens.pattern}|[{_QUOTES}()]")
    is_markup = ops.take(is_markup, rows)
    parts = ops.where(is_markup, ops.take(outer, rows), parts)

    is_bracket = is_token & ops.has(parts, f"^[{_QUOTES}()]$")
    is_token = is_token & (~is_bracket | ops.has(parts, profile.tokens.unreadable))
    places = ops.find(is_token)
    found = profile.tokens.treatment(ops, ops.take(parts, places))
    treatment = ops.put(ops.full([ops.size(parts)], REWRITTEN), places, found)
    is_span = (treatment == UNTAUGHT) | ((treatment != REWRITTEN) & (fault != check.NONE))
    is_span = is_span & (ops.look_up(parts, written) == "")
    is_span = is_span | is_markup | (is_bracket & ops.has(ops.join(prose), _LONE_MARK))
    read = ops.select(parts, is_token & ~is_span)

    # What touches stays together, as "a_{b}" does, and so do tokens with only a space between.
    parts, is_span, is_token = (ops.select(x, parts != "") for x in (parts, is_span, is_token))
    sticks = ops.among(is_span, lambda places: ~is_mark(ops, ops.take(parts, places)))
    is_token = is_token & sticks
    between = (parts == " ") & ops.before(is_token, False) & ops.after(is_token, False)
    is_span, sticks = is_span | between, sticks | between
    starts = ~(sticks & ops.before(sticks, False))
    parts = ops.join_by(parts, ops.running_count(starts) - 1, ops.count(starts))
    return parts, ops.select(is_span, starts), read


def restore(ops: Strings, profile: Profile, translation: Array, prepared: Prepared) -> Array:
    """Undo `prepare` on the model's translation."""
    translation = ops.sub(translation, r"\x00", "")  # TensorFlow's `upper` would stop at it
    turkish = ops.has(translation, "[ıİğĞ]") & (not profile.from_corpus)
    turkish = turkish | ((~prepared.turkish | profile.turkish_source) & profile.turkish_target)

    def cased(text: Array) -> Array:
        return ops.when(prepared.capitals, lambda: spelling.upper(ops, text, turkish), text)

    def with_spans() -> Array:
        parts = ops.split(translation, f"{profile.markup}|{profile.tokens.any_pattern}")
        return put_back(ops, cased(without_copies(ops, parts, prepared.spans)), prepared.spans)

    without = ops.sub(cased(translation), f"[{TOKENS}]", "")
    restored = ops.when(ops.size(prepared.spans.texts) > 0, with_spans, without)
    body = ops.where(prepared.text == "", prepared.untranslated, restored)
    return prepared.start + body + prepared.end


def _with_ends_apart(ops: Strings, text: Array) -> tuple[Array, Array, Array]:
    """The white space at the start, the rest, and that at the end. A blank text has none."""
    body = ops.sub(text, f"^{patterns.SPACE}+|{patterns.SPACE}+$", "")
    start = ops.sub(text, f"(?s)^({patterns.SPACE}*).*", r"\1")
    end = ops.sub(text, f"(?s)^.*?({patterns.SPACE}*)$", r"\1")
    return ops.where(body == "", "", start), body, ops.where(body == "", "", end)


def _foreign_letter(profile: Profile) -> str:
    return rf"[^\PL{profile.alphabet}]" if profile.alphabet else r"[^\s\S]"
