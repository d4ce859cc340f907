"""One hypothesis for each sentence, extended by the best token or by a random one."""

import tensorflow as tf

from keras_transformer.decoding import constraints, selection
from keras_transformer.decoding.loop import Batch, run_search, write_column
from keras_transformer.decoding.problem import Problem, Result, State, Terms
from keras_transformer.decoding.scores import length_divisor, row_logsumexp


def greedy_search(problem: Problem, ids: tf.Tensor, terms: Terms, state: State) -> Result:
    """Fill `ids` (`[sentences, width]`: the start token, any forced tokens, then padding)."""
    options = problem.options

    def advance(t: tf.Tensor, batch: Batch) -> Batch:
        ids, terms, log_probability = batch.best.ids[:, 0], batch.terms, batch.live
        logits, state = problem.step(ids, t, batch.state)  # [sentences, vocabulary]
        logits = constraints.penalize_repeats(problem, logits, ids, t, terms)
        if options.sample:
            allowed = constraints.forbid(problem, logits, ids, t, terms)
            tokens = selection.sample(allowed, terms["noise"][:, t], problem)
        else:
            tokens = constraints.best_allowed(problem, logits, ids, t, terms, 1)[1][:, 0]
        tokens = tf.where(batch.done, problem.pad_id, tokens)

        ends, counts = tokens == problem.eos_id, ~batch.done
        if "prompt" in terms:
            ends, counts = (flag & (t >= terms["prompt"]) for flag in (ends, counts))
        if problem.listener:
            ends |= problem.listener(tokens)
        scores = batch.best.scores
        if problem.with_scores:
            chosen = tf.gather(logits, tf.maximum(tokens, 0), batch_dims=1)  # padding may be -1
            chosen -= row_logsumexp(logits)[:, 0]
            log_probability += tf.where(counts, chosen, 0.0)
            score = log_probability / length_divisor(t + 1, terms, problem)
            scores = tf.where(batch.done[:, None], scores, score[:, None])
        return batch._replace(
            done=batch.done | ends | (t + 1 >= terms["limit"]),
            state=state,
            live=log_probability,
            best=Result(write_column(ids, t + 1, tokens)[:, None], scores),
        )

    zeros = tf.zeros_like(terms["limit"], tf.float32)
    rows = tf.range(tf.shape(ids)[0])
    first = Batch(
        rows, tf.cast(zeros, tf.bool), terms, state, zeros, Result(ids[:, None], zeros[:, None])
    )
    return run_search(problem, advance, first, beam_size=1)
