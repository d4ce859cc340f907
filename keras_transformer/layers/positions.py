"""Where the queries and the keys of an attention call stand in their sentence.

The rows of `q` are not always positions 0, 1, 2, …: a decoding step has only the newest token, and
a long sequence comes in blocks. What is known of the call in progress is kept here, and not on the
layer, so that several threads can share a model.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_transformer.layers.types import Tensor
from keras_transformer.runtime import setting

_place_of_rows: contextvars.ContextVar[Callable[[Tensor], Tensor]] = contextvars.ContextVar(
    "place_of_rows", default=lambda rows: rows
)
_most_queries: contextvars.ContextVar[int | None] = contextvars.ContextVar("most", default=None)


def of_keys(k: Tensor) -> Tensor:
    """0, 1, 2, … for the rows of `k`, which is `[..., T, depth]`."""
    return ops.arange(ops.shape(k)[-2], dtype="int32")


def of_queries(q: Tensor) -> Tensor:
    """The same for `q`, unless `queries_at` has said otherwise."""
    return _place_of_rows.get()(of_keys(q))


def queries_at(place: Callable[[Tensor], Tensor]) -> contextlib.AbstractContextManager[None]:
    """Inside the block, `place` turns the queries' row numbers into their positions."""
    return setting(_place_of_rows, place)


@contextlib.contextmanager
def new_tokens(first: Tensor, count: Tensor) -> Iterator[None]:
    """Inside the block, the queries are each beam's `count` tokens from position `first` on."""
    bound = count if isinstance(count, int) else most_queries()
    with queries_at(lambda rows: first + rows % count), at_most(bound):
        yield


def at_most(length: int | None) -> contextlib.AbstractContextManager[None]:
    """Inside the block no sequence of queries is longer, even where a graph has no lengths."""
    return setting(_most_queries, length)


def most_queries() -> int | None:
    """What `at_most` has said, if anything."""
    return _most_queries.get()
