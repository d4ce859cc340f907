"""First weights with which some heads already attend to the words beside their own.

A trained model has such heads, and a new one spends many of its few steps on finding them. With
rotary positions the biases alone can make one: if every key is the same vector, and every query is
that vector turned by one position, the two line up best where the key stands just after the query.
"""

import numpy as np

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.rotary import turning_rates
from keras_transformer.model import Transformer

_SIZE = 2.0  # of each pair of features in the biases
_SLOWEST = 0.1  # radians a position. Slower pairs can hardly tell neighbours apart


def attend_to_neighbours(model: Transformer) -> None:
    """Aim two heads of each self-attention, or fewer so as to leave half of them free."""
    config = model.get_config()
    if config.get("rotary"):
        for stack, offsets in ((model.encoder, (-1, 1)), (model.decoder, (-1, -2))):
            for layer in stack.layers:
                _aim(layer.self_attention, offsets, config["rotary_base"])


def _aim(attention: MultiHeadAttention, offsets: tuple[int, ...], base: float) -> None:
    frequencies = turning_rates(attention.depth, base)
    sizes = _SIZE * (frequencies > _SLOWEST)
    for linear, turns in ((attention.wq, offsets), (attention.wk, [0] * len(offsets))):
        bias = np.zeros((attention.num_heads, 2, len(frequencies)))
        for head, turn in enumerate(turns[: attention.num_heads // 2]):
            bias[head] = sizes * np.cos(turn * frequencies), sizes * np.sin(turn * frequencies)
        linear.bias.assign(bias.ravel())
        linear.kernel.assign(0.5 * linear.kernel)  # so that the words do not drown the biases
