"""Running a Keras model in our own graph: in batches of like length, on all cores."""

import dataclasses
import os
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.fitting.token_scores import score_tokens
from keras_transformer.generation import devices, graphs
from keras_transformer.generation.compiled import CompiledSearches
from keras_transformer.generation.inputs import sampling_inputs
from keras_transformer.generation.planning import batch_tokens, plan_translation
from keras_transformer.generation.steps import has_own_encoder
from keras_transformer.model import Transformer
from keras_transformer.runtime import (
    MOST_THREADS,
    require_tensorflow,
    usable_cores,
)
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator.engine import (
    Engine,
    Found,
    TeacherForced,
    by_length,
)

_first_process: dict[str, int] = {}  # the one in which TensorFlow's threads were started


def refuse_a_fork() -> None:
    """A forked process has TensorFlow's pools without their threads, and would wait for ever."""
    if _first_process.setdefault("id", os.getpid()) != os.getpid():
        raise RuntimeError(
            "TensorFlow cannot run in a process that was forked after a model was loaded. Use "
            'multiprocessing.get_context("spawn") and load the model in each worker, or use '
            "threads, or pass all the texts to one call, which uses every core."
        )


class KerasEngine(Engine):
    """The default engine, and the one that runs subclasses."""

    name = "keras"

    def __init__(self, model: Transformer, tokenizer: Tokenizer) -> None:
        refuse_a_fork()
        written = model.output_projection.vocab_size  # a user's encoder does not say what it reads
        sizes = written if has_own_encoder(model) else model.encoder.embedding.vocab_size, written
        if {*sizes} != {tokenizer.vocab_size} or model.pad_id != tokenizer.pad_id:
            raise InputError(
                f"The tokenizer has {tokenizer.vocab_size} ids and pad_id={tokenizer.pad_id}, but "
                f"the model has {sizes[0]} and {sizes[1]} ids and pad_id={model.pad_id}."
            )
        graphs.build(model)
        self.model, self.tokenizer, self.max_seq_len = model, tokenizer, model.max_seq_len

    def search(
        self,
        sequences: dict[str, Sequences],
        rows: Sequence[int],
        options: DecodingOptions,
        with_scores: bool,
        alone: bool = False,
    ) -> list[Found]:
        model, pad_id = self.model, self.tokenizer.pad_id
        plan = plan_translation(model, self.tokenizer, options, with_scores=with_scores)
        on_cpu = devices.is_on_cpu(model)
        plan = dataclasses.replace(plan, on_cpu=on_cpu)
        results: list[Found] = [[([], 0.0)] for _ in rows]
        places = np.asarray(rows, np.int64).astype(np.int32)

        def translate_batch(batch: np.ndarray, threads: int | None) -> None:
            inputs = {name: s.select(batch).padded(pad_id) for name, s in sequences.items()}
            inputs |= sampling_inputs(options, places[batch])
            if alone and len(rows) == len(inputs) == 1:
                result = CompiledSearches.of(model).run(model, plan, inputs["source"])
            else:
                result = graphs.run(model, plan, inputs, threads)
            ids, scores = (x.numpy() for x in result)
            real = ids != pad_id  # most of the width is padding
            tokens, counts = iter(ids[real].tolist()), real.sum(axis=2).tolist()
            for index, lengths, row in zip(batch, counts, scores.tolist(), strict=True):
                found = [([*islice(tokens, n)], s) for n, s in zip(lengths, row, strict=True)]
                results[index] = found[:1] + [other for other in found[1:] if other[1] > -np.inf]

        lengths, width = sequences["source"].lengths, max(options.beam_size, options.n_best)
        workers = min(usable_cores(), MOST_THREADS) if on_cpu else 1
        shares = 1 if plan.fixed_shapes else workers  # XLA compiles for each size of batch
        wanted, budget = np.flatnonzero(lengths > 1), batch_tokens(model, options, on_cpu)
        batches = list(by_length(width * lengths, wanted, budget, shares))
        graphs.on_all_cores(translate_batch, batches, workers)
        return results

    def teacher_forced(self, sources: Sequences, targets: Sequences) -> TeacherForced:
        require_tensorflow("Scoring")
        model, start, pad_id = self.model, self.tokenizer.bos_id, self.tokenizer.pad_id

        def sums(source: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            read = tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=start)
            log_probability, is_top = score_tokens(labels, model((source, read)))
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
