"""Checking a constructor's arguments, and handing its options down."""

import inspect
from collections.abc import Iterable
from typing import Any

from keras_transformer.layers.types import Config


def positive_int(name: str, value: Any) -> int:
    """Return `value` as a Python integer, so that a NumPy one can be saved too."""
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def options_of(cls: Any) -> Config:
    """The keyword-only parameters of the constructor of `cls`, with their defaults."""
    parameters = inspect.signature(cls.__init__).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def take_options(kwargs: Config, names: Iterable[str]) -> Config:
    """Remove from `kwargs`, and return, those of `names` that were given.

    Only those are handed down, so that a subclass below may have other defaults.
    """
    return {name: kwargs.pop(name) for name in names if name in kwargs}
