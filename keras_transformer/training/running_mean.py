"""A mean of a run's weights in which late steps count most (after Shamir and Zhang, 2013).

Each step's weights lean towards the last batches. Their mean does not, and translates better.
The mean needs no end of the run to aim at, so it holds for a run that is lengthened or stopped.
"""

import numpy as np

EVERY = 50  # steps. Weights that are closer differ too little to be worth a copy
LEAST_STEPS = 500  # the mean of a shorter run lags too far behind to be worth a validation
_POWER = 5  # a step counts as about this power of its number: the last 11% make up half


def updated(mean: list[np.ndarray], weights: list[np.ndarray], step: int) -> list[np.ndarray]:
    """`mean`, which is empty at first, with the `weights` of `step`, a multiple of `EVERY`."""
    share = (_POWER + 1) / (_POWER + step // EVERY)
    return [old + share * (new - old) for old, new in zip(mean or weights, weights, strict=True)]
