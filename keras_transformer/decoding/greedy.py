"""One hypothesis for each sentence, extended by the best token or by a random one."""

import math

import tensorflow as tf

from keras_transformer.decoding.constraints import Hypotheses, adjust, best_allowed, forbid
from keras_transformer.decoding.loop import Batch, run_search, write_column
from keras_transformer.decoding.problem import Constraints, Problem, Result, State
from keras_transformer.decoding.selection import length_divisor, row_logsumexp, sample


def greedy_search(
    problem: Problem, ids: tf.Tensor, constraints: Constraints, state: State
) -> Result:
    """Fill `ids` (`[sentences, width]`: the start token, any forced tokens, then padding)."""
    pad = problem.tokens.pad

    def advance(t: tf.Tensor, batch: Batch) -> Batch:
        ids, constraints, log_probability = batch.best.ids[:, 0], batch.constraints, batch.live
        so_far = Hypotheses(ids, t, constraints)
        logits, state = problem.step(ids, t, batch.state)  # [sentences, vocabulary]
        logits = adjust(problem, logits, so_far)
        best, tokens = _choose(problem, logits, so_far)
        tokens = tf.where(batch.done, pad, tokens)
        ids = write_column(ids, t + 1, tokens)

        ends, counts = problem.tokens.is_end(tokens), ~batch.done
        if constraints.prompt is not None:
            ends, counts = (flag & (t >= constraints.prompt) for flag in (ends, counts))
        scores = batch.best.scores
        if problem.with_scores:
            chosen = tf.gather(logits, tf.maximum(tokens, 0), batch_dims=1)  # padding may be -1
            chosen -= row_logsumexp(logits, problem.on_cpu)[:, 0]
            log_probability += tf.where(counts, chosen, 0.0)
            score = log_probability / length_divisor(t + 1, constraints, problem)
            scores = tf.where(batch.done[:, None], scores, score[:, None])
        if problem.logits_processor is not None:  # it may leave no token, and so no result
            stuck = (best == -math.inf) & ~batch.done
            ids = tf.where(stuck[:, None], pad, ids)
            scores = tf.where(stuck[:, None], -math.inf, scores)
            tokens, ends = tf.where(stuck, -1, tokens), ends | stuck
        if problem.listener:
            ends |= problem.listener(tokens)
        return batch._replace(
            done=batch.done | ends | (t + 1 >= constraints.limit),
            state=state,
            live=log_probability,
            best=Result(ids[:, None], scores),
        )

    zeros = tf.zeros_like(constraints.limit, tf.float32)
    first = Batch(
        rows=tf.range(tf.shape(ids)[0]),
        done=tf.cast(zeros, tf.bool),
        constraints=constraints,
        state=state,
        live=zeros,
        best=Result(ids[:, None], zeros[:, None]),
    )
    return run_search(problem, advance, first, beam_size=1)


def _choose(problem: Problem, logits: tf.Tensor, so_far: Hypotheses) -> tuple[tf.Tensor, tf.Tensor]:
    """For each row, the highest logit that is allowed, and the token to write."""
    if not problem.options.sample:
        best, tokens = best_allowed(problem, logits, so_far, 1)
        return best[:, 0], tokens[:, 0]
    allowed, noise = forbid(problem, logits, so_far), so_far.constraints.noise
    assert noise is not None
    return tf.reduce_max(allowed, axis=1), sample(allowed, noise[:, so_far.t], problem)
