"""What `evaluate` prints, and the rows that it writes."""

from collections.abc import Iterator, Sequence
from typing import Any

_METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_SIGNIFICANT = 0.05


def describe(results: list[dict[str, Any]], corpus: str) -> Iterator[str]:
    """The lines that report one model's result, or those of several against the first."""
    first = results[0]
    yield f"{first['sentences']:,} sentences of {corpus}"
    for number, result in enumerate(results, start=1):
        if len(results) > 1:
            yield f"\n{number}. {result['model']}"
        yield f"Free-running:      {', '.join(_score(result, key) for key in _METRICS)}"
        accuracy = "" if result["accuracy"] is None else f"accuracy {result['accuracy']:.1%}, "
        yield f"Teacher-forced:    {accuracy}perplexity {result['perplexity']:.2f}"
        if result["failed_checks"]:
            yield f"Failed the check:  {result['failed_checks']:,} of the translations"
        for key in _METRICS if number > 1 else ():
            gain, p = result[key] - first[key], result[f"{key}_p_value"]
            verdict = "could be chance" if p >= _SIGNIFICANT else "better" if gain > 0 else "worse"
            yield f"Against the first: {_METRICS[key]} {gain:+.2f}, p = {p:.3f}: {verdict}"
        if len(results) > 1:
            yield from _robustness(result)
    if len(results) > 1:
        yield "\nIn brackets: 95% intervals, by paired bootstrap resampling."
    yield from (f"{name} signature: {first[f'{key}_signature']}" for key, name in _METRICS.items())
    if len(results) == 1:
        yield from _robustness(first)


def _score(result: dict[str, Any], key: str) -> str:
    interval = result.get(f"{key}_interval")
    return f"{_METRICS[key]} {result[key]:.2f}" + (
        " ({:.2f} to {:.2f})".format(*interval) if interval else ""
    )


def _robustness(result: dict[str, Any]) -> list[str]:
    return [f"{name:<52}{share:6.1f}%" for name, share in result.get("robustness", {}).items()]


def worst_first(
    pairs: Sequence[tuple[int, str, str]],
    translations: list[list[str]],
    scores: list[list[dict[str, float]]],
    confidences: list[list[float]],
) -> list[dict[str, Any]]:
    """A row for each numbered pair, by the mean chrF. The other arguments have each model's."""
    rows = []
    for i in sorted(range(len(pairs)), key=lambda i: sum(x[i]["chrf"] for x in scores)):
        row: dict[str, Any] = dict(zip(("pair", "source", "reference"), pairs[i], strict=True))
        for model, texts in enumerate(translations):
            suffix = f"_{model + 1}" if len(translations) > 1 else ""
            row[f"translation{suffix}"] = texts[i]
            row |= {f"{key}{suffix}": round(value, 2) for key, value in scores[model][i].items()}
            row[f"confidence{suffix}"] = round(confidences[model][i], 4)
        rows.append(row)
    return rows
