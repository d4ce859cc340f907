"""What can be inferred about a model whose corpus is gone: one that is imported, or older."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LANGUAGE_TOKEN
from keras_transformer.text.preparation.kinds import AFTERNOON, COPIED, NUMBERS_KEPT, REWRITTEN
from keras_transformer.text.reserved import TOKENS

_NUMBERS = ["d" * digits for digits in range(1, 6)]
# What the targets of most corpora rewrite: "e.g.", "&", "...", "5 pm" and "1st".
_USUAL_KINDS = dict.fromkeys(["a.a.", "A.A.", "&", "...", AFTERNOON], REWRITTEN) | dict.fromkeys(
    ["daa", "ddaa", "dddda", "dda"], NUMBERS_KEPT
)
_T5_START = ["<pad>", "</s>", "<unk>"]


def inferred(pieces: Sequence[str], source_prefix: str = "") -> dict[str, Any]:
    """The fields of a `Preparation` that follow from a vocabulary's `pieces`."""
    words = [piece[1:] for piece in pieces if piece.startswith("▁") and len(piece) > 2]
    lower, upper, title = (sum(map(f, words)) for f in (str.islower, str.isupper, str.istitle))
    whole = {piece[1:] for piece in pieces if piece.startswith("▁") and piece[1:].isalpha()}
    characters = [piece for piece in pieces if len(piece) == 1 and piece not in TOKENS + "▁"]
    reserved_tokens = set(TOKENS) <= set(pieces)
    # T5 also summarises and answers, and then it needs whole texts and may leave numbers out.
    translates = list(pieces[:3]) != _T5_START or "translat" in source_prefix.lower()
    usual = dict.fromkeys(_NUMBERS[:4], COPIED) if reserved_tokens else _USUAL_KINDS
    return {
        "nfc": sum(not unicodedata.is_normalized("NFC", piece) for piece in pieces) < 3,
        "case": 2 * upper <= lower + title,
        "initial_capital": title > 0,
        "turkish_target": is_turkish(words),  # a Turkish source shows itself
        "alphabet": alphabet_of(characters),
        "kinds": tuple(usual.items()),
        # Only those that have a piece with a capital alone, such as names, say anything.
        "words": tuple(sorted(word for word in whole if word.lower() not in whole)),
        "reserved_tokens": reserved_tokens,
        "language_tokens": any(re.fullmatch(LANGUAGE_TOKEN, piece) for piece in pieces),
        "split_sentences": translates,
        "check": translates,
        "adds_numbers": not set("月월").isdisjoint("".join(pieces)),  # months are numbers there
    } | usual_quotes(dict.fromkeys(characters, 1))


def upgraded(folder: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Today's fields for a folder of format 2, or of format 1, which `stored` none."""
    pieces, options = _pieces(folder), folder / "tokenizer_options.json"
    prefix = (json.loads(options.read_bytes()) if options.exists() else stored).get("source_prefix")
    values = inferred(pieces, prefix or "") if pieces else {}
    if not stored:
        return values
    stored = {name: value for name, value in stored.items() if (name, value) != ("alphabet", "")}
    digits = stored.pop("number_digits")
    if digits > len(_NUMBERS) or not stored["copy_letterless"]:  # the targets rewrote numbers
        dates = itertools.product(_NUMBERS, "./-:,", _NUMBERS, ["", *_NUMBERS])
        shapes = [mark.join(filter(None, [a, b, c])) for a, mark, b, c in dates]
        values["kinds"] = tuple(dict.fromkeys([*_NUMBERS, *shapes], REWRITTEN).items())
    elif stored["reserved_tokens"]:
        values["kinds"] = tuple(dict.fromkeys(_NUMBERS[: digits - 1], COPIED).items())
    if stored["from_corpus"]:
        # Format 2 listed every word, and the rare ones in the corpus's order. Only those that the
        # vocabulary shows anyway are kept.
        known = {piece.removeprefix("▁") for piece in pieces if piece.startswith("▁")}
        words = [word for word in stored["words"] if word in known and word.isalpha()]
        stored["words"] = sorted(words, key=str.lower)
        values["turkish_source"] = is_turkish(words)
        values["turkish_target"] = values.get("turkish_target", False) and not is_turkish(words)
    return values | stored


def alphabet_of(characters: Iterable[str]) -> str:
    """These, and their other case, as the inside of a pattern's `[...]`."""
    forms = {form for x in characters for form in (x, x.lower(), x.upper()) if len(form) == 1}
    return patterns.any_of(forms | ({"İ"} if "ı" in forms else set()))


def usual_quotes(frequencies: dict[str, int]) -> dict[str, Any]:
    """The fields `apostrophe` and `quotes`, by each character's frequency. In a tie, ASCII's."""

    def commonest(choices: list[str]) -> str:
        known = [choice for choice in choices if set(choice) <= frequencies.keys()]
        return max(known, key=lambda x: min(map(frequencies.__getitem__, x)), default="")

    quotes = commonest(['""', "“”", "„“", "«»", "„”"])
    return {"apostrophe": commonest(["'", "’"]) or "'", "quotes": quotes}


def is_turkish(words: Sequence[str]) -> bool:
    """Whether many of these have a dotless ı."""
    return 30 * sum("ı" in word for word in words) > len(words)


def _pieces(folder: Path) -> list[str]:
    """The source's. A SavedModel has no file of them."""
    for path in (folder / "source.spm", folder / "vocabulary.spm"):
        if path.exists():
            import sentencepiece

            processor = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
            pieces = processor.id_to_piece(list(range(processor.vocab_size())))
            return pieces + _language_tokens(folder)
    return []


def _language_tokens(folder: Path) -> list[str]:
    """Marian's are in its table of ids alone."""
    tables = (json.loads(path.read_bytes()) for path in folder.glob("*vocab*.json"))
    return [piece for table in tables for piece in table if re.fullmatch(LANGUAGE_TOKEN, piece)]
