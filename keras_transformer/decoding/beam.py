"""Beam search, over a set of live hypotheses and a set of finished ones."""

import math
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding.constraints import Hypotheses, adjust, best_allowed
from keras_transformer.decoding.loop import Batch, run_search, take_rows, write_column
from keras_transformer.decoding.problem import Constraints, Problem, Result, State
from keras_transformer.decoding.selection import length_divisor, row_logsumexp

LOOK_AHEAD = 4  # the further tokens, each at no cost, that `early_stop` grants a live hypothesis


class Live(NamedTuple):
    """The hypotheses that have not ended, likeliest first. An empty place has -inf."""

    ids: tf.Tensor  # [sentences, beam, width]
    log_probabilities: tf.Tensor  # [sentences, beam]
    parents: tf.Tensor  # [sentences, beam]: their rows in the state that the last step left


class Candidates(NamedTuple):
    """Live hypotheses with one more token, likeliest first; each is `[sentences, candidates]`."""

    parents: tf.Tensor  # rows of the step's ids
    tokens: tf.Tensor
    log_probabilities: tf.Tensor


def beam_search(problem: Problem, ids: tf.Tensor, constraints: Constraints, state: State) -> Result:
    """Fill `ids` (`[sentences, width]`: the start token, any forced tokens, then padding)."""
    options, beam = problem.options, problem.options.beam_size

    def advance(t: tf.Tensor, batch: Batch) -> Batch:
        constraints = batch.constraints
        # All beams start alike, so the first step reads only one for each sentence.
        used = beam if problem.fixed_shapes else tf.where(t == problem.first_step, 1, beam)
        ids = tf.reshape(batch.live.ids[:, :used], [-1, tf.shape(batch.live.ids)[2]])
        # Reordered only now, the state is copied once even if sentences have just been dropped.
        past = take_rows(batch.state.per_hypothesis, tf.reshape(batch.live.parents[:, :used], [-1]))
        state = batch.state._replace(per_hypothesis=past)
        logits, state = problem.step(ids, t, state)  # [sentences * used, vocabulary]
        candidates = _extend(problem, batch, logits, ids, t, used)
        new_ids = write_column(tf.gather(ids, candidates.parents), t + 1, candidates.tokens)

        at_limit = t + 1 >= constraints.limit
        ends = problem.tokens.is_end(candidates.tokens) | at_limit[:, None]
        if constraints.prompt is not None:
            ends &= t >= constraints.prompt[:, None]
        # Only a candidate that would have earned a place in the beam may finish.
        finishes = ends & (tf.range(ends.shape[1]) < beam) & ~batch.done[:, None]
        divisor = tf.reshape(length_divisor(t + 1, constraints, problem), [-1, 1])
        scores = tf.where(finishes, candidates.log_probabilities / divisor, -math.inf)
        finished = _keep_best(batch.best, Result(new_ids, scores))

        going_on = tf.where(ends, -math.inf, candidates.log_probabilities)
        log_probabilities, chosen = tf.math.top_k(going_on, beam)
        parents = tf.gather(candidates.parents, chosen, batch_dims=1)
        live = Live(tf.gather(new_ids, chosen, batch_dims=1), log_probabilities, parents)

        # A log-probability only falls, so no live hypothesis can score more than it has now over
        # the divisor of the greatest length. If that beats no finished one, the search is over.
        longest = constraints.limit
        if options.early_stop:
            longest = tf.minimum(longest, t + 1 + LOOK_AHEAD)
        bound = log_probabilities[:, 0] / length_divisor(longest, constraints, problem)
        done = batch.done | at_limit | (bound <= finished.scores[:, -1])
        return batch._replace(done=done, state=state, live=live, best=finished)

    zeros = tf.zeros_like(constraints.limit, tf.float32)[:, None]
    live = Live(  # only the first of each beam
        tf.tile(ids[:, None], [1, beam, 1]),
        zeros + ([0.0] + [-math.inf] * (beam - 1)),
        tf.range(tf.shape(ids)[0])[:, None] * beam + tf.range(beam),
    )
    nothing = Result(
        tf.zeros_like(live.ids[:, : options.n_best]) + problem.tokens.pad,
        zeros + [-math.inf] * options.n_best,
    )
    first = Batch(
        rows=tf.range(tf.shape(ids)[0]),
        done=tf.cast(zeros[:, 0], tf.bool),
        constraints=constraints,
        state=state,
        live=live,
        best=nothing,
    )
    return run_search(problem, advance, first, beam)


def _extend(
    problem: Problem, batch: Batch, logits: tf.Tensor, ids: tf.Tensor, t: tf.Tensor, used: tf.Tensor
) -> Candidates:
    """The likeliest extensions: enough to fill the beam after those that end have left it."""
    beam, num_ends = problem.options.beam_size, max(len(problem.tokens.ends), 1)
    constraints = take_rows(batch.constraints, tf.range(tf.shape(ids)[0]) // used)
    so_far = Hypotheses(ids, t, constraints)
    logits = adjust(problem, logits, so_far)
    each = min(beam + num_ends, logits.shape[-1])  # one parent may fill the beam, and also end
    best, tokens = best_allowed(problem, logits, so_far, each)
    gains = best - row_logsumexp(logits, problem.on_cpu)  # [sentences * used, each]
    if problem.logits_processor is not None:  # it may leave a row no token, and so no normaliser
        gains = tf.where(best > -math.inf, gains, -math.inf)
    if constraints.prompt is not None:
        gains = tf.where((t < constraints.prompt[:, None]) & (best > -math.inf), 0.0, gains)
    totals = batch.live.log_probabilities[:, :, None] + tf.reshape(gains, [-1, used, each])
    count = beam * min(1 + num_ends, each)
    totals, places = tf.math.top_k(tf.reshape(totals, [-1, beam * each]), count)
    parents = used * tf.range(tf.shape(places)[0])[:, None] + places // each % used
    tokens = tf.gather(tf.reshape(tokens, [-1]), parents * each + places % each)
    return Candidates(parents, tokens, totals)


def _keep_best(finished: Result, new: Result) -> Result:
    scores = tf.concat([finished.scores, new.scores], axis=1)
    scores, chosen = tf.math.top_k(scores, finished.scores.shape[1])
    ids = tf.gather(tf.concat([finished.ids, new.ids], axis=1), chosen, batch_dims=1)
    return Result(ids, scores)
