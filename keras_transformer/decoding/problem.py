"""What a search is given and what it returns."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions, LogitsProcessor, Numbers


class State(NamedTuple):
    """What the step function carries along. A search only picks and reorders rows of it."""

    per_hypothesis: Any  # tensors [sentences * beam, ...], such as self-attention keys
    per_sentence: Any  # tensors [sentences, ...], such as the source's keys; never repeated


# (ids [hypotheses, width], t, state) -> logits [hypotheses, vocabulary] for column t + 1, new state
Step = Callable[[tf.Tensor, tf.Tensor, State], tuple[tf.Tensor, State]]


class Result(NamedTuple):
    """The best hypotheses of each sentence, best first."""

    ids: tf.Tensor  # [sentences, n_best, width]: the start token, the tokens, then padding
    scores: tf.Tensor  # [sentences, n_best]


class SpecialTokens(NamedTuple):
    """The tokens that a search treats unlike the rest."""

    start: int  # or -1
    ends: tuple[int, ...]  # any of them ends a hypothesis
    pad: int
    suppressed: tuple[int, ...] = ()  # never produced, unless they are reserved and required
    reserved: tuple[int, ...] = ()  # consecutive tokens, of which each sentence may require some
    waits: tuple[bool, ...] = ()  # for each of those, whether it must follow the one before it

    def is_end(self, tokens: tf.Tensor) -> tf.Tensor:
        """Bool, shaped like `tokens`."""
        first, *others = self.ends or [-2]  # which is no token, and no padding either
        flags = tokens == first
        for end in others:
            flags |= tokens == end
        return flags


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """The parts of a search that are the same for all sentences and all steps.

    Attributes:
        step: Gives the next token's logits.
        logits_processor: That of the options, for the tokens as `step` numbers them.
        first_step: How many tokens of each row the state has read already.
        fixed_shapes: Keep ended sentences in the batch, as XLA and LiteRT require.
        on_cpu: Save arithmetic by looking at the numbers first. A GPU would stall at each look.
        with_scores: Whether anyone reads the scores. Greedy search saves a softmax if not.
        listener: Is called with the tokens of each greedy step, and answers whether to stop.
    """

    step: Step
    tokens: SpecialTokens
    options: DecodingOptions
    numbers: Numbers
    logits_processor: LogitsProcessor | None = None
    first_step: Any = 0
    fixed_shapes: bool = False
    on_cpu: bool = False
    with_scores: bool = True
    listener: Callable[[tf.Tensor], tf.Tensor] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Constraints:
    """What each sentence's result must obey, as tensors `[sentences, ...]`. None is unused.

    Attributes:
        limit: The most tokens after the start token.
        forced: How many of them are given already, in the ids.
        prompt: How many of those are a prompt, which counts in no score and no length.
        padding: How many columns stand before the start token, to make all prompts end together.
        required: Bool `[sentences, reserved]`: the reserved tokens that must come exactly once.
        noise: `[sentences, width]` uniform numbers, to sample with.
    """

    limit: tf.Tensor
    forced: tf.Tensor | None = None
    prompt: tf.Tensor | None = None
    padding: tf.Tensor | None = None
    required: tf.Tensor | None = None
    noise: tf.Tensor | None = None

    def without_prompt(self, length: tf.Tensor) -> tf.Tensor:
        """How many of `length` tokens after the start token are the result's own."""
        return length if self.prompt is None else length - self.prompt

    # With these two, `tf.nest` and `tf.while_loop` see the tensors that are in use.
    def __tf_flatten__(self) -> tuple[tuple[str, ...], tuple[tf.Tensor, ...]]:
        used = {name: tensor for name, tensor in vars(self).items() if tensor is not None}
        return tuple(used), tuple(used.values())

    @classmethod
    def __tf_unflatten__(cls, names: tuple[str, ...], tensors: tuple[tf.Tensor, ...]) -> Self:
        return cls(**dict(zip(names, tensors, strict=True)))
