"""Scoring a translator both ways: teacher-forced and free-running."""

import math
import re
from collections.abc import Sequence
from typing import Any

import sacrebleu

from keras_transformer.errors import InputError, TooLongError
from keras_transformer.translator.translator import Translator


def evaluate(
    translator: Translator,
    sources: Sequence[str],
    targets: Sequence[str],
    *,
    tokenize: str | None = None,
    lowercase: bool = False,
    confidence: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Translate `sources` and compare with `targets`.

    Args:
        translator: The translator.
        sources: The sentences to translate.
        targets: A reference translation of each.
        tokenize: sacreBLEU's tokeniser. By default "zh" for Chinese references, "char" for
            Japanese, Thai, Lao, Khmer and Burmese ones, and "13a" otherwise.
        lowercase: Ignore case in BLEU.
        confidence: Also return `confidences`, as `Translator.translate_with_confidence` does.
        **options: Those of `Translator.translate`.

    Returns:
        Free-running `bleu` and `chrf` with their signatures; teacher-forced `accuracy` and
        `perplexity` over subword tokens; `sentences`, `reference_length`, the number of
        `failed_checks` and the `translations`. From a CTranslate2 export, `accuracy` is None.
        Where `too_long` lets a pair past the model's limit, the teacher-forced scores leave it out.
    """
    if not len(sources):
        raise InputError("There are no sentences to evaluate on.")
    forced = _teacher_forced(translator, sources, targets, options.get("too_long", "stop"))
    log_probability, correct, tokens = forced
    failed: list[int] = []
    options = {"on_failure": failed.extend} | options
    rated = translator.translate_with_confidence(sources, **options) if confidence else []
    translations = [text for text, _ in rated] or translator.translate(sources, **options)
    bleu, chrf = corpus_metrics(targets, tokenize, lowercase).values()
    references = [list(targets)]
    score = bleu.corpus_score(translations, references)
    return {
        "bleu": score.score,
        "chrf": chrf.corpus_score(translations, references).score,
        "bleu_signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
        "accuracy": None if math.isnan(correct) else float(correct / tokens),
        "perplexity": math.exp(min(-log_probability / tokens, 700)),
        "sentences": len(sources),
        "reference_length": score.ref_len,
        "failed_checks": len(failed),
        "translations": translations,
    } | ({"confidences": [value for _, value in rated]} if confidence else {})


def _teacher_forced(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], too_long: str
) -> tuple[float, ...]:
    """The targets' log-probability, their top-ranked tokens and all their tokens."""
    if not len(sources):
        return math.nan, math.nan, 1
    try:
        return tuple(map(sum, translator.teacher_forced(sources, targets)))
    except TooLongError as error:
        if too_long == "stop":
            raise
        long = {error.index, *error.others}
    rest = ([x for i, x in enumerate(side) if i not in long] for side in (sources, targets))
    return _teacher_forced(translator, next(rest), next(rest), too_long)


def corpus_metrics(targets: Sequence[str], tokenize: str | None, lowercase: bool) -> dict[str, Any]:
    """sacreBLEU's "bleu" and "chrf", set up for these references."""
    tokenize = tokenize or bleu_tokenizer(targets)
    # BLEU is 0 without a run of four words, even for the references themselves.
    no_runs = max(reference_lengths(targets, tokenize)) < 4
    bleu = sacrebleu.BLEU(lowercase, force=True, tokenize=tokenize, effective_order=no_runs)
    return {"bleu": bleu, "chrf": sacrebleu.CHRF()}


def reference_lengths(references: Sequence[str], tokenize: str) -> list[int]:
    """The number of words that BLEU finds in each."""
    tokenizer = sacrebleu.BLEU(tokenize=tokenize).tokenizer
    return [len(tokenizer(text).split()) for text in references]


def bleu_tokenizer(references: Sequence[str]) -> str:
    """The sacreBLEU tokeniser for these references. Its default needs spaces between words."""
    text = "".join(references[:1000])
    letters = sum(map(str.isalpha, text))
    han, kana = (len(re.findall(script, text)) for script in ("[\u4e00-\u9fff]", "[\u3040-\u30ff]"))
    if 4 * len(re.findall("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]", text)) > letters:
        return "char"  # Thai, Lao, Burmese or Khmer
    if 4 * (han + kana) <= letters:
        return "13a"
    return "char" if 5 * kana > han else "zh"
