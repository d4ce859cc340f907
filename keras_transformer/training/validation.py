"""Scoring a run on its validation pairs, and keeping its best model."""

import json
import math
import statistics
from pathlib import Path

import numpy as np

from keras_transformer.text.cleaning import Pair
from keras_transformer.training.budget import RunState
from keras_transformer.training.reporting import say
from keras_transformer.translator import Translator
from keras_transformer.translator import folder as model_folder
from keras_transformer.translator.evaluation import bleu_tokenizer, evaluate, reference_lengths

_SAMPLES = 3


class Validator:
    """Scores weights in `translator`, a float32 copy, and saves the best in `folder`."""

    def __init__(
        self, translator: Translator, pairs: list[Pair], folder: Path, keep_best: str
    ) -> None:
        self.translator, self.pairs, self.folder, self.keep_best = (
            translator,
            pairs,
            folder,
            keep_best,
        )
        # BLEU needs runs of four words. With shorter targets it would favour a model that babbles.
        targets = [target for _, target in pairs]
        short = statistics.median(reference_lengths(targets, bleu_tokenizer(targets))) < 4
        self.measure = "chrf" if short else "bleu"

    def validate(self, weights: list[np.ndarray], state: RunState, title: str) -> dict[str, float]:
        """Score `weights` with greedy search, note the result in `state`, and return it."""
        translator = self.translator
        translator.model.set_weights(weights)
        sources, targets = zip(*self.pairs, strict=True)
        result = evaluate(translator, sources, targets, beam_size=1)
        scores = {name: result[name] for name in ("bleu", "chrf", "accuracy", "perplexity")}
        scores["loss"] = math.log(scores["perplexity"])

        rank = self._rank(scores)
        improved = state.best_score is None or rank > state.best_score
        state.best_score = rank if improved else state.best_score
        state.validations_since_best = 0 if improved else state.validations_since_best + 1
        # The folder, not the state, says what is kept: it may be newer than the last checkpoint.
        kept = self._kept_scores()
        best = math.isfinite(scores["loss"]) and (kept is None or rank >= self._rank(kept))
        if best:
            metadata = translator.metadata | {"step": state.step, "validation": scores}
            model_folder.write(self.folder, translator.parts()._replace(metadata=metadata))

        say(
            f"{title}: validation BLEU {scores['bleu']:.1f}, loss {scores['loss']:.3f}, accuracy "
            f"{scores['accuracy']:.1%}{', the best so far' if best else ''}"
        )
        for source, translation in zip(sources[:_SAMPLES], result["translations"], strict=False):
            say(f"    {source}\n    -> {translation}")
        return {f"val_{name}": value for name, value in scores.items()}

    def _rank(self, scores: dict[str, float]) -> list[float]:
        quality = scores.get(self.measure, 0)  # a run of format 1 recorded no chrF
        return [quality, -scores["loss"]] if self.keep_best == "bleu" else [-scores["loss"]]

    def _kept_scores(self) -> dict[str, float] | None:
        manifest = self.folder / model_folder.MANIFEST
        return (
            json.loads(manifest.read_bytes())["metadata"]["validation"]
            if manifest.exists()
            else None
        )
