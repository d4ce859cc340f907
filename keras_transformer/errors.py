"""Errors that a user can mend, each with a message of one line."""

import importlib
from typing import Any


class InputError(ValueError):
    """A file, text or option that cannot be used. The message gives the cause and the mend."""


class TooLongError(InputError):
    """The sentence at `index` has `length` tokens, counting its end token: more than `limit`."""

    def __init__(self, index: int, length: int, limit: int, side: str = "source") -> None:
        super().__init__(index, length, limit, side)
        self.index, self.length, self.limit, self.side = index, length, limit, side

    def __str__(self) -> str:
        return self.at(f"Line {self.index + 1}")

    def at(self, place: str) -> str:
        """The message, for a sentence that stands at `place`."""
        return (
            f"{place}: a {self.side} sentence of {self.length} tokens is over the model's limit of "
            f"{self.limit}. Shorten it."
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
