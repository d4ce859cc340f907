"""The search inside a translator's SavedModel, which cuts a request of any size into batches."""

import dataclasses
import functools

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Result
from keras_transformer.errors import InputError
from keras_transformer.generation import compiled, devices, graphs
from keras_transformer.generation.inputs import sampling_inputs
from keras_transformer.generation.planning import batch_tokens, plan_translation
from keras_transformer.model import Transformer
from keras_transformer.runtime import LEAST_BATCH_TOKENS, MOST_THREADS
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

_SHARES = 4  # no batch takes more than this share of what is left, so the cores end together


class RequestSearch:
    """From sentences of ids to their results. One with only an end token gives only padding."""

    def __init__(self, model: Transformer, tokenizer: Tokenizer, options: DecodingOptions) -> None:
        self.model, self.options, self.pad_id = model, options, tokenizer.pad_id
        self.width = max(options.beam_size, options.n_best)
        self.plan = plan_translation(model, tokenizer, options)
        self.compiled_lengths = compiled.lengths_of(model) if options.jit_compile else []
        if options.jit_compile and not self.plan.fixed_shapes:
            raise InputError("XLA needs a cache of fixed size. Export without --xla (jit_compile).")

    def __call__(self, sources: tf.Tensor, lengths: tf.Tensor, samples: tf.Tensor) -> Result:
        """Search the padded `sources`. A row's draws depend on its item of `samples`."""

        def any_request() -> Result:
            return devices.by_device(
                self.model, functools.partial(self._search, sources, lengths, samples)
            )

        def one_sentence(length: int) -> Result:
            padded = tf.pad(sources, [[0, 0], [0, length - size]], constant_values=self.pad_id)
            return graphs.run(self.model, self.plan, {"source": tf.reshape(padded, [1, length])})

        if not self.compiled_lengths:
            return any_request()
        size = tf.size(sources)
        first_to_fit = tf.reduce_sum(tf.cast(size > self.compiled_lengths, tf.int32))
        index = tf.where((tf.size(lengths) == 1) & (size > 1), first_to_fit, -1)
        cases = [functools.partial(one_sentence, length) for length in self.compiled_lengths]
        return tf.switch_case(index, cases, default=any_request)

    def _search(
        self, sources: tf.Tensor, lengths: tf.Tensor, samples: tf.Tensor, on_cpu: bool
    ) -> Result:
        plan = dataclasses.replace(self.plan, fixed_shapes=False, on_cpu=on_cpu)
        shape = [tf.size(lengths), self.options.n_best, self.model.max_seq_len]

        def search(source: tf.Tensor, samples: tf.Tensor) -> Result:
            inputs = {"source": source} | sampling_inputs(self.options, samples)
            return graphs.run(self.model, plan, inputs)

        def in_batches() -> Result:
            order = tf.argsort(lengths, direction="DESCENDING", stable=True)
            order = order[: tf.reduce_sum(tf.cast(lengths > 1, tf.int32))]
            budget = batch_tokens(self.model, self.options, on_cpu)
            cuts = _cuts(self.width * tf.gather(lengths, order), budget, _SHARES if on_cpu else 1)

            def batch(number: tf.Tensor) -> Result:
                rows = order[cuts[number] : cuts[number + 1]]
                source = tf.gather(sources, rows)[:, : lengths[rows[0]]]
                ids, scores = search(source, tf.gather(samples, rows))
                missing = shape[2] - tf.shape(ids)[2]
                ids = tf.pad(ids, [[0, 0], [0, 0], [0, missing]], constant_values=self.pad_id)
                return Result(tf.ensure_shape(ids, [None, *shape[1:]]), scores)

            def all_batches() -> Result:
                # A graph cannot ask how many cores there are. Few batches leave some to share.
                threads = tf.maximum(MOST_THREADS // count, 1)
                found = (
                    devices.side_by_side(batch, count, threads)
                    if on_cpu
                    else devices.in_turn(batch, count, Result(*(x[:0] for x in blank)))
                )
                update = tf.tensor_scatter_nd_update
                return Result(*map(update, blank, [order[:, None]] * 2, found))

            count = tf.size(cuts) - 1
            blank = Result(tf.fill(shape, self.pad_id), tf.zeros(shape[:2]))
            return tf.cond(count > 0, all_batches, lambda: blank)

        is_small = self.width * tf.size(sources) <= 2 * LEAST_BATCH_TOKENS
        is_one_batch = is_small & tf.reduce_all(lengths > 1)
        return tf.cond(is_one_batch, lambda: search(sources, samples), in_batches)


def _cuts(lengths: tf.Tensor, budget: int, shares: int) -> tf.Tensor:
    """Where each batch of these falling `lengths` starts, and where the last one ends."""

    def add_one(cuts: tf.Tensor) -> list[tf.Tensor]:
        rest = lengths[cuts[-1] :]
        share = tf.maximum(tf.reduce_sum(rest) // shares, LEAST_BATCH_TOKENS)
        tokens = budget if shares == 1 else tf.minimum(share, budget)
        size = tf.clip_by_value(tokens // rest[0], 1, tf.size(rest))
        return [tf.concat([cuts, cuts[-1:] + size], 0)]

    first, any_size = [tf.constant([0])], [tf.TensorShape([None])]
    return tf.while_loop(lambda cuts: cuts[-1] < tf.size(lengths), add_one, first, any_size)[0]
