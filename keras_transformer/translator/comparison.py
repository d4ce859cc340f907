"""Whether two models really differ, and which sentences they translate worst."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sacrebleu
from sacrebleu.significance import PairedTest

from keras_transformer.errors import InputError
from keras_transformer.text.tokenizers.tokenizer import require_list
from keras_transformer.translator.evaluation import bleu_tokenizer, corpus_metrics

MOST_SENTENCES = 20_000  # sacreBLEU holds all its resamples at once: 72 kB for each sentence


def compare(
    translations: Sequence[Sequence[str]],
    targets: Sequence[str],
    *,
    tokenize: str | None = None,
    lowercase: bool = False,
) -> list[dict[str, Any]]:
    """Test each model against the first, by sacreBLEU's paired bootstrap with 1,000 resamples.

    Args:
        translations: For each model, its translations of the same sentences.
        targets: A reference translation of each sentence.
        tokenize: As in `evaluate`.
        lowercase: Ignore case in BLEU.

    Returns:
        For each model: `bleu`, `bleu_interval` (95%, low and high), `bleu_p_value` (None for the
        first model) and `bleu_signature`, and the same for `chrf`.
    """
    check_size(targets)
    for texts in translations:
        require_list(texts)
    if not len(targets) or {*map(len, translations)} != {len(targets)}:
        raise InputError("Give each model's translations, as many as there are targets.")
    results: list[dict[str, Any]] = [{} for _ in translations]
    systems = [(str(i), texts) for i, texts in enumerate(translations)]
    for name, metric in corpus_metrics(targets, tokenize, lowercase).items():
        signatures, scores = PairedTest(systems, {name: metric}, [list(targets)], "bs")()
        [(label, signature)] = signatures.items()
        tests: list[Any] = scores[label]
        for result, test in zip(results, tests, strict=True):
            # sacreBLEU counts the resamples that differ by more, so equal systems would get 0.001.
            equal = test.p_value is not None and test.score == tests[0].score
            result |= {
                name: float(test.score),
                f"{name}_interval": [float(test.mean - test.ci), float(test.mean + test.ci)],
                f"{name}_p_value": 1.0 if equal else test.p_value,
                f"{name}_signature": str(signature),
            }
    return results


def check_size(sentences: Iterable[Any]) -> None:
    """Refuse a test set that is too large to resample, without reading all of it."""
    if list(itertools.islice(sentences, MOST_SENTENCES, MOST_SENTENCES + 1)):
        raise InputError(
            f"Models are compared on at most {MOST_SENTENCES:,} pairs. Give a part of them."
        )


def sentence_scores(
    translations: Sequence[str],
    targets: Sequence[str],
    tokenize: str | None = None,
    lowercase: bool = False,
) -> list[dict[str, float]]:
    """The `chrf` and the `bleu` of each translation."""
    tokenize = tokenize or bleu_tokenizer(targets)
    bleu = sacrebleu.BLEU(lowercase, tokenize=tokenize, effective_order=True)
    metrics = {"chrf": sacrebleu.CHRF(), "bleu": bleu}
    return [
        {name: metric.sentence_score(text, [target]).score for name, metric in metrics.items()}
        for text, target in zip(translations, targets, strict=True)
    ]
