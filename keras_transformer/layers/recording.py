"""Who wants the attention weights: collecting them from anywhere in a model, or doing without."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any, cast

from keras_transformer.layers.types import AttentionCall, Tensor
from keras_transformer.runtime import setting

_records: contextvars.ContextVar[list[tuple[Any, Tensor]] | None] = contextvars.ContextVar(
    "records", default=None
)
_skipping = contextvars.ContextVar("skipping", default=False)


@contextlib.contextmanager
def record_attention() -> Iterator[list[tuple[Any, Tensor]]]:
    """Collect `(layer, weights)` from each attention layer that is called inside the block."""
    records: list[tuple[Any, Tensor]] = []
    with setting(_records, records):
        yield records


def skip_attention_weights() -> contextlib.AbstractContextManager[None]:
    """Inside the block, attention over a long sequence may return None for its weights.

    That spares their quadratic memory. The layers and models that return no weights say this
    themselves, and a TensorFlow graph needs no telling. `record_attention` overrules it: use
    that around a long eager call of a model whose `DecoderLayer` subclass reads the weights.
    """
    return setting(_skipping, True)


def is_recording() -> bool:
    """Whether this call is inside `record_attention`."""
    return _records.get() is not None


def is_skipping() -> bool:
    """Whether this call is inside `skip_attention_weights`."""
    return _skipping.get()


def recorded(call: AttentionCall) -> AttentionCall:
    """Let `record_attention` see the weights that an attention layer's `call` returns."""

    @functools.wraps(call)
    def recording_call(layer: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        output, weights = call(layer, *args, **kwargs)
        if (records := _records.get()) is not None:
            if weights is None:
                raise ValueError(
                    f"`{type(layer).__name__}.attend` returns None for its weights, so there are "
                    "none to record or plot."
                )
            records.append((layer, weights))
        return output, weights

    return cast(AttentionCall, recording_call)
