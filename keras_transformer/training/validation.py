"""Scoring a run on its validation pairs, and keeping its best model."""

import json
import math
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.training import migrations
from keras_transformer.training.budget import RunState
from keras_transformer.training.reporting import say
from keras_transformer.training.validation_pairs import ValidationSet
from keras_transformer.translator import Translator
from keras_transformer.translator import folder as model_folder
from keras_transformer.translator.evaluation import bleu_tokenizer, evaluate, reference_lengths

_SAMPLES = 3
_ENOUGH_FOR_BLEU = 100  # pairs, in one of several sets
_CHRF_NOISE = 0.5

Scores = dict[str, float]


class Validator:
    """Scores weights in `translator`, a float32 copy, and saves the best in `folder`.

    The best has the highest mean over the validation sets, each of which counts the same.
    """

    def __init__(
        self, translator: Translator, sets: Sequence[ValidationSet], folder: Path, keep_best: str
    ) -> None:
        self.translator, self.sets, self.folder = translator, sets, folder
        self.keep_best, self._shortlist = keep_best, translator.shortlist
        self.measures = [_measure(x, several=len(sets) > 1) for x in sets]
        self._may_prepare = translator.preparation.enabled
        if self._may_prepare and self._kept():  # go on as the kept scores were measured
            self._prepare(Preparation.load(folder).enabled)

    def validate(self, weights: list[np.ndarray], state: RunState, title: str) -> Scores:
        """Score `weights` with greedy search, note the result in `state`, and return it."""
        self.translator.model.set_weights(weights)
        results = self._evaluate()
        each = [_scores(result) for result in results]
        mean = _mean(each)

        rank = self._rank(each)
        improved = state.best_score is None or rank > state.best_score
        state.best_score = rank if improved else state.best_score
        state.validations_since_best = 0 if improved else state.validations_since_best + 1
        # The folder, not the state, says what is kept: it may be newer than the last checkpoint.
        kept = self._kept()
        best = math.isfinite(mean["loss"]) and (
            not kept or rank >= self._rank([entry["scores"] for entry in kept])
        )
        if best:
            before = [entry.get("before") for entry in kept] or [None] * len(each)
            self._keep(state.step, each, before if state.step else each)

        ending = ", the best so far" if best else ""
        if len(self.sets) > 1:
            say(
                f"{title}: mean validation BLEU {mean['bleu']:.1f}, chrF {mean['chrf']:.1f}{ending}"
            )
        for given, scores, result in zip(self.sets, each, results, strict=True):
            figures = (
                f"BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}, loss {scores['loss']:.3f}, "
                f"accuracy {scores['accuracy']:.1%}"
            )
            alone = len(self.sets) == 1
            say(
                f"{title}: validation {figures}{ending}"
                if alone
                else f"  {_label(given)}: {figures}"
            )
            samples = given.pairs[: _SAMPLES if alone else 1]
            for (source, _), translation in zip(samples, result["translations"], strict=False):
                say(f"    {_shown(source)}\n    -> {_shown(translation)}")
        return {f"val_{name}": value for name, value in mean.items()}

    def choose_preparation(self) -> None:
        """Score the kept model with and without preparation, and make the better its default.

        Preparation protects spans that the validation pairs may lack, so it wins a close call.
        """
        if not (self._may_prepare and (kept := self._kept())):
            return
        self.translator.model.load_weights(self.folder / "model.keras")
        was_enabled, each, chrf, exact = self.translator.preparation.enabled, {}, {}, {}
        for enabled in (True, False):
            self._prepare(enabled)
            results = self._evaluate()
            each[enabled] = [_scores(result) for result in results]
            chrf[enabled] = _mean(each[enabled])["chrf"]
            exact[enabled] = sum(map(_exact_matches, self.sets, results))
        gain = chrf[False] - chrf[True]
        enabled = not (gain > _CHRF_NOISE or (gain > 0 and exact[False] > exact[True]))
        self._prepare(enabled)
        if enabled != was_enabled:
            self._keep(self._metadata()["step"], each[enabled], [x.get("before") for x in kept])
        if not enabled:
            say(
                f"The model validates better without text preparation (chrF {chrf[False]:.1f}, "
                f"against {chrf[True]:.1f}), so that is its default. --prepare turns it back on."
            )

    def _prepare(self, enabled: bool) -> None:
        self.translator.preparation = self.translator.preparation.with_options(prepare=enabled)

    def _evaluate(self) -> list[dict[str, Any]]:
        self.translator.shortlist = self._shortlist  # it holds for all weights of this run
        return [
            evaluate(self.translator, *zip(*x.pairs, strict=True), beam_size=1) for x in self.sets
        ]

    def _rank(self, each: list[Scores]) -> list[float]:
        quality = statistics.fmean(x[m] for x, m in zip(each, self.measures, strict=False))
        loss = statistics.fmean(scores["loss"] for scores in each)
        return [quality, -loss] if self.keep_best == "bleu" else [-loss]

    def _keep(self, step: int, each: list[Scores], before: Sequence[Any]) -> None:
        sets = [
            {"name": _label(given), "pairs": len(given.pairs), "scores": scores, "before": first}
            for given, scores, first in zip(self.sets, each, before, strict=True)
        ]
        metadata = self.translator.metadata | {
            "step": step,
            "validation": _mean(each),
            "validation_sets": sets,
        }
        model_folder.write(self.folder, self.translator.parts()._replace(metadata=metadata))

    def _kept(self) -> list[dict[str, Any]]:
        """What the folder's model scored on each set."""
        metadata = self._metadata()
        return migrations.validation_sets(metadata) if metadata else []

    def _metadata(self) -> dict[str, Any]:
        manifest = self.folder / model_folder.MANIFEST
        return json.loads(manifest.read_bytes())["metadata"] if manifest.exists() else {}


def _measure(given: ValidationSet, several: bool) -> str:
    """BLEU needs runs of four words. With shorter targets it would favour a model that babbles.

    On a few pairs it jumps about, which would drown what another set says.
    """
    targets = [target for _, target in given.pairs]
    short = statistics.median(reference_lengths(targets, bleu_tokenizer(targets))) < 4
    return "chrf" if short or (several and len(targets) < _ENOUGH_FOR_BLEU) else "bleu"


def _scores(result: dict[str, Any]) -> Scores:
    scores = {name: result[name] for name in ("bleu", "chrf", "accuracy", "perplexity")}
    return scores | {"loss": math.log(scores["perplexity"])}


def _mean(each: list[Scores]) -> Scores:
    return {name: statistics.fmean(scores[name] for scores in each) for name in each[0]}


def _exact_matches(given: ValidationSet, result: dict[str, Any]) -> int:
    pairs = zip(given.pairs, result["translations"], strict=False)
    return sum(target == translation for (_, target), translation in pairs)


def _label(given: ValidationSet) -> str:
    """Its name without folders, which have no place in a model that is shipped."""
    files = [re.split(r"[/\\]", path)[-1] for path in given.name.split(" and ")]
    return " and ".join(files) + (" (held out)" if given.held_out else "")


def _shown(text: str) -> str:
    """Without control codes, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
