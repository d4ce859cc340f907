"""A mean of a run's weights in which late steps count most (after Shamir and Zhang, 2013).

Each step's weights lean towards the last batches. Their mean does not, and translates better.
The mean needs no end of the run to aim at, so it holds for a run that is lengthened or stopped.
"""

from typing import Any

import keras
import numpy as np

EVERY = 50  # steps. Weights that are closer differ too little to be worth a copy
_POWER = 5  # a step counts as about this power of its number: the last 11% make up half


class RunningMean(keras.callbacks.Callback):
    """A callback that keeps a mean of the weights, of the late steps most.

    It leaves the model alone. After `fit`, try `model.set_weights(mean.weights)`, and keep that if
    it validates better: in a run of under 500 steps the mean lags too far behind.

    Attributes:
        weights: The mean, in the order of `model.get_weights()`. Empty before step 50.
        step: The number of steps so far.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[np.ndarray] = []
        self.step = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step += 1
        if self.step % EVERY == 0:
            latest, share = self.model.get_weights(), (_POWER + 1) / (_POWER + self.step // EVERY)
            pairs = zip(self.weights or latest, latest, strict=True)
            self.weights = [old + share * (new - old) for old, new in pairs]
