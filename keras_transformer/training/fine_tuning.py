"""The defaults of `--init`. A flag wins over each."""

import math
from typing import Any

EPOCHS = 5
LEAST_STEPS = 400  # five epochs of a few hundred pairs are too few updates to learn them
FEW_PAIRS, BATCH_FOR_FEW_PAIRS = 5000, 1024
# Peak rates of Adam, whose steps ignore the size of the weights: T5's are seven times ours.
RATE = 0.0037  # times that size
ADAPTER_RATE = 0.4  # over the model's width


def recipe_values(d_model: int, weight_size: float, adapters: bool) -> dict[str, Any]:
    """What replaces the preset's values, for a model of that width and size of weights."""
    rate = ADAPTER_RATE / d_model if adapters else float(f"{RATE * weight_size:.2g}")
    return {
        "optimizer": "adam",
        "schedule": "linear",
        "learning_rate": rate,
        "warmup_steps": 100,
        "weight_decay": 0.0,
        "clip_norm": 1.0,
    }


def batch_tokens(preset_tokens: int, pairs: int) -> int:
    """The size of a batch, where the smallest corpus has that many `pairs`."""
    return min(preset_tokens, BATCH_FOR_FEW_PAIRS) if pairs < FEW_PAIRS else preset_tokens


def steps(steps_in_a_pass: float) -> int:
    """The length of a run, given the steps that get through the most repeated corpus once."""
    return max(LEAST_STEPS, math.ceil(EPOCHS * steps_in_a_pass))
