"""Where the queries and the keys of an attention call stand in their sentence."""

import contextlib
import contextvars
from collections.abc import Iterator

from keras import ops

from keras_transformer.layers.types import Tensor

# (first position, number of new tokens) of the cached call in progress. It is kept here, and not on
# the layer, so that several threads can share a model.
_new_tokens: contextvars.ContextVar[tuple[Tensor, Tensor] | None] = contextvars.ContextVar(
    "new_tokens", default=None
)


def of_keys(k: Tensor) -> Tensor:
    """0, 1, 2, … for the rows of `k`, which is `[..., T, depth]`."""
    return ops.arange(ops.shape(k)[-2], dtype="int32")


def of_queries(q: Tensor) -> Tensor:
    """The same, but in a cached call the rows are the new tokens of one beam after another."""
    rows, new_tokens = of_keys(q), _new_tokens.get()
    return rows if new_tokens is None else new_tokens[0] + rows % new_tokens[1]


@contextlib.contextmanager
def new_tokens(first: Tensor, count: Tensor) -> Iterator[None]:
    """Inside the block, the queries are `count` tokens from position `first` on."""
    token = _new_tokens.set((first, count))
    try:
        yield
    finally:
        _new_tokens.reset(token)
