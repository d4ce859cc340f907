"""The paper's learning-rate schedule (section 5.3)."""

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
