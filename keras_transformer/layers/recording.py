"""Collecting the attention weights from anywhere in a model."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any, cast

from keras_transformer.layers.types import AttentionCall, Tensor

_records: contextvars.ContextVar[list[tuple[Any, Tensor]] | None] = contextvars.ContextVar(
    "records", default=None
)


@contextlib.contextmanager
def record_attention() -> Iterator[list[tuple[Any, Tensor]]]:
    """Collect `(layer, weights)` from each attention layer that is called inside the block."""
    records: list[tuple[Any, Tensor]] = []
    token = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(token)


def recorded(call: AttentionCall) -> AttentionCall:
    """Let `record_attention` see the weights that an attention layer's `call` returns."""

    @functools.wraps(call)
    def recording_call(layer: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        output, weights = call(layer, *args, **kwargs)
        if (records := _records.get()) is not None:
            records.append((layer, weights))
        return output, weights

    return cast(AttentionCall, recording_call)
