"""The step that prepares text before a model and restores it after. It needs no TensorFlow."""

import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import re2

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, replacing_file
from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN, clean, normalize
from keras_transformer.text.preparation import spelling
from keras_transformer.text.preparation.glossary import Glossary, glossary_of, units_of
from keras_transformer.text.preparation.names import find_names
from keras_transformer.text.preparation.spans import (
    Spans,
    percentages,
    put_back,
    take_out,
    without_copies,
)
from keras_transformer.text.reserved import HOLE, TOKENS
from keras_transformer.text.strings import PYTHON, Array, Strings, compiled

FILE = "preparation.json"


class Prepared(NamedTuple):
    """A text as the model is to read it, and what it takes to restore the translation."""

    text: Array  # empty if there is nothing to translate
    untranslated: Array  # the result in that case
    start: Array  # the white space around it
    end: Array
    capitals: Array
    spans: Spans


@dataclasses.dataclass(frozen=True)
class Preparation:
    """What is done to text before a model reads it, and undone after.

    Attributes:
        enabled: Off, line breaks become spaces, the ends are trimmed, and that is all.
        nfc: Compose accents. Off for a model that learned them decomposed.
        case: Rewrite lines in capitals or Title Case. Off for a model that learned capitals.
        initial_capital: Whether the model's sentences start with a capital.
        words: How the model saw each word written, the most frequent first.
        from_corpus: Whether `words` are all of its corpus's. Swapped letters are then corrected.
        copy_letterless: Leave a line without letters as it is.
        number_digits: The fewest digits of a protected number.
        reserved_tokens: Whether the model has learned the tokens that stand in for spans.
        language_tokens: Whether it reads a leading `>>deu<<`.
        alphabet: The characters that the model can read, as the inside of a pattern's `[...]`. A
            word with any other is protected, and so comes out as it went in. Empty: it reads all.
        source_prefix: In an export, the words that `translate` puts before each text.
        names: Protect the capitalised words that are not among `words`.
        protect: Further patterns of spans, in RE2's syntax.
        glossary: Pairs of a term and its translation.

    Example:
        >>> Preparation().translate([" A DOG\\u00a0RUNS. ", "7"], lambda texts: ["Er rennt."])
        [' ER RENNT. ', '7']
    """

    enabled: bool = True
    nfc: bool = True
    case: bool = True
    initial_capital: bool = True
    words: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    from_corpus: bool = False
    copy_letterless: bool = True
    number_digits: int = 5
    reserved_tokens: bool = False
    language_tokens: bool = False
    protect: tuple[str, ...] = ()
    glossary: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    alphabet: str = dataclasses.field(default="", repr=False)
    source_prefix: str = ""
    names: bool = False

    @classmethod
    def for_vocabulary(cls, pieces: Sequence[str]) -> Self:
        """What suits a model of which only the vocabulary is known."""
        words = [piece[1:] for piece in pieces if piece.startswith("▁") and len(piece) > 2]
        lower, upper, title = (sum(map(f, words)) for f in (str.islower, str.isupper, str.istitle))
        return cls(
            nfc=sum(not unicodedata.is_normalized("NFC", piece) for piece in pieces) < 3,
            case=2 * upper <= lower + title,
            initial_capital=title > 0,
            words=tuple(spelling.words_of_vocabulary(pieces)),
            reserved_tokens=set(TOKENS) <= set(pieces),
            language_tokens=any(re.fullmatch(LANGUAGE_TOKEN, piece) for piece in pieces),
        )

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Read it from a model folder or an export. One of format 1 gets the general rules."""
        path = Path(folder) / FILE
        values = json.loads(path.read_bytes()) if path.exists() else {}
        values["glossary"] = [tuple(entry) for entry in values.get("glossary", ())]
        tuples: dict[str, Any] = {k: tuple(v) for k, v in values.items() if isinstance(v, list)}
        return cls(**values | tuples)

    def save(self, folder: PathLike) -> None:
        """Write it into an existing folder, with the long lists last."""
        values = sorted(dataclasses.asdict(self).items(), key=lambda x: isinstance(x[1], tuple))
        lines = [f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=False)}" for k, v in values]
        with replacing_file(Path(folder) / FILE) as path:
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

    def with_options(
        self,
        glossary: Mapping[str, str] | None = None,
        protect: Sequence[str] = (),
        prepare: bool | None = None,
    ) -> "Preparation":
        """With more terms and more patterns of spans, or switched on or off."""
        enabled = self.enabled if prepare is None else prepare
        if not (glossary or protect):
            return self if enabled == self.enabled else dataclasses.replace(self, enabled=enabled)
        if not enabled:
            raise InputError("A glossary and --protect are part of preparing text, which is off.")
        protect = [protect] if isinstance(protect, str | re.Pattern) else protect
        changed = self._with(
            enabled=True,
            protect=(*map(_checked_pattern, protect), *self.protect),
            glossary=tuple((dict(self.glossary) | dict(glossary or {})).items()),
        )
        _ = changed.terms  # refuse a faulty glossary now
        return changed

    def without_names(self) -> "Preparation":
        """The same rules, but that names are left to the model."""
        return self._with(names=False)

    def _with(self, **changes: Any) -> "Preparation":
        changed = dataclasses.replace(self, **changes)
        vars(changed)["spelling"] = self.spelling  # its tables take a while to make
        return changed

    def translate(
        self, texts: Sequence[str], function: Callable[[list[str]], Sequence[str]]
    ) -> list[str]:
        """Translate `texts` with any engine. `function` gets those that need a model, prepared."""
        sources, records = self.prepare_all(texts)
        wanted = [self._prefixed(source) for source in sources if source]
        found = iter(function(wanted) if wanted else ())
        return [
            self.finish(next(found) if source else "", record)
            for source, record in zip(sources, records, strict=True)
        ]

    def _prefixed(self, text: str) -> str:
        has_own = self.language_tokens and re.match(LANGUAGE_TOKEN, text)
        return f"{self.source_prefix} {text}" if self.source_prefix and not has_own else text

    def prepare_all(self, texts: Sequence[str]) -> tuple[list[str], list[Prepared | None]]:
        """What the model reads of each text, and what `finish` needs. A plain one needs nothing."""
        if not self.enabled:
            return [clean(text) for text in texts], [None] * len(texts)
        plain = self.is_plain(PYTHON, PYTHON.array(list(texts)))
        records = [
            None if p else self.prepare(PYTHON, t) for t, p in zip(texts, plain, strict=True)
        ]
        sources = [record.text if record else t for t, record in zip(texts, records, strict=True)]
        return list(self.correct(PYTHON, PYTHON.array(sources))), records

    def finish(self, translation: str, record: Prepared | None) -> str:
        """The result for a text, given what the model made of it."""
        if record is not None:
            return self.restore(PYTHON, clean(translation), record)
        return clean(re.sub(f"[{TOKENS}]", "", translation) if self.enabled else translation)

    @functools.cached_property
    def spelling(self) -> spelling.Spelling:
        """The tables that follow from `words`."""
        return spelling.Spelling(self.words, self.from_corpus, self.initial_capital)

    @functools.cached_property
    def terms(self) -> Glossary:
        """The tables that follow from `glossary`."""
        return glossary_of(self.glossary, self.span_pattern)

    @functools.cached_property
    def span_pattern(self) -> str:
        """What is protected."""
        kinds = [*(f"(?:{x})" for x in self.protect), patterns.spans(self.number_digits)]
        return "|".join(kinds + [patterns.outside(self.alphabet)] * bool(self.alphabet))

    # The rest runs in Python and in a TensorFlow graph alike, whichever `ops` is for.

    def is_plain(self, ops: Strings, texts: Array) -> Array:
        """Whether `prepare` and `restore` would change nothing. This is much quicker than they."""
        odd = f"{patterns.ODD_SPACE}|{patterns.INVISIBLE}|  |^ | $|^>>|^\\PL*$"
        odd += f"|[^ {self.alphabet}]" * bool(self.alphabet)
        if self.glossary:
            return ~ops.has(texts, "")
        plain = ~ops.has(texts, f"{odd}|{patterns.spans(self.number_digits)}")
        for pattern in self.protect:
            plain = plain & ~ops.has(texts, pattern)
        if self.names:
            plain = plain & ~ops.has_new_capital(texts, self.spelling.forms)
        cased = ops.has(texts, spelling.LONG_LOWER_CASE_WORD) | ~ops.has(
            texts, spelling.TWO_CAPITALS
        )
        return plain & cased & (ops.nfc(texts) == texts)

    def correct(self, ops: Strings, texts: Array) -> Array:
        """Mend the words that are new to the model, and common ones but for two swapped letters."""
        return ops.respell(texts, self.spelling.typos) if self.from_corpus else texts

    def prepare(self, ops: Strings, text: Array) -> Prepared:
        """Prepare one text."""
        text = ops.sub(text, r"^\x{feff}", "")
        body = ops.sub(text, f"^{patterns.SPACE}+|{patterns.SPACE}+$", "")
        start = ops.sub(text, f"(?s)^({patterns.SPACE}*).*", r"\1")
        end = ops.sub(text, f"(?s)^.*?({patterns.SPACE}*)$", r"\1")
        start, end = (ops.where(body == "", "", space) for space in (start, end))
        language = ""
        if self.language_tokens:
            language = ops.sub(body, f"(?s)({LANGUAGE_TOKEN} ?)?.*", r"\1")
            body = ops.sub(body, f"{LANGUAGE_TOKEN} ?", "")

        parts = ops.split(body, self.span_pattern)
        is_span = (ops.places(parts) % 2 == 1) & ~percentages(ops, parts)
        between = ops.where(is_span, HOLE, normalize(ops, parts, self.nfc))
        units = units_of(ops, ops.sub(ops.join(between), "^ +| +$", ""))
        span_texts = ops.concat([ops.array([""]), ops.select(parts, is_span)])
        texts = ops.take(span_texts, ops.where(units == HOLE, ops.running_count(units == HOLE), 0))
        targets, covered = self.terms.find(ops, ops.where(units == HOLE, texts, units))
        capitals = spelling.in_capitals(ops, ops.join(units)) & self.case
        if self.case:
            odd = capitals | self.spelling.in_title_case(ops, units)
            units = ops.when(odd, lambda: self.spelling.recased(ops, units, capitals), units)
        if self.names:
            count = ops.count((targets != "") | (units == HOLE))
            names, in_name = find_names(ops, units, self.spelling.forms, covered, count)
            targets, covered = targets + names, covered | in_name

        terms = targets != ""
        units, texts = ops.where(terms, HOLE, units), ops.where(terms, targets, texts)
        units, texts, terms = (ops.select(x, terms | ~covered) for x in (units, texts, terms))
        source, spans = take_out(ops, units, texts, terms, self.reserved_tokens)
        has_text = ops.has(source, r"\pL" if self.copy_letterless else f"[^ {TOKENS}]")
        with_terms = ops.join(ops.where(units == HOLE, texts, units))
        untranslated = ops.where(ops.count(terms) > 0, with_terms, body)
        source = ops.where(has_text, language + source, "")
        return Prepared(source, untranslated, start, end, capitals, spans)

    def restore(self, ops: Strings, translation: Array, prepared: Prepared) -> Array:
        """Undo `prepare` on the model's translation."""
        translation = ops.sub(translation, r"\x00", "")  # TensorFlow's `upper` would stop at it

        def cased(text: Array) -> Array:
            return ops.where(prepared.capitals, ops.upper(text), text)

        def with_spans() -> Array:
            text = without_copies(ops, ops.split(translation, self.span_pattern), prepared.spans)
            return put_back(ops, cased(text), prepared.spans)

        without = ops.sub(cased(translation), f"[{TOKENS}]", "")
        restored = ops.when(ops.size(prepared.spans.texts) > 0, with_spans, without)
        return (
            prepared.start
            + ops.where(prepared.text == "", prepared.untranslated, restored)
            + prepared.end
        )


def _checked_pattern(pattern: Any) -> str:
    if isinstance(pattern, re.Pattern):
        pattern = ("(?i)" if pattern.flags & re.IGNORECASE else "") + pattern.pattern
    try:
        matches = [m.group() for text in ("", "a B.1") for m in compiled(pattern).finditer(text)]
    except re2.error as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise InputError(
            f"--protect {pattern}: {reason}. The syntax is RE2's, which cannot look around."
        ) from None
    if "" in matches:
        raise InputError(f"--protect {pattern} matches an empty text. Make it match a character.")
    return pattern
