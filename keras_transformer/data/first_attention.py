"""First weights with which attention already does what a trained model's does.

A new model spends many of its few steps on finding these two patterns. Each function returns what
kept it from setting them, if anything did.
"""

from typing import Any

import keras
import numpy as np

from keras_transformer.layers.rotary import turning_rates

_SIZE = 2.0  # of each pair of features in the biases
_SLOWEST = 0.1  # radians a position. Slower pairs can hardly tell neighbours apart


def attend_to_neighbours(attention: Any, offsets: tuple[int, ...]) -> str | None:
    """Aim one head at the token at each of `offsets`, but leave half of the heads free.

    With rotary positions the biases alone can do that: if every key is the same vector, and every
    query is that vector turned by one position, they line up best at the key just after the query.
    """
    if not getattr(attention, "rotary", False):
        return "it has no rotary positions"
    depth, heads = attention.depth, attention.num_heads
    if not all(_is_dense(x) and x.use_bias for x in (attention.wq, attention.wk)):
        return "its `wq` and `wk` are not dense layers with a bias"
    frequencies = turning_rates(depth, attention.rotary_base)
    sizes = _SIZE * (frequencies > _SLOWEST)
    queries, keys = (
        np.zeros((x.units // depth, 2, depth // 2)) for x in (attention.wq, attention.wk)
    )
    for head, offset in enumerate(offsets[: heads // 2]):
        queries[head] = sizes * np.cos(offset * frequencies), sizes * np.sin(offset * frequencies)
        keys[head * len(keys) // heads, 0] = sizes  # several heads may share their keys
    for dense, bias in ((attention.wq, queries), (attention.wk, keys)):
        dense.bias.assign(bias.ravel())
        dense.kernel.assign(0.5 * dense.kernel)  # so that the words do not drown the biases
    return None


def pass_on_values(attention: Any) -> str | None:
    """Make the output mostly a copy of what is attended to."""
    path: list[Any] = [getattr(attention, name, None) for name in ("wv", "dense")]
    if not all(_is_dense(x) and x.kernel.shape[0] == x.units for x in path):
        return "its `wv` and `dense` are not square dense layers"
    for dense in path:
        dense.kernel.assign(0.3 * dense.kernel + np.eye(dense.units, dtype=dense.kernel.dtype))
    return None


def _is_dense(layer: Any) -> bool:
    return isinstance(layer, keras.layers.Dense) and layer.built and not layer.lora_enabled
