"""Where a run stands within its steps or minutes, and the learning rate that follows from it."""

import dataclasses
import math

import numpy as np

from keras_transformer.fitting.schedule import rise_and_fall
from keras_transformer.training.presets import Recipe


@dataclasses.dataclass
class RunState:
    """What a checkpoint holds beside the variables."""

    step: int = 0
    seconds: float = 0.0  # of training, without start-up
    tokens: int = 0
    validated_step: int = 0
    validated_seconds: float = 0.0
    best_score: list[float] | None = None
    validations_since_best: int = 0
    finished: bool = False
    smoothed_loss: float | None = None
    least_loss: float | None = None  # of the smoothed ones
    sound_step: int = 0  # the last whose weights then gave a loss near that


class Budget:
    """The length of a run. With limits in both steps and time, the first one reached ends it."""

    def __init__(self, recipe: Recipe, steps_per_epoch: int) -> None:
        self.recipe = recipe
        self.steps = recipe.steps or math.inf
        if recipe.epochs:
            in_epochs = max(math.ceil(recipe.epochs * steps_per_epoch), recipe.min_steps)
            self.steps = min(self.steps, in_epochs)
        self.seconds = 60 * recipe.minutes if recipe.minutes else math.inf
        # Validations take their time out of the run's, so a short run has fewer.
        self.validations = max(1, int(min(5, self.seconds / 30)))

    def progress(self, state: RunState) -> float:
        """From 0 at the start to 1 at the end."""
        return min(1.0, max(state.step / self.steps, state.seconds / self.seconds))

    def learning_rate(self, state: RunState) -> float:
        """The rate of the next step."""
        recipe, progress = self.recipe, self.progress(state)
        peak = recipe.learning_rate or (recipe.d_model * recipe.warmup_steps) ** -0.5
        if recipe.schedule == "linear":  # the curve of LinearSchedule
            share = rise_and_fall(state.step, progress, recipe.warmup_steps, recipe.decay_from, np)
            return peak * float(share)
        rise = (state.step + 1) / recipe.warmup_steps  # and that of WarmupSchedule
        if recipe.minutes:
            rise = max(rise, 5 * progress)  # a short run warms up for a fifth of its length
        return peak * min(rise, rise**-0.5)
