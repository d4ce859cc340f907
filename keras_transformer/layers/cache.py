"""The key/value cache that lets a decoder read one new token at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from keras import ops

from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers import positions
from keras_transformer.layers.types import AttentionCall, Tensor

KeysAndValues = tuple[Tensor, Tensor]  # each [batch, heads, length, depth]


class KeyValueCache:
    """What a decoder's attention layers remember between calls.

    It is an object and not a dict because Keras copies dict arguments, which would lose the writes.

    Args:
        position: How many tokens the decoder has read so far.
        past: The keys and values of those tokens, one pair for each self-attention call.
        source: The keys and values of the encoder output, one pair for each cross-attention call.
        capacity: Keep room for this many tokens instead of growing, so that shapes never change,
            as XLA and LiteRT require.
        visible: If any token so far or in the next call is padding, bool `[batch, keys]` in which
            that one is False.
        padding: If prompts of unequal length were padded on the left, integer `[batch]`: by how
            many tokens. The embedding counts each row's positions from its first real token.

    Example:
        >>> cache = KeyValueCache()
        >>> first = decoder(ids[:, :1], encoder_output, cache=cache)  # doctest: +SKIP
        >>> second = decoder(ids[:, 1:2], encoder_output, cache=cache)  # doctest: +SKIP
    """

    def __init__(
        self,
        position: Tensor = 0,
        past: Sequence[KeysAndValues] = (),
        source: Sequence[KeysAndValues] = (),
        capacity: int | None = None,
        visible: Tensor | None = None,
        padding: Tensor | None = None,
    ) -> None:
        self.position = position
        self.capacity = capacity
        self.visible = visible
        self.padding = padding
        self.self_attention = SelfAttentionCache(self, past)
        self.cross_attention = CrossAttentionCache(self, source)

    @property
    def start(self) -> Tensor:
        """The next token's position in its sentence: a number, or with `padding` `[batch]`."""
        return self.position if self.padding is None else self.position - self.padding

    def advance(self, num_tokens: Tensor) -> None:
        """End one pass through the layers. `Decoder` calls this; a stack of your own must too."""
        self.position = self.position + num_tokens
        self.self_attention.calls = self.cross_attention.calls = 0


class AttentionCache:
    """Keys and values for one kind of attention, in the order in which the layers ask for them."""

    def __init__(self, owner: KeyValueCache, entries: Sequence[KeysAndValues]) -> None:
        self.owner = owner
        self.entries = list(entries)
        self.calls = 0

    def fetch(self, project: Callable[[], KeysAndValues]) -> KeysAndValues:
        """Return all that the calling layer attends to. `project` computes it from its inputs."""
        index = self.calls
        self.calls += 1
        stored = self.entries[index] if index < len(self.entries) else None
        self.entries[index : index + 1] = [self._update(stored, project)]
        return self.entries[index]

    def _update(
        self, stored: KeysAndValues | None, project: Callable[[], KeysAndValues]
    ) -> KeysAndValues:
        raise NotImplementedError


class CrossAttentionCache(AttentionCache):
    """The source does not change, so it is projected once."""

    def _update(
        self, stored: KeysAndValues | None, project: Callable[[], KeysAndValues]
    ) -> KeysAndValues:
        return stored or project()


class SelfAttentionCache(AttentionCache):
    """Each call adds the new tokens to the earlier ones."""

    def _update(
        self, stored: KeysAndValues | None, project: Callable[[], KeysAndValues]
    ) -> KeysAndValues:
        (old_k, old_v), (k, v) = stored or (None, None), project()
        return self._append(old_k, k), self._append(old_v, v)

    def _append(self, old: Tensor | None, new: Tensor) -> Tensor:
        capacity = self.owner.capacity
        if capacity is None:
            return new if old is None else ops.concatenate([old, new], axis=2)
        # Unused slots hold zeros. They lie in the future, where the look-ahead mask hides them.
        first, count = self.owner.position, ops.shape(new)[2]
        if isinstance(count, int) and count == 1:
            is_new = (ops.arange(capacity) == first)[:, None]
            return ops.where(is_new, new, ops.zeros_like(new) if old is None else old)
        if isinstance(first, int) and isinstance(count, int):  # a prompt
            placed = ops.pad(new, [(0, 0), (0, 0), (first, capacity), (0, 0)])[:, :, :capacity]
            return placed if old is None else old + placed
        slots = first + ops.arange(count)
        placed = ops.matmul(ops.cast(ops.arange(capacity)[:, None] == slots, new.dtype), new)
        return placed if old is None else old + placed


def cacheable(call: AttentionCall) -> AttentionCall:
    """Do a cache's bookkeeping around the `call` of an attention layer."""

    @functools.wraps(call)
    def cached_call(
        layer: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        cache: AttentionCache | None = None,
        training: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        if cache is None:
            return call(layer, q, k, v, mask, cache, training)
        rows, length, width = ops.shape(q)
        with positions.new_tokens(cache.owner.position, length):
            if layer.causal and get_keras_mask(k) is not None:
                k = with_keras_mask(ops.copy(k), None)  # it covers the new keys, not the earlier
            if layer.causal:
                return call(layer, q, k, v, mask, cache, training)
            # A sentence's beams share its keys: they become that sentence's rows of queries.
            q = ops.reshape(q, (ops.shape(k)[0], -1, width))
            output, weights = call(layer, q, k, v, mask, cache, training)
            return ops.reshape(output, (rows, length, layer.d_model)), weights

    return cast(AttentionCall, cached_call)
