"""Errors that a user can mend, each with a message of one line."""

import importlib
import itertools
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """A file, text or option that cannot be used. The message gives the cause and the mend."""


class TooLongError(InputError):
    """The sentence at `index` has `length` tokens, counting its end token: more than `limit`.

    `others` are the indices of the further sentences that are too long.
    """

    def __init__(
        self, index: int, length: int, limit: int, side: str = "source", others: Sequence[int] = ()
    ) -> None:
        super().__init__(index, length, limit, side, others)
        self.index, self.length, self.limit, self.side = index, length, limit, side
        self.others = list(others)

    def __str__(self) -> str:
        also = f" Too long as well: {name_lines(self.others)}." if self.others else ""
        return self.at(f"Line {self.index + 1}") + also

    def at(self, place: str) -> str:
        """The message, for a sentence that stands at `place`."""
        return (
            f"{place}: a {self.side} sentence of {self.length} tokens is over the model's limit of "
            f"{self.limit}. Shorten it."
        )


def name_lines(indices: Sequence[int]) -> str:
    """The numbers of these lines from 1, with a run of them as a range."""
    runs = itertools.groupby(enumerate(indices), lambda item: item[1] - item[0])
    numbers = [[index + 1 for _, index in run] for _, run in runs]
    names = [f"{n[0]} to {n[-1]}" if len(n) > 2 else ", ".join(map(str, n)) for n in numbers]
    return f"line{'s' * (len(indices) > 1)} {', '.join(names)}"


class FailedCheckWarning(UserWarning):
    """The translations of the texts at `indices` failed the check, also on a second try."""

    def __init__(self, indices: Sequence[int]) -> None:
        super().__init__(list(indices))
        self.indices = list(indices)

    def __str__(self) -> str:
        return (
            "The translation failed the check (it loops, has an implausible length or lacks a "
            f"number): {name_lines(self.indices)}."
        )


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the `extra` that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module} ({error}). "
            f'In your checkout of keras_transformer, run: pip install ".[{extra}]"'
        ) from error


class TrainingError(RuntimeError):
    """A run had to stop. What it had saved is whole."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved a checkpoint first."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes the run.")
        self.signal_number = signal_number
