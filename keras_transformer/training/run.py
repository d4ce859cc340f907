"""`train`: from sentence pairs to a model folder, through `model.fit`."""

import contextlib
import dataclasses
import errno
import gc
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.data.batching import Batch, Halves
from keras_transformer.data.swaps import Swapper
from keras_transformer.errors import InputError, TrainingError, import_extra
from keras_transformer.files import PathLike
from keras_transformer.fitting.focus import Focus
from keras_transformer.model import Transformer
from keras_transformer.serialization.copying import copy_model
from keras_transformer.serialization.quantized import quantized_parts
from keras_transformer.text.cleaning import Pair
from keras_transformer.training import adapters, memory, mixture, models, presets, reading
from keras_transformer.training.budget import Budget, RunState
from keras_transformer.training.callbacks import Steering
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.presets import RunOptions
from keras_transformer.training.reporting import Reporter, say
from keras_transformer.training.run_folder import RunFolder
from keras_transformer.training.validation import Validator
from keras_transformer.translator import Translator

Corpora: TypeAlias = (
    Iterable[Pair] | Sequence[Iterable[Pair] | None] | Mapping[str, Iterable[Pair] | None]
)


def train(
    pairs: Corpora,
    output: PathLike,
    *,
    valid_pairs: Corpora | None = None,
    weights: Sequence[float] | None = None,
    preset: str = "tiny",
    init: PathLike | None = None,
    strategy: Any = None,
    **options: Any,
) -> Translator | None:
    """Train a translator, or resume the run in `output`. This is `keras-transformer train`.

    Args:
        pairs: `(source, target)` sentences, such as `read_pairs` and `read_parallel` stream.
            Several corpora come as a list, or as a dict by name.
        output: The model folder to write.
        valid_pairs: Pairs to validate on. By default some of each corpus are held out. Several
            sets come as a list or a dict, in which None holds out from the corpus at that place.
        weights: The share of each corpus in what is trained on. By default each pair counts once.
        preset: A key of `PRESETS`.
        init: A model folder to fine-tune.
        strategy: A `tf.distribute` strategy. By default it follows `TF_CONFIG` and the GPUs.
        **options: Any flag of the command, as in `minutes=5, lora_rank=8`; and `attention_cls`,
            `feed_forward_cls`, `encoder_layer_cls` or `decoder_layer_cls`.

    Returns:
        The best model. A worker other than the chief returns None.
    """
    devices = Devices(strategy)  # first: a cluster must be joined before TensorFlow does anything
    given = {name: value for name, value in options.items() if value is not None}
    classes = {name: given.pop(name) for name in presets.CLASSES if name in given}
    run_names = [field.name for field in dataclasses.fields(RunOptions)]
    run_options = RunOptions(**{name: given.pop(name) for name in run_names if name in given})
    if run_options.tensorboard:
        import_extra("tensorboard", "tensorboard")
    if init is not None and classes:
        raise InputError("The model of --init has its own classes. Leave the others out.")
    if classes:  # one that ignored `rotary` would leave the model with no positions at all
        given.setdefault("rotary", False)
    if not run_options.prepare and given.setdefault("made_pairs", 0.0):
        raise InputError("--made-pairs teach the tokens of spans, which --no-prepare does without.")
    start = None if init is None else Translator.load(init)
    if start is not None and quantized_parts(start.model):
        raise InputError(f"{init} is quantised, and cannot learn. Give --init the original model.")
    recipe = presets.choose_recipe(
        preset, given, models.settings_of(start.model) if start else None
    )
    if run_options.xla and (devices.replicas > 1 or recipe.accumulation_steps > 1):
        raise InputError("--xla needs one device and --accumulation-steps 1.")

    corpora = mixture.as_corpora(pairs, "the given pairs")
    validation: list[Any] = [None] * len(corpora)
    if valid_pairs is not None:
        validation = mixture.as_corpora(valid_pairs, "valid_pairs")
    if None in corpora + validation[len(corpora) :]:
        raise InputError("None may stand only in `valid_pairs`, at the place of a corpus.")
    shares = mixture.checked_weights(weights, len(corpora))
    request = reading.Request(
        preset, given, recipe, run_options, classes, start, corpora, shares, validation
    )
    run = _Run(RunFolder(Path(output)), request, devices)
    try:
        with run.folder.locked() if devices.is_chief else contextlib.nullcontext():
            run.carry_out()
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TrainingError(f"Training ran out of memory. {memory.ADVICE}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TrainingError(
            f"The disk is full ({error.strerror}). The last good model and checkpoint are kept. "
            f"Free space for {output} and {tempfile.gettempdir()}; the same command then resumes."
        ) from error
    if not devices.is_chief:
        return None
    named = {keras.saving.get_registered_name(cls): cls for cls in classes.values()}
    return Translator.load(output, custom_objects=named)


@dataclasses.dataclass
class _Run:
    folder: RunFolder
    request: reading.Request
    devices: Devices

    def carry_out(self) -> None:
        folder, devices = self.folder, self.devices
        material = reading.read(self.request, folder, devices.cores(), devices.are_gpus)
        recipe, preparation, corpus, _, identity, chosen, _ = material
        with contextlib.closing(corpus):
            self._check_memory(material)
            parts = self.devices.parts(recipe.batch_tokens // recipe.accumulation_steps)
            checkpoints = Checkpoints(folder.training, keep=recipe.average_last)
            model, state = self._model(
                material, folder.parts() if folder.started else parts, checkpoints
            )
            if self.devices.is_chief and not folder.started:
                folder.begin(identity, chosen, corpus.tokenizer, preparation, parts)
            elif self.devices.is_chief and not folder.has_checkpoint:
                folder.begin_again(recipe.batch_tokens)
                say(
                    f"There is no checkpoint in {folder.training}, so training starts from step 0. "
                    f"The model in {folder.path} stays until a better one replaces it."
                )
            self._fit(model, material, self._steering(model, material, state, checkpoints))

    def _check_memory(self, material: reading.Material) -> None:
        if not self.devices.are_gpus:  # which says so itself, in time
            start, corpus = self.request.start, material.corpus
            shape: dict[str, Any] = models.shape_of(start.model) if start else {}
            recipe = dataclasses.replace(material.recipe, **shape)
            workers = self.devices.replicas if self.devices.several_workers else 1
            for_weights, for_a_batch = memory.bytes_needed(
                recipe, corpus.tokenizer.vocab_size, corpus.fullest_batches()
            )
            memory.check(for_weights, for_a_batch // workers)

    def _model(
        self, material: reading.Material, parts: int, checkpoints: Checkpoints
    ) -> tuple[Transformer, RunState]:
        """The compiled model, as the latest checkpoint has it."""
        recipe, corpus, options = material.recipe, material.corpus, self.request.options
        keras.utils.set_random_seed(options.seed)
        with self.devices.strategy.scope():
            if (start := self.request.start) is None:
                model = models.new_model(
                    recipe, corpus.tokenizer, options.precision, self.request.classes
                )
            else:
                model = models.model_to_fine_tune(start.model, recipe, options.precision)
            if recipe.lora_rank:
                adapters.add_adapters(model, recipe.lora_rank)
            models.compile_model(model, recipe, options, parts)
            model.focus = Focus(model) if recipe.focus else None
        models.sample_vocabulary(model, corpus, recipe.sampled_pieces)
        aligns = start is None and recipe.aligned_start
        first_embeddings = model.decoder.embedding.embeddings.numpy() if aligns else None
        state = checkpoints.restore(model)
        if aligns and state.step:
            models.resume_from_alignments(model, first_embeddings, corpus, state.step)
        elif aligns:
            models.start_from_alignments(model, corpus)
        return model, state

    def _fit(self, model: Transformer, material: reading.Material, steering: Steering) -> None:
        corpus = material.corpus
        state, first_step, pad_id = steering.state, steering.state.step, corpus.tokenizer.pad_id
        over = steering.budget.progress(state) == 1 or steering.out_of_patience
        if over and state.finished:
            return say(f"The run in {self.folder.path} is already complete, at step {first_step}.")
        state.finished = False
        say(
            f"{model.count_params():,} parameters, {corpus.tokenizer.vocab_size:,} pieces, "
            f"{corpus.steps_per_epoch:,} steps in an epoch, devices: {self.devices.describe()}."
        )
        if material.recipe.lora_rank:
            trained = sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
            say(f"Only the adapters are trained: {trained:,} of those parameters.")
        if first_step:
            say(f"Resuming from step {first_step}.")
        elif self.request.start is not None:
            steering.validate()  # so that a model worse than the starting one is never kept

        swapper = None
        if steering.budget.swaps(first_step, state.seconds):
            swapper = Swapper(corpus.sample(), corpus.links, corpus.tokenizer)

        def batches() -> Iterator[Batch | Halves]:
            groups, rare_words = corpus.steps(first_step), 0.0
            for step in itertools.count(first_step):
                wanted = steering.budget.rare_words(step, state.seconds)
                if wanted != rare_words and not corpus.buckets.fixed_shapes:
                    groups, rare_words = corpus.steps(step, wanted), wanted
                group = next(groups)
                if swapper and (share := steering.budget.swaps(step, state.seconds)):
                    rng = np.random.default_rng([corpus.seed, 3, step])
                    group = tuple(swapper(batch, share, rng) for batch in group)
                steering.batch_tokens.append(sum(int((y != pad_id).sum()) for _, y in group))
                yield Halves(*group) if corpus.halves else group[0]

        try:
            with steering.catching_signals():
                if not over:
                    dataset = self.devices.dataset(batches, pad_id, corpus.halves)
                    model.fit(dataset, callbacks=[steering], shuffle=False, verbose=0)
                    # A stopped `fit` leaves its iterator in a reference cycle. There it would
                    # hold on to the corpus, and log an error when Python exits.
                    gc.collect()
                steering.finish()
        finally:
            if steering.reporter is not None:
                steering.reporter.close()

    def _steering(
        self,
        model: Transformer,
        material: reading.Material,
        state: RunState,
        checkpoints: Checkpoints,
    ) -> Steering:
        folder, options, start = self.folder, self.request.options, self.request.start
        recipe, preparation, corpus, validation, *_ = material
        # Equal greatest and least values mean that all workers agree.
        marks = [state.step, corpus.kept, corpus.steps_per_epoch]
        highest = self.devices.highest(*marks, *(-mark for mark in marks))
        if highest[:3] != [-value for value in highest[3:]]:
            raise InputError(
                "The workers see different corpora or checkpoints. Give them the same files, and "
                "an --output that they can all read."
            )
        validator = reporter = None
        if self.devices.is_chief:
            if start is None:
                plain, metadata = copy_model(model, dtype="float32"), {}
            else:  # without adapters, and with nothing frozen for their sake
                plain = models.model_to_fine_tune(start.model, recipe, "float32")
                metadata = start.metadata
            metadata = mixture.languages(self.request.corpora) | metadata
            copy = Translator(plain, corpus.tokenizer, metadata, preparation, material.shortlist)
            validator = Validator(copy, validation, folder.path, options.keep_best)
            reporter = Reporter(folder.training, state, corpus.steps_per_epoch, options.tensorboard)
        budget = Budget(recipe, corpus.steps_per_epoch)
        steering = Steering(state, budget, options, self.devices, checkpoints, validator, reporter)
        steering.set_model(model)
        return steering
