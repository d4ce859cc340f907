"""What a search is given and what it returns."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.numbers import Numbers
from keras_transformer.decoding.options import DecodingOptions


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


@dataclasses.dataclass(frozen=True)
class Problem:
    """The parts of a search that do not change as it runs.

    Attributes:
        step: Gives the next token's logits.
        suppressed_ids: Tokens that are not produced, unless they are reserved and required.
        fixed_shapes: Keep ended sentences in the batch, as XLA and LiteRT require.
        with_scores: Whether anyone reads the scores. Greedy search saves a softmax if not.
        reserved_ids: Consecutive tokens, of which each sentence may require some.
        waits: For each of those, whether it must come after the one before it.
        first_step: How many tokens of each row the state has read already.
        given_numbers: Tensors to use in place of the numbers in `options`.
        listener: Hears the tokens of each greedy step, and answers whether to stop.
    """

    step: Step
    options: DecodingOptions
    start_id: int
    eos_id: int
    pad_id: int
    suppressed_ids: tuple[int, ...]
    fixed_shapes: bool = False
    with_scores: bool = True
    reserved_ids: tuple[int, ...] = ()
    waits: tuple[bool, ...] = ()
    first_step: Any = 0
    given_numbers: Numbers | None = None
    listener: Callable[[tf.Tensor], tf.Tensor] | None = None

    @property
    def numbers(self) -> Numbers:
        """The lengths, penalties and other numbers of the search."""
        return self.given_numbers or Numbers.of(self.options)


# Each sentence's own terms, as tensors [sentences, ...]. Only "limit" is always there.
#   limit: the most tokens after the start token.
#   forced: how many of them are given already, in the ids.
#   prompt: how many of those are a prompt, which counts in no score and no length.
#   padding: how many columns stand before the start token, to make all prompts end together.
#   required: bool [sentences, reserved ids]: those that must come out exactly once.
#   noise: [sentences, width] uniform numbers, to sample with.
Terms = dict[str, tf.Tensor]
