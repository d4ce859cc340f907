"""Where a run stands within its steps or minutes, and the learning rate that follows from it."""

import dataclasses
import math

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
            self.steps = min(self.steps, math.ceil(recipe.epochs * steps_per_epoch))
        self.seconds = 60 * recipe.minutes if recipe.minutes else math.inf
        # Validations take their time out of the run's, so a short run has fewer.
        self.validations = max(1, int(min(5, self.seconds / 30)))

    def progress(self, state: RunState) -> float:
        """From 0 at the start to 1 at the end."""
        return min(1.0, max(state.step / self.steps, state.seconds / self.seconds))

    def swaps(self, step: int, seconds: float) -> float:
        """The share of words to swap. It fades, so that a run ends on the corpus's own grammar."""
        left = 0.9 - self.progress(RunState(step, seconds))
        return self.recipe.swaps * min(max(left / 0.4, 0.0), 1.0)

    def rare_words(self, step: int, seconds: float) -> float:
        """How often an epoch puts in each rare word. A run ends on the corpus's own sentences."""
        return self.recipe.rare_words if self.progress(RunState(step, seconds)) < 0.9 else 0.0

    def focuses(self, state: RunState) -> bool:
        """Whether the next step is in the run's last part, in which likely tokens count more."""
        return self.progress(state) >= 1 - self.recipe.focus

    def learning_rate(self, state: RunState) -> float:
        """The rate of the next step."""
        recipe, progress = self.recipe, self.progress(state)
        peak = recipe.learning_rate or (recipe.d_model * recipe.warmup_steps) ** -0.5
        warmup = (state.step + 1) / recipe.warmup_steps
        if recipe.minutes or recipe.schedule == "linear":
            warmup = max(warmup, 5 * progress)  # a short run warms up for a fifth of its length
        if recipe.schedule == "paper":  # the curve of WarmupSchedule
            return peak * min(warmup, warmup**-0.5)
        return peak * min(warmup, 1.0, (1 - progress) / (1 - recipe.decay_from))
