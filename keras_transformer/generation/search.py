"""The whole search for one model as a graph, from source ids or a prompt to ids and scores."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.greedy import greedy_search
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Problem, Result, State, Step, Terms
from keras_transformer.decoding.shortlist import Shortlist
from keras_transformer.errors import InputError
from keras_transformer.generation import steps
from keras_transformer.layers.overrides import projects_plainly
from keras_transformer.protocols import DecoderModel, EncoderDecoderModel
from keras_transformer.text.reserved import WAITS

# How a step computes its logits: from the newest token, from all tokens, or from the source too.
Mode = Literal["cached", "uncached", "whole model"]


@dataclasses.dataclass(frozen=True)
class Search:
    """All that shapes the graph. Calls that agree in it share one trace."""

    options: DecodingOptions
    bos_id: int | None
    eos_id: int
    mode: Mode
    suppressed_ids: tuple[int, ...] = ()
    with_scores: bool = True
    fixed_shapes: bool = False
    reserved_ids: tuple[int, ...] = ()  # each comes out once if the source has it, and else never

    def __call__(self, model: DecoderModel, inputs: dict[str, tf.Tensor]) -> Result:
        """Search. The result's ids begin after the start token or the prompt.

        Args:
            model: The model.
            inputs: "source" (ids, vectors or a prompt) and, as needed, "keep" (the real positions
                of vectors), "prefix" (forced ids), and "seed" and "rows" (for sampling).
        """
        options = self.options
        if options.sample and options.n_best > 1:
            return self._sample_many(model, inputs)
        pad_id = model.decoder.embedding.pad_id
        if steps.has_encoder(model):
            ids, terms, width = self._translation(model, inputs)
        else:
            ids, terms, width = self._continuation(model, inputs)
        ids = tf.pad(ids, [[0, 0], [0, width]], constant_values=pad_id)[:, : width + 1]
        if self.fixed_shapes:
            ids = tf.ensure_shape(ids, [inputs["source"].shape[0], width + 1])
        if options.sample:
            terms["noise"] = _noise(
                inputs["seed"], inputs["rows"], model.decoder.embedding.max_seq_len
            )

        ids, scores = self._search(model, inputs, ids, terms, width if self.fixed_shapes else None)
        if "prompt" not in terms:
            return Result(ids[:, :, 1:], scores)
        columns = tf.minimum(terms["prompt"][:, None] + 1 + tf.range(width), width + 1)
        ids = tf.pad(ids, [[0, 0], [0, 0], [0, 1]], constant_values=pad_id)
        return Result(tf.gather(ids, columns, axis=2, batch_dims=1), scores)

    def _search(
        self,
        model: DecoderModel,
        inputs: dict[str, tf.Tensor],
        ids: tf.Tensor,
        terms: Terms,
        capacity: int | None,
    ) -> Result:
        """Fill `ids`, from the whole vocabulary or from the options' shortlist."""
        embedding, options = model.decoder.embedding, self.options
        search = greedy_search if options.beam_size == 1 else beam_search
        special = [-1 if self.bos_id is None else self.bos_id, self.eos_id, embedding.pad_id]
        if options.shortlist is None:
            step, state = self._step(model, inputs, capacity)
            return search(self._problem(step, special, int), ids, terms, state)

        if "forced" in terms:
            raise InputError("A shortlist cannot be combined with a prefix or a prompt.")
        shortlist = Shortlist(
            {*options.shortlist, *self.reserved_ids}, embedding.vocab_size, *special
        )
        narrowed = self.mode == "cached" and projects_plainly(model, "decode", "project")
        step, state = self._step(model, inputs, capacity, shortlist if narrowed else None)
        problem = self._problem(shortlist.on_places(step, narrowed), special, shortlist.place)
        start, pad = problem.start_id, problem.pad_id
        places, scores = search(problem, tf.where(ids == self.bos_id, start, pad), terms, state)
        return Result(shortlist.ids_at(places), scores)

    def _problem(self, step: Step, special: list[int], place: Callable[[int], int]) -> Problem:
        """`place` says where each id stands among the step's logits."""
        start, end, pad = map(place, special)
        reserved = tuple(map(place, self.reserved_ids))
        never = tuple({pad, start, *reserved, *map(place, self.suppressed_ids)} - {end})
        settings = self.fixed_shapes, self.with_scores, reserved, WAITS
        return Problem(step, self.options, start, end, pad, never, *settings)

    def _translation(
        self, model: EncoderDecoderModel, inputs: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, Terms, Any]:
        """The ids to start from, each sentence's terms, and the greatest limit."""
        source, options, positions = inputs["source"], self.options, model.max_seq_len
        lengths = _count(_real_positions(model, inputs))
        ids, terms = tf.zeros_like(lengths)[:, None] + self.bos_id, {}
        if "prefix" in inputs:
            ids = tf.concat([ids, inputs["prefix"]], axis=1)
            terms["forced"] = count_through_last(inputs["prefix"] != model.pad_id)
        if self.reserved_ids:
            terms["required"] = tf.reduce_any(source[:, :, None] == list(self.reserved_ids), axis=1)

        def limit(length: Any, forced: Any) -> Any:
            default = tf.maximum(2 * length + 10 + forced, options.min_length)
            return tf.minimum(options.max_length or default, positions)

        terms["limit"] = tf.zeros_like(lengths) + limit(lengths, terms.get("forced", 0))
        if not self.fixed_shapes:
            return ids, terms, tf.maximum(tf.reduce_max(terms["limit"]), 0)
        with tf.init_scope():
            return ids, terms, int(limit(source.shape[1], ids.shape[1] - 1))

    def _continuation(
        self, model: DecoderModel, inputs: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, Terms, Any]:
        """The same for a language model, which reads its prompt as forced tokens."""
        ids, embedding = inputs["source"], model.decoder.embedding
        if self.bos_id is not None:  # put it before each prompt that lacks it
            started = tf.pad(ids, [[0, 0], [1, 0]], constant_values=self.bos_id)
            ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=embedding.pad_id)
            ids = tf.where(ids[:, :1] == self.bos_id, ids, started)
        prompt = count_through_last(ids[:, 1:] != embedding.pad_id)
        positions = embedding.max_seq_len
        new_tokens = self.options.output_limit(positions)
        terms = {
            "forced": prompt,
            "prompt": prompt,
            "limit": tf.minimum(prompt + new_tokens, positions),
        }
        if self.fixed_shapes:
            return ids, terms, min(ids.shape[1] - 1 + new_tokens, positions)
        return ids, terms, tf.maximum(tf.reduce_max(terms["limit"]), 0)

    def _step(
        self,
        model: DecoderModel,
        inputs: dict[str, tf.Tensor],
        capacity: int | None,
        shortlist: Shortlist | None = None,
    ) -> tuple[Step, State]:
        source, beam_size = inputs["source"], self.options.beam_size
        if self.mode == "whole model":
            return steps.whole_model_step(model, source, _real_positions(model, inputs))
        encoded = (
            steps.encode(model, source, inputs.get("keep")) if steps.has_encoder(model) else {}
        )
        if self.mode == "uncached":
            return steps.uncached_step(model, encoded)
        sentences = source.shape[0] if self.fixed_shapes else tf.shape(source)[0]
        given = "prefix" in inputs or not encoded  # only tokens that a caller gave can be padding
        return steps.cached_step(model, encoded, sentences * beam_size, capacity, shortlist, given)

    def _sample_many(self, model: DecoderModel, inputs: dict[str, tf.Tensor]) -> Result:
        """Sample each sentence `n_best` times, and put the likeliest first."""
        count = self.options.n_best
        repeated = {
            name: tf.repeat(x, count, axis=0) for name, x in inputs.items() if name != "seed"
        }
        repeated["rows"] = tf.reshape(inputs["rows"][:, None] * count + tf.range(count), [-1])
        once = dataclasses.replace(self, options=dataclasses.replace(self.options, n_best=1))
        ids, scores = once(model, inputs | repeated)
        scores, order = tf.math.top_k(tf.reshape(scores, [-1, count]), count)
        ids = tf.reshape(ids, [tf.shape(scores)[0], count, tf.shape(ids)[2]])
        return Result(tf.gather(ids, order, batch_dims=1), scores)


def _real_positions(model: DecoderModel, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
    return (
        inputs["keep"] if "keep" in inputs else inputs["source"] != model.decoder.embedding.pad_id
    )


def count_through_last(flags: tf.Tensor) -> tf.Tensor:
    """How many places on the last axis lead up to the last True one, and include it."""
    places = tf.range(1, tf.shape(flags)[-1] + 1)
    return tf.maximum(tf.reduce_max(tf.cast(flags, tf.int32) * places, axis=-1), 0)


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), axis=1)


def _noise(seed: tf.Tensor, rows: tf.Tensor, length: int) -> tf.Tensor:
    """Uniform `[sentences, length]`. A sentence's numbers depend on its row, not on its batch."""
    return tf.map_fn(
        lambda row: tf.random.stateless_uniform([length], [seed, row]),
        rows,
        fn_output_signature=tf.TensorSpec([length]),
    )
