"""How a translator bears the text that people really write: the same test set, roughened."""

import collections
import random
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import sacrebleu

from keras_transformer.text import patterns
from keras_transformer.text.strings import PYTHON
from keras_transformer.translator.translator import Translator

_SPANS = {
    "URLs": ["https://example.org/a_b?id=7", "www.example.com/Café"],
    "e-mail addresses": ["j.doe@example.org"],
    "placeholders": ["%s", "%1$d", "{name}", "{{ user.name }}"],
    "code": ["`x  = f(1)`"],
    "emoji": ["👍", "👩🏽‍🚀"],
    "long numbers": ["4,300,117", "90210345"],
}
_SENTENCES_FOR_SPANS = 200
_WORDS_ALONE = 50


def robustness(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], **options: Any
) -> dict[str, float]:
    """Percentages, by name: of spans kept, of the plain text's chrF, and of words that stay one.

    The changes are random with a fixed seed. `options` are those of `Translator.translate`.
    """
    rng, chrf = random.Random(0), sacrebleu.CHRF(lowercase=True)

    options["too_long"] = "split"  # a changed sentence may be longer

    def translate(texts: Sequence[str], **more: Any) -> list[str]:
        with warnings.catch_warnings(action="ignore"):  # they would name lines of our own making
            return translator.translate(texts, **options | more)

    def quality(change: Callable[[str], str]) -> float:
        return chrf.corpus_score(translate([change(x) for x in sources]), [list(targets)]).score

    results = {}
    some = [text for text in sources[:_SENTENCES_FOR_SPANS] if _words(text)]
    for kind, spans in _SPANS.items():
        chosen = [rng.choice(spans) for _ in some]
        texts = [
            _at_a_word(t, rng, lambda _, s=s: f" {s} ") for t, s in zip(some, chosen, strict=True)
        ]
        results[f"Kept exactly once: {kind}"] = _share(
            [
                x.count(s) == t.count(s)
                for x, s, t in zip(translate(texts), chosen, texts, strict=True)
            ]
        )
    texts = [_at_a_word(text, rng, lambda word: f"<b><i>{word}</i></b>") for text in some]
    tags = [[re.findall("</?[bi]>", text) for text in side] for side in (texts, translate(texts))]
    results["Kept exactly once: tags, nested"] = _share(
        [a == b for a, b in zip(*tags, strict=True)]
    )
    texts = [_at_a_word(text, rng, lambda _: " Xyzzy plugh ") for text in some]
    if translator.preparation.enabled and options.get("prepare") is not False:
        found = translate(texts, glossary={"Xyzzy plugh": "Frob-Ω"})
        results["Kept exactly once: glossary terms"] = _share(
            [x.count("Frob-Ω") == 1 for x in found]
        )

    plain = quality(str)
    for name, change in {
        "capitals": str.upper,
        "Title Case": lambda text: re.sub(r"(?<!\S)\S", lambda m: m[0].upper(), text),
        "soft hyphens": lambda text: re.sub(r"([^\W\d]{3})(?=[^\W\d]{3})", "\\1\xad", text),
        "odd spaces": lambda text: re.sub(" ", lambda _: rng.choice([" ", "  ", "\xa0"]), text),
        "decomposed accents": lambda text: unicodedata.normalize("NFD", _accented(text)),
        "two letters swapped": lambda text: _at_a_word(text, rng, lambda w: _swapped(w, rng)),
    }.items():
        base = quality(_accented) if name == "decomposed accents" else plain
        results[f"chrF against the plain text's: {name}"] = 100 * quality(change) / (base or 1)

    counts = collections.Counter(word for text in sources for word in _words(text))
    # The most frequent words are the small ones that have no translation of their own.
    words = [word for word, _ in counts.most_common() if len(word) > 4][:_WORDS_ALONE]
    results["A common word alone gives one word"] = _share(
        [bool(PYTHON.has(x, rf"^(?:{patterns.WORD}|-){{1,4}}$")) for x in translate(words)]
    )
    return results


def _words(text: str) -> list[str]:
    return [word for word in PYTHON.split(text, patterns.WORD)[1::2] if word[0].isalpha()]


def _at_a_word(text: str, rng: random.Random, change: Callable[..., str]) -> str:
    """`text` with one word changed: one of four letters or more, if it has any."""
    parts = PYTHON.split(text, patterns.WORD)
    places = [i for i in range(1, len(parts), 2) if parts[i][0].isalpha()]
    if not places:
        return text
    place = rng.choice([i for i in places if len(parts[i]) > 3] or places)
    before, word, after = "".join(parts[:place]), change(parts[place]), "".join(parts[place + 1 :])
    # Spaces are tidied only at the joins: those inside a span are part of what must be kept.
    if before.endswith(" "):
        word = word.lstrip()
    if after.startswith((" ", ".", ",")):
        word = word.rstrip()
    return (before + word + after).strip()


def _accented(text: str) -> str:
    """With composed accents. A text that has none gets one, or English would pass untested."""
    text = unicodedata.normalize("NFC", text)
    return text.replace("e", "é", 1) if unicodedata.is_normalized("NFD", text) else text


def _swapped(word: str, rng: random.Random) -> str:
    i = rng.randrange(1, len(word) - 1) if len(word) > 2 else 0
    return word[:i] + word[i : i + 2][::-1] + word[i + 2 :]


def _share(flags: Sequence[bool]) -> float:
    return 100 * sum(flags) / max(len(flags), 1)
