"""The whole search for one model as a graph, from source ids or a prompt to ids and scores."""

import dataclasses
import functools
from typing import Any, Literal

import tensorflow as tf

from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.greedy import greedy_search
from keras_transformer.decoding.loop import users_code
from keras_transformer.decoding.options import DecodingOptions, LogitsProcessor, Numbers
from keras_transformer.decoding.problem import Problem, Result, SpecialTokens, State, Step
from keras_transformer.decoding.shortlist import Shortlist
from keras_transformer.errors import InputError
from keras_transformer.generation import listeners, starts, steps
from keras_transformer.generation.starts import Start
from keras_transformer.protocols import DecoderModel
from keras_transformer.serialization.overrides import projects_plainly
from keras_transformer.text.reserved import WAITS

# How a step computes its logits: from the newest token, from all tokens, or from the source too.
Mode = Literal["cached", "uncached", "whole model"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """All that shapes the graph. Calls that agree in it share one trace."""

    options: DecodingOptions
    bos_id: int | None
    mode: Mode
    suppressed_ids: tuple[int, ...] = ()
    with_scores: bool = True
    fixed_shapes: bool = False
    on_cpu: bool | None = None  # None leaves it to `graphs.run`
    reserved_ids: tuple[int, ...] = ()  # each comes out once if the source has it, and else never
    pads_left: bool = False  # whether prompts are padded on the left, to be read in one pass

    @property
    def is_tuned_for_cpu(self) -> bool:
        """One of fixed shapes is not, even there: a compiler finds its own ways."""
        return bool(self.on_cpu) and not self.fixed_shapes

    def __call__(self, model: DecoderModel, inputs: dict[str, Any]) -> Result:
        """Search. The result's ids begin after the start token or the prompt.

        Args:
            model: The model.
            inputs: "source" (a prompt, or what the encoder reads) and, as needed, "keep" (the Keras
                masks of its tensors, by number), "prefix" (forced ids), "seed" and "rows" (for
                sampling), "numbers" (in place of those of the options) and "listener" (to stream).
        """
        options, embedding = self.options, model.decoder.embedding
        if options.sample and options.n_best > 1:
            return self._sample_many(model, inputs)
        numbers = inputs.get("numbers") or Numbers.of(options)
        if steps.has_encoder(model):
            assert self.bos_id is not None
            start = starts.of_translation(
                model, inputs, numbers, self.bos_id, self.reserved_ids, self.fixed_shapes
            )
        else:
            start = starts.of_continuation(
                model, inputs["source"], numbers, self.bos_id, self.pads_left, self.fixed_shapes
            )
        ids, constraints, width, _ = start
        ids = tf.pad(ids, [[0, 0], [0, width]], constant_values=embedding.filler_id)[:, : width + 1]
        if self.fixed_shapes:
            ids = tf.ensure_shape(ids, [steps.first_source(inputs).shape[0], width + 1])
        if options.sample:
            noise = _noise(inputs, embedding.max_seq_len, constraints.padding, width)
            constraints = dataclasses.replace(constraints, noise=noise)

        start = start._replace(ids=ids, constraints=constraints)
        ids, scores = self._search(model, inputs, start, numbers)
        if constraints.prompt is None:
            return Result(ids[:, :, 1:], scores)
        columns = tf.minimum(constraints.prompt[:, None] + 1 + tf.range(width), width + 1)
        ids = tf.pad(ids, [[0, 0], [0, 0], [0, 1]], constant_values=embedding.filler_id)
        return Result(tf.gather(ids, columns, axis=2, batch_dims=1), scores)

    def _search(
        self, model: DecoderModel, inputs: dict[str, Any], start: Start, numbers: Numbers
    ) -> Result:
        """Fill the start's ids, from the whole vocabulary or from the options' shortlist."""
        options, constraints, special = self.options, start.constraints, self._special(model)
        search = greedy_search if options.beam_size == 1 else beam_search
        processor = options.logits_processor and _checked(options.logits_processor)
        listener = inputs.get("listener")
        problem_of = functools.partial(
            Problem,
            options=options,
            numbers=numbers,
            first_step=start.first_step,
            fixed_shapes=self.fixed_shapes,
            on_cpu=self.is_tuned_for_cpu,
            with_scores=self.with_scores,
            listener=None if listener is None else functools.partial(listeners.tell, listener),
        )
        if options.shortlist is None:
            step, state = self._step(model, inputs, start)
            problem = problem_of(step=step, tokens=special, logits_processor=processor)
            return search(problem, start.ids, constraints, state)

        if constraints.forced is not None or constraints.prompt is not None:
            raise InputError("A shortlist cannot be combined with a prefix or a prompt.")
        vocab_size = model.decoder.embedding.vocab_size
        shortlist = Shortlist(options.shortlist, vocab_size, special, self.with_scores)
        narrowed = self.mode == "cached" and projects_plainly(model, "decode", "project")
        step, state = self._step(model, inputs, start, shortlist if narrowed else None)
        problem = problem_of(
            step=shortlist.on_places(step, narrowed),
            tokens=shortlist.special,
            logits_processor=processor and shortlist.processor_on_places(processor),
        )
        places = tf.where(start.ids == self.bos_id, problem.tokens.start, problem.tokens.pad)
        places, scores = search(problem, places, constraints, state)
        return Result(shortlist.ids_at(places), scores)

    def _special(self, model: DecoderModel) -> SpecialTokens:
        first, pad = -1 if self.bos_id is None else self.bos_id, model.decoder.embedding.filler_id
        never = {pad, first, *self.reserved_ids, *self.suppressed_ids} - {*self.options.end_ids}
        return SpecialTokens(
            start=first,
            ends=self.options.end_ids,
            pad=pad,
            suppressed=tuple(sorted(never)),
            reserved=self.reserved_ids,
            waits=WAITS,
        )

    def _step(
        self,
        model: DecoderModel,
        inputs: dict[str, Any],
        start: Start,
        shortlist: Shortlist | None = None,
    ) -> tuple[Step, State]:
        source, keep, beam_size = inputs["source"], inputs.get("keep", {}), self.options.beam_size
        if self.mode == "whole model":
            return steps.whole_model_step(model, source, keep)
        encoded = {}
        if steps.has_encoder(model):
            encoded = steps.encode(model, steps.with_masks(source, keep))
        if self.mode == "uncached":
            return steps.uncached_step(model, encoded)
        sentences = start.ids.shape[0] if self.fixed_shapes else tf.shape(start.ids)[0]
        capacity = start.width if self.fixed_shapes else None
        given = "prefix" in inputs or not encoded  # only tokens that a caller gave can be padding
        prompt = steps.Prompt(start.ids, start.first_step, start.constraints.padding, beam_size)
        return steps.cached_step(
            model,
            encoded,
            sentences * beam_size,
            capacity,
            shortlist,
            given,
            prompt,
            self.is_tuned_for_cpu,
        )

    def _sample_many(self, model: DecoderModel, inputs: dict[str, Any]) -> Result:
        """Sample each sentence `n_best` times, and put the likeliest first."""
        count = self.options.n_best
        per_sentence = {k: v for k, v in inputs.items() if k not in ("seed", "numbers")}
        repeated = tf.nest.map_structure(lambda x: tf.repeat(x, count, axis=0), per_sentence)
        repeated["rows"] = tf.reshape(inputs["rows"][:, None] * count + tf.range(count), [-1])
        once = dataclasses.replace(self, options=dataclasses.replace(self.options, n_best=1))
        ids, scores = once(model, inputs | repeated)
        scores, order = tf.math.top_k(tf.reshape(scores, [-1, count]), count)
        ids = tf.reshape(ids, [tf.shape(scores)[0], count, tf.shape(ids)[2]])
        return Result(tf.gather(ids, order, batch_dims=1), scores)


def _noise(inputs: dict[str, Any], positions: int, padding: Any, width: Any) -> tf.Tensor:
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


def _checked(processor: LogitsProcessor) -> LogitsProcessor:
    """A user's processor, which may branch on tensors, and must return logits like its own."""

    @users_code
    def checked(ids: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        try:
            result = processor(ids, logits)
        except tf.errors.OperatorNotAllowedInGraphError:  # AutoGraph is slow, so only if needed
            result = tf.function(lambda *tensors: processor(*tensors))(ids, logits)
        except (AttributeError, NotImplementedError) as error:
            if "numpy" not in str(error).lower():
                raise
            raise InputError(
                "A logits_processor runs in a graph, where tensors have no values yet. Write it "
                "with `keras.ops` or TensorFlow's operations, or wrap it in `tf.numpy_function`."
            ) from error
        if not (tf.is_tensor(result) and result.shape.is_compatible_with([None, logits.shape[-1]])):
            raise InputError(
                f"A logits_processor returns a tensor [hypotheses, {logits.shape[-1]}], like the "
                f"logits that it gets. Received: {getattr(result, 'shape', result)}"
            )
        result = tf.broadcast_to(tf.cast(result, tf.float32), tf.shape(logits))  # a row serves all
        return tf.ensure_shape(result, logits.shape)

    return checked
