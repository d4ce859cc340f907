"""What the decoding controls do to the logits. A control that is off adds nothing to the graph."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import selection
from keras_transformer.decoding.loop import take_rows, when
from keras_transformer.decoding.problem import Constraints, Problem

Best = tuple[tf.Tensor, tf.Tensor]  # logits and their tokens

# A hypothesis that would end too soon writes a missing token instead, at this cost beside that of
# ending. In a beam, one that gave the token a place of its own then wins.
_COST_OF_DELAY = 2.0


class Hypotheses(NamedTuple):
    """The rows that a step extends."""

    ids: tf.Tensor  # [hypotheses, width], filled up to column `t`
    t: tf.Tensor
    constraints: Constraints  # with one row for each hypothesis


def adjust(problem: Problem, logits: tf.Tensor, so_far: Hypotheses) -> tf.Tensor:
    """The controls that change the distribution itself, and so count in the scores."""
    if problem.options.repetition_penalty != 1:
        logits = _penalize_repeats(problem, logits, so_far)
    if problem.logits_processor is None:
        return logits
    ids, t, constraints = so_far
    # A row that has ended may hold padding of -1, which would crash a rule that looks ids up.
    processed = problem.logits_processor(tf.maximum(ids[:, : t + 1], 0), logits)
    if constraints.forced is None:
        return processed
    return tf.where(t < constraints.forced[:, None], logits, processed)


def best_allowed(problem: Problem, logits: tf.Tensor, so_far: Hypotheses, k: int) -> Best:
    """The `k` best tokens that may come next."""
    ids, t, constraints = so_far

    def row_by_row(logits: tf.Tensor, ids: tf.Tensor, constraints: Constraints) -> Best:
        return selection.top_k(forbid(problem, logits, Hypotheses(ids, t, constraints)), k)

    def all_alike() -> Best:
        bias = _special_token_bias(problem, logits.shape[-1], t - problem.first_step)
        return selection.top_k(logits, k, bias, problem.tokens.ends + problem.tokens.suppressed)

    if constraints.forced is not None or problem.options.no_repeat_ngram_size:
        return row_by_row(logits, ids, constraints)
    if constraints.required is None:
        return all_alike()
    any_required = tf.reduce_any(constraints.required)
    if problem.fixed_shapes:
        return tf.cond(any_required, lambda: row_by_row(logits, ids, constraints), all_alike)
    best = all_alike()

    def with_required() -> Best:  # a sentence with a span must not slow the rest of its batch
        rows = tf.where(tf.reduce_any(constraints.required, axis=1))
        values, tokens = row_by_row(*take_rows((logits, ids, constraints), rows[:, 0]))
        update = tf.tensor_scatter_nd_update
        return update(best[0], rows, values), update(best[1], rows, tokens)

    return when(any_required, with_required, best, problem.on_cpu)


def forbid(problem: Problem, logits: tf.Tensor, so_far: Hypotheses) -> tf.Tensor:
    """Set to -inf the logits of the tokens that may not come next."""
    (ids, t, constraints), vocabulary = so_far, np.arange(logits.shape[-1], dtype="int32")
    allowed = logits + _special_token_bias(problem, len(vocabulary), constraints.without_prompt(t))
    if problem.options.no_repeat_ngram_size:
        repeats = _completes_a_repeat(logits, so_far, problem.numbers.no_repeat_ngram_size)
        allowed = tf.where(repeats, -math.inf, allowed)
        cornered = tf.reduce_max(allowed, axis=1, keepdims=True) == -math.inf
        allowed = tf.where(cornered & np.isin(vocabulary, problem.tokens.ends), logits, allowed)
    if constraints.required is not None:
        allowed = _require(problem, logits, allowed, so_far)
    if constraints.forced is not None:
        given = tf.where(tf.gather(ids, [t + 1], axis=1) == vocabulary, logits, -math.inf)
        allowed = tf.where(t < constraints.forced[:, None], given, allowed)
    return allowed


def _special_token_bias(problem: Problem, size: int, length: tf.Tensor) -> tf.Tensor:
    """-inf for the suppressed tokens, and for the end tokens if `length` is too short."""
    never = np.isin(np.arange(size), problem.tokens.suppressed)
    banned = [never, never | np.isin(np.arange(size), problem.tokens.ends)]
    always, too_early = np.where(banned, -math.inf, 0).astype("float32")
    is_early = length < problem.numbers.min_length
    if is_early.shape.rank:  # one for each row. A scalar picks a whole table, which is quicker
        is_early = is_early[:, None]
    # Not a `gather` of the two: LiteRT would try to quantise that table, and abort on its -inf.
    return tf.where(is_early, too_early, always)


def _require(
    problem: Problem, logits: tf.Tensor, allowed: tf.Tensor, so_far: Hypotheses
) -> tf.Tensor:
    """Let each required token come exactly once. `allowed` has no reserved token so far.

    A missing token may come once those that it waits for have. The end may not come before it, and
    nothing else may when there are only as many steps left as tokens missing.
    """
    (ids, t, constraints), tokens = so_far, problem.tokens
    first, count = tokens.reserved[0], len(tokens.reserved)
    written = tf.reduce_any(ids[:, :, None] == list(tokens.reserved), axis=1)
    missing = constraints.required & ~written  # [hypotheses, reserved]
    waiting = tf.pad(missing[:, :-1], [[0, 0], [1, 0]]) & tokens.waits
    ready = missing & ~waiting
    is_next = ready & (tf.cumsum(tf.cast(ready, tf.int32), axis=1) == 1)

    own = logits[:, first : first + count]
    end = tf.reduce_max(tf.gather(logits, tokens.ends, axis=1), axis=1, keepdims=True)
    own = tf.where(is_next, tf.maximum(own, end - _COST_OF_DELAY), own)
    own = tf.where(ready, own, -math.inf)
    left = tf.reduce_sum(tf.cast(missing, tf.int32), axis=1, keepdims=True)
    is_end = np.isin(np.arange(logits.shape[-1]), tokens.ends)
    hurried = t + left >= constraints.limit[:, None]
    allowed = tf.where((left > 0) & (is_end | hurried), -math.inf, allowed)
    return tf.concat([allowed[:, :first], own, allowed[:, first + count :]], axis=1)


def _penalize_repeats(problem: Problem, logits: tf.Tensor, so_far: Hypotheses) -> tf.Tensor:
    """The repetition penalty of Keskar et al. (2019)."""
    (ids, t, _), penalty, places = so_far, problem.numbers.repetition_penalty, _places(so_far)
    is_start = (places == 0) & (ids == problem.tokens.start)  # a prompt may have no start token
    seen = _mark(logits, ids, (places >= 0) & ~is_start & (tf.range(tf.shape(ids)[1]) <= t))
    return tf.where(seen, tf.where(logits > 0, logits / penalty, logits * penalty), logits)


def _completes_a_repeat(logits: tf.Tensor, so_far: Hypotheses, size: tf.Tensor) -> tf.Tensor:
    """Mark each earlier token whose `size - 1` predecessors are the latest `size - 1` tokens."""
    ids, t, _ = so_far
    columns = tf.range(tf.shape(ids)[1])
    back = tf.range(1, tf.minimum(size, tf.shape(ids)[1]))
    predecessors = tf.gather(ids, tf.maximum(columns[:, None] - back, 0), axis=1)
    latest = tf.gather(ids, tf.maximum(t + 1 - back, 0), axis=1)
    same = tf.reduce_all(predecessors == latest[:, None, :], axis=2)
    return _mark(logits, ids, same & (_places(so_far) >= size - 1) & (columns <= t))


def _places(so_far: Hypotheses) -> tf.Tensor:
    """Where each column stands in its sentence. Padding on the left is below 0."""
    columns, padding = tf.range(tf.shape(so_far.ids)[1]), so_far.constraints.padding
    return columns if padding is None else columns - padding[:, None]


def _mark(logits: tf.Tensor, ids: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    """Bool, shaped like `logits`: the tokens that stand in `ids` at the places `where`."""
    cells = tf.range(tf.shape(ids)[0])[:, None] * logits.shape[-1] + tf.maximum(ids, 0)
    hits = tf.cast(where & (ids >= 0), tf.int32)
    counts = tf.math.unsorted_segment_sum(hits, cells, tf.size(logits))
    return tf.reshape(counts, tf.shape(logits)) > 0
