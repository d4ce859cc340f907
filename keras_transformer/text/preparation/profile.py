"""What a model's corpus taught it, and the tables that the rules make of that."""

import dataclasses
import functools

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import normalize
from keras_transformer.text.preparation.glossary import Glossary, glossary_of
from keras_transformer.text.preparation.kinds import Kinds
from keras_transformer.text.preparation.spelling import Spelling
from keras_transformer.text.strings import Array, Strings


@dataclasses.dataclass(frozen=True)
class Profile:
    """The fields of a `Preparation`. None holds a rare word of the corpus, or an order of words.

    Attributes:
        enabled: Off, line breaks become spaces, the ends are trimmed, and that is all.
        nfc: Compose accents. Off for a model that learned them decomposed.
        case: Rewrite lines in capitals or Title Case. Off for a model that learned capitals.
        initial_capital: Whether the model's sentences start with a capital.
        turkish_source: Whether in the source the lower case of I is ı, and the capital of i is İ.
        turkish_target: The same for the target.
        apostrophe: The one that the model knows. Any other is replaced by it.
        quotes: Its opening and closing quotation mark. They replace those that it cannot read.
        alphabet: The characters that the model can read, as the inside of a pattern's `[...]`. Any
            other comes out as it went in, and so does a word that has one. Empty: it reads all.
        kinds: For each shape of token that the corpus taught, what its targets do with it.
        words: The corpus's common words in alphabetical order, each in its usual case first.
        from_corpus: Whether `words` are a corpus's, so that the model hardly knows any other.
        names: Protect the capitalised words that are not among `words`.
        copy_letterless: Leave a line without letters as it is.
        reserved_tokens: Whether the model has learned the tokens that stand in for spans.
        language_tokens: Whether it reads a leading `>>deu<<`.
        source_prefix: In an export, the words that `translate` puts before each text.
        split_sentences: Whether by default a text is translated sentence by sentence.
        abbreviations: The words whose full stop ends no sentence. "#" is a number of up to 99.
        check: Check each result, and retry one that fails.
        adds_numbers: Whether a target may have more numbers than its source, as for "May".
        length_ratio: The usual bytes of a target for each of its source. 0 if that is unknown.
        length_tolerance: The factor by which a result's length may differ from the usual.
        protect: Further patterns of spans, in RE2's syntax.
        glossary: Pairs of a term and its translation.
    """

    enabled: bool = True
    nfc: bool = True
    case: bool = True
    initial_capital: bool = True
    turkish_source: bool = False
    turkish_target: bool = False
    apostrophe: str = "'"
    quotes: str = '""'
    alphabet: str = dataclasses.field(default="", repr=False)
    kinds: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    words: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    from_corpus: bool = False
    names: bool = False
    copy_letterless: bool = True
    reserved_tokens: bool = False
    language_tokens: bool = False
    source_prefix: str = ""
    split_sentences: bool = True
    abbreviations: tuple[str, ...] = ("#",)
    check: bool = True
    adds_numbers: bool = True
    length_ratio: float = 0.0
    length_tolerance: float = 5.0
    protect: tuple[str, ...] = ()
    glossary: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)

    @functools.cached_property
    def spelling(self) -> Spelling:
        """The tables that follow from `words`."""
        return Spelling(self.words, self.from_corpus, self.initial_capital)

    @functools.cached_property
    def tokens(self) -> Kinds:
        """The patterns and tables that follow from `alphabet` and `kinds`."""
        return Kinds(self.alphabet, self.kinds, self.reserved_tokens)

    @functools.cached_property
    def terms(self) -> Glossary:
        """The tables that follow from `glossary`."""
        return glossary_of(self.glossary, self.markup, self.tokens.pattern, self.replacements)

    @functools.cached_property
    def markup(self) -> str:
        """The pattern of the spans that no corpus can teach."""
        return "|".join([*(f"(?:{x})" for x in self.protect), patterns.MARKUP])

    @functools.cached_property
    def abbreviated(self) -> dict[str, str]:
        """`abbreviations` as a table."""
        return dict.fromkeys(self.abbreviations, ".")

    @property
    def tables(self) -> list[dict[str, str]]:
        """All in which the rules look strings up."""
        return [self.spelling.forms, self.tokens.table, self.terms.table, self.abbreviated]

    @functools.cached_property
    def foreign_quotes(self) -> str:
        """The apostrophes, quotation marks and hyphens that `normalized` replaces."""
        lacking = "".join(filter(self.tokens.lacks, patterns.QUOTES)) if self.quotes else ""
        return patterns.APOSTROPHES.replace(self.apostrophe, "") + "\u2010\u2011" + lacking

    @functools.cached_property
    def replacements(self) -> tuple[tuple[str, str], ...]:
        """Patterns and their rewrites, which write those as the corpus does."""
        steps = [(f"[{patterns.APOSTROPHES}]", self.apostrophe), ("[\u2010\u2011]", "-")]
        if lacking := "".join(x for x in self.foreign_quotes if x in patterns.QUOTES):
            steps += [(rf"(^|[ (])[{lacking}](\S)", rf"\1{self.quotes[0]}\2")]
            steps += [(f"[{lacking}]", self.quotes[1])]
        return tuple(steps)

    def normalized(self, ops: Strings, texts: Array) -> Array:
        """`texts` with the corpus's spaces, accents, apostrophes and quotation marks."""
        return normalize(ops, texts, self.nfc, self.replacements)
