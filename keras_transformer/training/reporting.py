"""What a run tells: messages and a progress bar on standard error, a CSV log and TensorBoard."""

import csv
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_transformer.files import replacing_file
from keras_transformer.text.cleaning import Pair
from keras_transformer.training.budget import RunState

COLUMNS = (
    *("step", "epoch", "minutes", "tokens_per_second", "learning_rate"),
    *("loss", "accuracy", "perplexity", "val_loss", "val_accuracy", "val_perplexity", "val_bleu"),
)


def say(message: str) -> None:
    """Print to standard error without breaking a progress bar."""
    tqdm.write(message, file=sys.stderr)


def counted(pairs: Iterable[Pair], title: str, total: int | None = None) -> Iterable[Pair]:
    """`pairs`, with a progress bar on a terminal if reading them takes a while."""
    return tqdm(pairs, title, total, unit=" pairs", delay=3, leave=False, disable=None)


class Reporter:
    """The bar and the logs of a run that stands at `state`."""

    def __init__(
        self, folder: Path, state: RunState, steps_per_epoch: int, tensorboard: bool
    ) -> None:
        self.state, self.steps_per_epoch = state, steps_per_epoch
        self._log, self._shown = folder / "log.csv", 0.0
        self._bar: Any = None
        self._events: Any = None
        rows = []
        if self._log.exists():  # drop what a killed run logged after its last checkpoint
            with open(self._log, newline="") as file:
                rows = [row for row in csv.reader(file) if len(row) == len(COLUMNS)][1:]
        with replacing_file(self._log) as path, open(path, "w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *(r for r in rows if 0 < state.step >= int(r[0]))])
        if tensorboard:
            import tensorflow as tf

            self._events = tf.summary.create_file_writer(str(folder / "tensorboard"))

    def show(self, progress: float, loss: float) -> None:
        """Update the bar. In a file, that is one line every half minute."""
        state, terminal = self.state, sys.stderr.isatty()
        if not state.tokens or (
            progress < 1 and time.monotonic() - self._shown < (0.2 if terminal else 30)
        ):
            return
        self._shown = time.monotonic()
        left = tqdm.format_interval(state.seconds * (1 - progress) / progress)
        text = (
            f"step {state.step}, epoch {state.step / self.steps_per_epoch:.1f}, loss {loss:.2f}, "
            f"{state.tokens / state.seconds:,.0f} tokens/s, {left} left"
        )
        if not terminal:
            return say(f"{progress:4.0%} {text}")
        if self._bar is None:
            self._bar = tqdm(
                total=1, bar_format="{percentage:3.0f}%|{bar}| {desc}", dynamic_ncols=True
            )
        self._bar.n = progress
        self._bar.set_description_str(text)

    def log(self, values: dict[str, float]) -> None:
        """Add a row to the logs."""
        state = self.state
        values = values | {
            "epoch": state.step / self.steps_per_epoch,
            "minutes": state.seconds / 60,
            "tokens_per_second": state.tokens / state.seconds if state.seconds else 0,
        }
        with open(self._log, "a", newline="") as file:
            cells = (f"{values[name]:.6g}" if name in values else "" for name in COLUMNS[1:])
            csv.writer(file).writerow([state.step, *cells])
        if self._events is not None:
            import tensorflow as tf

            with self._events.as_default(step=state.step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)

    def close(self) -> None:
        """Finish the bar and flush the logs."""
        for part in (self._bar, self._events):
            if part is not None:
                part.close()
