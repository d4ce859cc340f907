"""Tokens that a result must hold exactly once if its sentence requires them, and else never."""

import math

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.problem import Problem, Terms

# A hypothesis that would end too soon writes a missing token instead, at this cost beside that of
# ending. In a beam, one that gave the token a place of its own then wins.
_COST_OF_DELAY = 2.0


def require(
    problem: Problem,
    logits: tf.Tensor,
    allowed: tf.Tensor,
    ids: tf.Tensor,
    t: tf.Tensor,
    terms: Terms,
) -> tf.Tensor:
    """Change `allowed`, the `logits` less what is forbidden, in which no reserved token is.

    A missing token may come once those that it waits for have. The end may not come before it, and
    nothing else may when there are only as many steps left as tokens missing.
    """
    first, count = problem.reserved_ids[0], len(problem.reserved_ids)
    written = tf.reduce_any(ids[:, :, None] == list(problem.reserved_ids), axis=1)
    missing = terms["required"] & ~written  # [hypotheses, reserved]
    waiting = tf.pad(missing[:, :-1], [[0, 0], [1, 0]]) & problem.waits
    ready = missing & ~waiting
    is_next = ready & (tf.cumsum(tf.cast(ready, tf.int32), axis=1) == 1)

    own, end = logits[:, first : first + count], logits[:, problem.eos_id, None]
    own = tf.where(is_next, tf.maximum(own, end - _COST_OF_DELAY), own)
    own = tf.where(ready, own, -math.inf)
    left = tf.reduce_sum(tf.cast(missing, tf.int32), axis=1, keepdims=True)
    is_end = np.arange(logits.shape[-1]) == problem.eos_id
    hurried = t + left >= terms["limit"][:, None]
    allowed = tf.where((left > 0) & (is_end | hurried), -math.inf, allowed)
    return tf.concat([allowed[:, :first], own, allowed[:, first + count :]], axis=1)
