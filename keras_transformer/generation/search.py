"""The whole search for one model as a graph, from source ids or a prompt to ids and scores."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.greedy import greedy_search
from keras_transformer.decoding.lexicon import Lexicon
from keras_transformer.decoding.numbers import Numbers
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Problem, Result, State, Step
from keras_transformer.decoding.shortlist import Shortlist, likeliest_tokens
from keras_transformer.errors import InputError
from keras_transformer.generation import listeners, starts, steps
from keras_transformer.generation.starts import Start
from keras_transformer.protocols import DecoderModel
from keras_transformer.serialization.overrides import projects_plainly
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
    pads_left: bool = False  # whether the model reads a prompt the same with padding before it

    def __call__(self, model: DecoderModel, inputs: dict[str, tf.Tensor]) -> Result:
        """Search. The result's ids begin after the start token or the prompt.

        Args:
            model: The model.
            inputs: "source" (ids, vectors or a prompt) and, as needed, "keep" (the real positions
                of vectors), "prefix" (forced ids), "seed" and "rows" (for sampling), "numbers"
                (in place of those of the options) and "listener" (to stream to).
        """
        options = self.options
        if options.sample and options.n_best > 1:
            return self._sample_many(model, inputs)
        given = inputs.get("numbers")
        numbers = Numbers.of(options) if given is None else Numbers.from_input(given)
        if steps.has_encoder(model):
            assert self.bos_id is not None
            settings = self.bos_id, self.reserved_ids, self.fixed_shapes
            start = starts.of_translation(model, inputs, numbers, *settings)
        else:
            start = starts.of_continuation(
                model, inputs["source"], numbers, self.bos_id, self.pads_left, self.fixed_shapes
            )
        (ids, terms, width, _), embedding = start, model.decoder.embedding
        ids = tf.pad(ids, [[0, 0], [0, width]], constant_values=embedding.filler_id)[:, : width + 1]
        if self.fixed_shapes:
            ids = tf.ensure_shape(ids, [inputs["source"].shape[0], width + 1])
        if options.sample:
            terms["noise"] = _noise(inputs, embedding.max_seq_len, terms.get("padding"), width)

        ids, scores = self._search(model, inputs, start._replace(ids=ids), numbers)
        if "prompt" not in terms:
            return Result(ids[:, :, 1:], scores)
        columns = tf.minimum(terms["prompt"][:, None] + 1 + tf.range(width), width + 1)
        ids = tf.pad(ids, [[0, 0], [0, 0], [0, 1]], constant_values=embedding.filler_id)
        return Result(tf.gather(ids, columns, axis=2, batch_dims=1), scores)

    def _search(
        self, model: DecoderModel, inputs: dict[str, tf.Tensor], start: Start, numbers: Numbers
    ) -> Result:
        """Fill the start's ids, from the whole vocabulary or from the options' shortlist."""
        embedding, options, (ids, terms, *_) = model.decoder.embedding, self.options, start
        search = greedy_search if options.beam_size == 1 else beam_search
        special = [-1 if self.bos_id is None else self.bos_id, self.eos_id, embedding.filler_id]
        listener = inputs.get("listener")

        def problem_of(step: Step, place: Callable[[int], int], spare: range = range(0)) -> Problem:
            """`place` says where each id stands among the step's logits."""
            first, end, pad = map(place, special)
            reserved = tuple(map(place, self.reserved_ids))
            never = tuple({pad, first, *reserved, *spare, *map(place, self.suppressed_ids)} - {end})
            return Problem(
                *(step, options, first, end, pad, never, self.fixed_shapes, self.with_scores),
                *(reserved, WAITS, start.first_step, numbers),
                None if listener is None else functools.partial(listeners.tell, listener),
            )

        if options.shortlist is None:
            step, state = self._step(model, inputs, start)
            return search(problem_of(step, int), ids, terms, state)

        if "forced" in terms or "prompt" in terms:
            raise InputError("A shortlist cannot be combined with a prefix or a prompt.")
        listed, more = options.shortlist, None
        if isinstance(listed, Lexicon):
            static = {*special, *self.reserved_ids, *self.suppressed_ids}  # their places are known
            more = likeliest_tokens(listed, inputs["source"], static)
        always = {*self.reserved_ids, *(listed if more is None else ())}
        first, end, pad = special
        shortlist = Shortlist(always, embedding.vocab_size, first, end, pad, more, self.with_scores)
        narrowed = self.mode == "cached" and projects_plainly(model, "decode", "project")
        step, state = self._step(model, inputs, start, shortlist if narrowed else None)
        problem = problem_of(shortlist.on_places(step, narrowed), shortlist.place, shortlist.spare)
        places = tf.where(ids == self.bos_id, problem.start_id, problem.pad_id)
        places, scores = search(problem, places, terms, state)
        return Result(shortlist.ids_at(places), scores)

    def _step(
        self,
        model: DecoderModel,
        inputs: dict[str, tf.Tensor],
        start: Start,
        shortlist: Shortlist | None = None,
    ) -> tuple[Step, State]:
        source, beam_size = inputs["source"], self.options.beam_size
        if self.mode == "whole model":
            return steps.whole_model_step(model, source, starts.real_positions(model, inputs))
        encoded = (
            steps.encode(model, source, inputs.get("keep")) if steps.has_encoder(model) else {}
        )
        if self.mode == "uncached":
            return steps.uncached_step(model, encoded)
        sentences = source.shape[0] if self.fixed_shapes else tf.shape(source)[0]
        capacity = start.width if self.fixed_shapes else None
        given = "prefix" in inputs or not encoded  # only tokens that a caller gave can be padding
        prompt = steps.Prompt(start.ids, start.first_step, start.terms.get("padding"), beam_size)
        return steps.cached_step(
            model, encoded, sentences * beam_size, capacity, shortlist, given, prompt
        )

    def _sample_many(self, model: DecoderModel, inputs: dict[str, tf.Tensor]) -> Result:
        """Sample each sentence `n_best` times, and put the likeliest first."""
        count = self.options.n_best
        per_sentence = inputs.keys() - {"seed", "numbers"}
        repeated = {name: tf.repeat(inputs[name], count, axis=0) for name in sorted(per_sentence)}
        repeated["rows"] = tf.reshape(inputs["rows"][:, None] * count + tf.range(count), [-1])
        once = dataclasses.replace(self, options=dataclasses.replace(self.options, n_best=1))
        ids, scores = once(model, inputs | repeated)
        scores, order = tf.math.top_k(tf.reshape(scores, [-1, count]), count)
        ids = tf.reshape(ids, [tf.shape(scores)[0], count, tf.shape(ids)[2]])
        return Result(tf.gather(ids, order, batch_dims=1), scores)


def _noise(inputs: dict[str, tf.Tensor], positions: int, padding: Any, width: Any) -> tf.Tensor:
    """A uniform number for each step. A sentence's numbers depend on its row, not on its batch."""
    noise = tf.map_fn(
        lambda row: tf.random.stateless_uniform([positions], [inputs["seed"], row]),
        inputs["rows"],
        fn_output_signature=tf.TensorSpec([positions]),
    )
    if padding is None:
        return noise
    columns = tf.clip_by_value(tf.range(width) - padding[:, None], 0, positions - 1)
    return tf.gather(noise, columns, batch_dims=1)
