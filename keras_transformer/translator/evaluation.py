"""Scoring a translator both ways: fed the true previous words, and fed its own."""

import math
import re
from collections.abc import Sequence
from typing import Any

import sacrebleu

from keras_transformer.errors import InputError
from keras_transformer.translator.translator import Translator


def evaluate(
    translator: Translator,
    sources: Sequence[str],
    targets: Sequence[str],
    *,
    tokenize: str | None = None,
    lowercase: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Translate `sources` and compare with `targets`.

    Args:
        translator: The translator.
        sources: The sentences to translate.
        targets: A reference translation of each.
        tokenize: sacreBLEU's tokeniser. By default "zh" for Chinese references, "char" for
            Japanese ones and "13a" otherwise.
        lowercase: Ignore case in BLEU.
        **options: Those of `Translator.translate`.

    Returns:
        Free-running `bleu` and `chrf` with their signatures; teacher-forced `accuracy` and
        `perplexity` over subword tokens; `sentences`, `reference_length` and the `translations`.
    """
    if not len(sources):
        raise InputError("There are no sentences to evaluate on.")
    log_probability, correct, tokens = map(sum, translator.teacher_forced(sources, targets))
    translations, references = translator.translate(sources, **options), [list(targets)]
    tokenize = tokenize or bleu_tokenizer(targets)
    bleu, chrf = sacrebleu.BLEU(lowercase, force=True, tokenize=tokenize), sacrebleu.CHRF()
    score = bleu.corpus_score(translations, references)
    return {
        "bleu": score.score,
        "chrf": chrf.corpus_score(translations, references).score,
        "bleu_signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
        "accuracy": float(correct / tokens),
        "perplexity": math.exp(min(-log_probability / tokens, 700)),
        "sentences": len(sources),
        "reference_length": score.ref_len,
        "translations": translations,
    }


def bleu_tokenizer(references: Sequence[str]) -> str:
    """The sacreBLEU tokeniser for these references. Its default needs spaces between words."""
    text = "".join(references[:1000])
    letters = sum(map(str.isalpha, text))
    han, kana = (len(re.findall(script, text)) for script in ("[\u4e00-\u9fff]", "[\u3040-\u30ff]"))
    if 4 * (han + kana) <= letters:
        return "13a"
    return "char" if 5 * kana > han else "zh"
