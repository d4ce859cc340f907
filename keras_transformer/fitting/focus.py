"""Ending a run on the tokens that the model can learn to predict (after Ji et al., 2023).

Cross-entropy makes a model keep some probability for every label, even for a free or a wrong
translation. A search wants only the likeliest, and a small model has little room to spare. So
late in a run, when it can tell them apart, a label counts for less the less likely it is.
Dropout is lowered with it, so that the model ends on inputs more like those that it will decode.
"""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer.fitting.loss import SmoothedCrossentropy
from keras_transformer.keras_internals import all_layers

_LESS_DROPOUT = 0.1


class Focus(keras.callbacks.Callback):
    """A callback that turns on the loss's `focus` late in `fit`, and lowers dropout by 0.1.

    The step is then traced once more. Both are as they were when `fit` ends. It raises the
    validation loss, so judge the model by its accuracy or its BLEU.

    Args:
        start: The number of updates after which it starts, or a function that is given that number
            and says whether it has.
    """

    def __init__(self, start: int | Callable[[int], bool]) -> None:
        super().__init__()
        self.start = start
        self._before: list[tuple[Any, str, Any]] = []  # each owner, attribute and value

    def on_train_begin(self, logs: Any = None) -> None:
        if not isinstance(self.model.loss, SmoothedCrossentropy):
            raise ValueError(f"`Focus` needs a `SmoothedCrossentropy`. Received: {self.model.loss}")
        self.on_train_end()  # an interrupted `fit` does not call it

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not self._before and self._is_due(int(self.model.optimizer.iterations.numpy())):
            dropouts = [x for x in all_layers(self.model) if isinstance(x, keras.layers.Dropout)]
            changes = [(x, "rate", max(x.rate - _LESS_DROPOUT, 0.0)) for x in dropouts]
            self._before = self._apply([(self.model.loss, "focus", True), *changes])

    def on_train_end(self, logs: Any = None) -> None:
        if self._before:
            self._apply(self._before)
            self._before = []

    def _is_due(self, step: int) -> bool:
        return self.start(step) if callable(self.start) else step >= self.start

    def _apply(self, changes: list[tuple[Any, str, Any]]) -> list[tuple[Any, str, Any]]:
        """Make the changes, and return those that undo them."""
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
        for change in changes:
            setattr(*change)
        self.model.make_train_function(force=True)  # the old graph holds the old values
        return before
