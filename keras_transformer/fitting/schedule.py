"""Learning-rate schedules: the paper's (section 5.3), and one for a run of known length."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.arguments import positive_int
from keras_transformer.serialization.class_names import serializable


@serializable
class WarmupSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`d_model^-0.5 * min(step^-0.5, step * warmup_steps^-1.5)`: a linear rise, then a slow fall.

    Example:
        >>> round(float(WarmupSchedule(512)(4000)), 7)
        0.0006988
    """

    def __init__(self, d_model: int, warmup_steps: int = 4000) -> None:
        self.d_model = positive_int("d_model", d_model)
        self.warmup_steps = positive_int("warmup_steps", warmup_steps)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rise, fall = step * self.warmup_steps**-1.5, ops.rsqrt(ops.maximum(step, 1.0))
        return self.d_model**-0.5 * ops.minimum(rise, fall)

    def get_config(self) -> Config:
        return {"d_model": self.d_model, "warmup_steps": self.warmup_steps}


@serializable
class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise to `peak`, a plateau, and a linear fall to 0 at the end of the run.

    Args:
        peak: The highest rate.
        total_steps: The length of the run.
        warmup_steps: The steps of the rise, which takes a fifth of the run at the most.
        decay_from: The share of the run before the fall.

    Example:
        >>> [round(float(LinearSchedule(0.01, 1000)(step)), 4) for step in (0, 100, 600, 1000)]
        [0.0002, 0.01, 0.005, 0.0]
    """

    def __init__(
        self, peak: float, total_steps: int, warmup_steps: int = 50, decay_from: float = 0.2
    ) -> None:
        if not 0 <= decay_from < 1:
            raise ValueError(f"`decay_from` is in [0, 1). Received: {decay_from}")
        self.peak, self.decay_from = float(peak), float(decay_from)
        self.total_steps = positive_int("total_steps", total_steps)
        self.warmup_steps = positive_int("warmup_steps", warmup_steps)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        progress = ops.minimum(step / self.total_steps, 1.0)
        return self.peak * rise_and_fall(step, progress, self.warmup_steps, self.decay_from, ops)

    def get_config(self) -> Config:
        names = "peak", "total_steps", "warmup_steps", "decay_from"
        return {name: getattr(self, name) for name in names}


def rise_and_fall(step: Any, progress: Any, warmup_steps: int, decay_from: float, math: Any) -> Any:
    """`LinearSchedule` with a peak of 1. `progress` may follow a clock; `math` may be NumPy."""
    rise = math.maximum((step + 1) / warmup_steps, 5 * progress)
    return math.minimum(math.minimum(rise, 1.0), (1 - progress) / (1 - decay_from))
