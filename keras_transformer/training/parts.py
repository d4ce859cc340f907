"""From a recipe to the public parts that carry it out. The example trainer uses the same ones.

A new technique of `train` is such a part, a field of `Recipe`, and the lines here that make it.
"""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer.data.corpus import Corpus, Transform
from keras_transformer.data.first_weights import shrink_residual_branches
from keras_transformer.data.rare_words import RareWords
from keras_transformer.data.swaps import WordSwaps
from keras_transformer.fitting.focus import Focus
from keras_transformer.fitting.loss import SmoothedCrossentropy
from keras_transformer.fitting.metrics import Perplexity, TokenAccuracy
from keras_transformer.fitting.optimizers import BatchedMuon, FusedAdam
from keras_transformer.fitting.running_mean import RunningMean
from keras_transformer.fitting.sampled_vocabulary import VocabularySampler
from keras_transformer.model import Transformer
from keras_transformer.training.presets import Recipe
from keras_transformer.training.reporting import say

Progress = Callable[[int], float]  # from a step to the share of the run that is before it
_RARE_WORDS_UNTIL = 0.9  # a run ends on the corpus's own sentences


def initialize(model: Transformer, recipe: Recipe, corpus: Corpus) -> None:
    """Give a new model its first weights."""
    if recipe.aligned_start:
        corpus.initialize(model, report=say)
    else:
        shrink_residual_branches(model)


def compile_model(
    model: Transformer, recipe: Recipe, corpus: Corpus | None, **options: Any
) -> None:
    """Give `model` the recipe's optimiser and loss. A callback sets the rate at each step."""
    sampler = None
    if corpus and recipe.sampled_pieces:
        sampler = VocabularySampler(corpus.target_counts, recipe.sampled_pieces)
    model.compile(
        _optimizer(model, recipe),
        SmoothedCrossentropy(recipe.label_smoothing, sampler=sampler),
        metrics=[TokenAccuracy(), Perplexity()],
        accumulation_steps=recipe.accumulation_steps,
        scheduled_sampling=recipe.scheduled_sampling,
        consistency=recipe.consistency,
        **options,
    )
    model.optimizer.build(model.trainable_weights)


def rare_words(recipe: Recipe, corpus: Corpus, progress: Progress) -> RareWords | None:
    """What varies the pairs, if anything does."""
    if not recipe.rare_words:
        return None
    return RareWords(corpus, recipe.rare_words, lambda step: progress(step) >= _RARE_WORDS_UNTIL)


def transforms(recipe: Recipe, corpus: Corpus, progress: Progress) -> list[Transform]:
    """What changes each batch."""
    return [WordSwaps(corpus, recipe.swaps, progress)] if recipe.swaps else []


def running_mean(recipe: Recipe) -> RunningMean | None:
    """The callback that keeps a mean of the weights, which checkpoints hold too."""
    return RunningMean() if recipe.running_mean else None


def callbacks(recipe: Recipe, progress: Progress) -> list[keras.callbacks.Callback]:
    """The techniques that act during `fit`, and need nothing saved to be resumed."""
    return [Focus(lambda step: progress(step) >= 1 - recipe.focus)] if recipe.focus else []


def _optimizer(model: Transformer, recipe: Recipe) -> keras.optimizers.Optimizer:
    common: dict[str, Any] = {
        "beta_2": 0.98,
        "epsilon": 1e-9,
        "global_clipnorm": recipe.clip_norm or None,
    }
    if recipe.optimizer == "muon":
        return BatchedMuon(
            0.0,
            matrix_weight_decay=recipe.weight_decay,
            embedding_weight_decay=recipe.embedding_decay,
            quick=recipe.quick_muon,
            **common,
        )
    optimizer = FusedAdam(0.0, weight_decay=recipe.weight_decay or None, **common)
    optimizer.exclude_from_weight_decay([w for w in model.weights if w.name != "kernel"])
    return optimizer
