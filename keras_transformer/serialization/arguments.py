"""Checking a constructor's arguments, and handing its options down."""

import inspect
from collections.abc import Iterable
from typing import Any


def positive_int(name: str, value: Any) -> int:
    """Return `value` as a Python integer, so that a NumPy one can be saved too."""
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def head_sizes(
    d_model: int, num_heads: int, head_dim: int | None, num_kv_heads: int | None, rotary: bool
) -> tuple[int, int]:
    """The depth of an attention head, and the number of heads of keys and values."""
    if head_dim is None and d_model % num_heads:
        raise ValueError(
            f"`num_heads` must divide `d_model`. Received: d_model={d_model}, num_heads={num_heads}"
        )
    depth = positive_int("head_dim", d_model // num_heads if head_dim is None else head_dim)
    if rotary and depth % 2:
        raise ValueError(f"`rotary` needs heads of even depth. Received: depth={depth}")
    kv_heads = positive_int("num_kv_heads", num_heads if num_kv_heads is None else num_kv_heads)
    if num_heads % kv_heads:
        raise ValueError(
            "`num_kv_heads` must divide `num_heads`. "
            f"Received: num_heads={num_heads}, num_kv_heads={num_kv_heads}"
        )
    return depth, kv_heads


def options_of(cls: Any) -> dict[str, Any]:
    """The keyword-only parameters of the constructor of `cls`, with their defaults."""
    parameters = inspect.signature(cls.__init__).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def take_options(kwargs: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove from `kwargs`, and return, those of `names` that were given.

    Only those are handed down, so that a subclass below may have other defaults.
    """
    return {name: kwargs.pop(name) for name in names if name in kwargs}
