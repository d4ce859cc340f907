"""Running a model on sentences of ids: in batches of like length, on all cores."""

import concurrent.futures
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.fitting.token_scores import score_tokens
from keras_transformer.generation import graphs
from keras_transformer.generation.inputs import sampling_inputs
from keras_transformer.generation.planning import BATCH_TOKENS, plan_translation
from keras_transformer.protocols import EncoderDecoderModel
from keras_transformer.runtime import usable_cores
from keras_transformer.text.batching import Sequences
from keras_transformer.text.tokenizer import Tokenizer

LEAST_BATCH_TOKENS = 512  # below this, a batch of its own costs more than another core gains

Found = list[tuple[list[int], float]]  # the ids and the score of each hypothesis, best first


class TeacherForced(NamedTuple):
    """For each pair: the target's log-probability, its top-ranked tokens, and all its tokens."""

    log_probabilities: np.ndarray
    correct: np.ndarray
    lengths: np.ndarray


def search(
    model: EncoderDecoderModel,
    tokenizer: Tokenizer,
    sequences: dict[str, Sequences],
    rows: Sequence[int],
    options: DecodingOptions,
    with_scores: bool,
) -> list[Found]:
    """The hypotheses of each sentence. One with nothing but its end token gets no ids.

    Args:
        model: The model.
        tokenizer: Gives the special ids.
        sequences: The inputs of `Search`: "source" and, if wanted, "prefix".
        rows: Each sentence's place in the caller's input, on which its samples depend.
        options: How to search.
        with_scores: Whether anyone reads the scores.
    """
    plan = plan_translation(
        model, tokenizer, options, with_scores=with_scores or options.beam_size > 1
    )
    results: list[Found] = [[([], 0.0)] for _ in rows]
    places = np.asarray(rows, np.int64).astype(np.int32)

    def translate_batch(batch: np.ndarray) -> None:
        inputs = {name: s.select(batch).padded(tokenizer.pad_id) for name, s in sequences.items()}
        inputs |= sampling_inputs(options, places[batch])
        ids, scores = (x.numpy() for x in graphs.run(model, plan, inputs))
        real = ids != tokenizer.pad_id  # most of the width is padding
        tokens, counts = iter(ids[real].tolist()), real.sum(axis=2).tolist()
        for index, lengths, row in zip(batch, counts, scores.tolist(), strict=True):
            found = [([*islice(tokens, n)], s) for n, s in zip(lengths, row, strict=True)]
            results[index] = found[:1] + [other for other in found[1:] if other[1] > -np.inf]

    lengths = sequences["source"].lengths
    width, threads = max(options.beam_size, options.n_best), min(usable_cores(), 8)
    shares = 1 if plan.fixed_shapes else threads  # XLA compiles for each size of batch
    batches = list(by_length(width * lengths, np.flatnonzero(lengths > 1), BATCH_TOKENS, shares))
    if len(batches) == 1:
        translate_batch(batches[0])
    else:  # the operations of one step are too small to keep every core busy
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            list(pool.map(translate_batch, batches))
    return results


def teacher_forced(
    model: EncoderDecoderModel, tokenizer: Tokenizer, sources: Sequences, targets: Sequences
) -> TeacherForced:
    """How well `model` predicts each target when it is fed the true previous tokens."""
    start, pad_id = tokenizer.bos_id, tokenizer.pad_id

    def sums(source: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        logits = model((source, tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=start)))
        log_probability, is_top = score_tokens(labels, logits)
        real = tf.cast(labels != pad_id, tf.float32)
        columns = [log_probability * real, tf.cast(is_top, tf.float32) * real, real]
        return tf.reduce_sum(tf.stack(columns, axis=2), axis=1)

    def trace() -> Any:
        ids = tf.TensorSpec([None, None], tf.int32)
        return tf.function(sums, input_signature=[ids, ids], autograph=False)

    graph = graphs.graphs_of(model).get(("teacher forced", start), trace)
    totals, lengths = np.zeros((len(sources), 3)), np.maximum(sources.lengths, targets.lengths)
    for rows in by_length(lengths, np.arange(len(sources)), 1024):
        totals[rows] = graph(*(ids.select(rows).padded(pad_id) for ids in (sources, targets)))
    return TeacherForced(*totals.T)


def by_length(
    lengths: np.ndarray, rows: np.ndarray, budget: int, threads: int = 1
) -> Iterator[np.ndarray]:
    """Cut `rows`, longest first, into batches of at most `budget` tokens with padding.

    No batch takes more than one thread's share of what is left, so the threads end together.
    """
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    left = int(lengths[rows].sum())
    while len(rows):
        share = budget if threads == 1 else max(LEAST_BATCH_TOKENS, left // threads)
        size = max(1, min(budget, share) // lengths[rows[0]])
        left -= lengths[rows[:size]].sum()
        yield rows[:size]
        rows = rows[size:]
