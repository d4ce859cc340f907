"""`train`: from sentence pairs to a model folder, through `model.fit`."""

import contextlib
import dataclasses
import gc
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from keras_transformer.data.batching import Batch
from keras_transformer.data.corpus import Transform
from keras_transformer.errors import TrainingError
from keras_transformer.files import DISK_FULL, PathLike
from keras_transformer.keras_internals import all_layers
from keras_transformer.model import Transformer
from keras_transformer.runtime import require_tensorflow
from keras_transformer.serialization.copying import copy_model
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import adapters, memory, mixture, models, parts
from keras_transformer.training.budget import Budget
from keras_transformer.training.callbacks import TrainingCallback
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.prepared_run import PreparedRun, name_of, prepare_run
from keras_transformer.training.reporting import Reporter, say
from keras_transformer.training.request import Request, sort_options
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
    model_cls: Callable[..., Transformer] | None = None,
    tokenizer: Tokenizer | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    transforms: Sequence[Transform] = (),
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
        strategy: A `tf.distribute` strategy. By default it follows `TF_CONFIG`, or else takes as
            many GPUs as a batch keeps busy.
        model_cls: A subclass of `Transformer`, to call with the arguments that the recipe chose.
        tokenizer: One to use, in place of learning one.
        callbacks: Keras callbacks for `fit`. An epoch's logs have the means of its last 50 steps,
            and the `val_` scores if it had a validation. Checkpoints do not hold a callback's
            state, and a resumed run counts its epochs anew. To set first weights, do so in
            `on_train_begin`, if the optimiser's `iterations` is 0.
        transforms: Functions `f(batch, rng, step)` that change each training batch, as in
            `Corpus.batches`. Batches are made ahead of their steps, and the first one twice, so a
            transform should keep no state.
        **options: Any flag of the command, as in `minutes=5, prepare=False`; and any option of the
            model, as in `attention_cls=MyAttention, norm_cls=RMSNorm`.

    Returns:
        The best model. A worker other than the chief returns None.
    """
    require_tensorflow("`train`")
    devices = Devices(strategy)  # first: a cluster must be joined before TensorFlow does anything
    flags, run_options, model_options = sort_options(options, model_cls)
    corpora = mixture.as_corpora(pairs, "the given pairs")
    validation: list[Any] = [None] * len(corpora)
    if valid_pairs is not None:
        validation = mixture.as_corpora(valid_pairs, "valid_pairs")
    request = Request(
        corpora=corpora,
        shares=mixture.checked_weights(weights, len(corpora)),
        validation=validation,
        preset=preset,
        flags=flags,
        options=run_options,
        model_cls=model_cls,
        model_options=model_options,
        start=None if init is None else Translator.load(init),
        tokenizer=tokenizer,
        callbacks=list(callbacks or ()),
        transforms=list(transforms or ()),
    )
    folder = RunFolder(Path(output))
    with keras.saving.custom_object_scope(request.custom_objects):
        with (
            _plain_errors(folder),
            folder.locked() if devices.is_chief else contextlib.nullcontext(),
        ):
            prepared = prepare_run(request, folder, devices)
            with contextlib.closing(prepared.corpus.encoded):
                model = _Run(request, prepared, folder, devices).carry_out()
        classes = {keras.saving.get_registered_name(type(x)): type(x) for x in all_layers(model)}
        return Translator.load(output, classes) if devices.is_chief else None


@dataclasses.dataclass
class _Run:
    request: Request
    prepared: PreparedRun
    folder: RunFolder
    devices: Devices

    def carry_out(self) -> Transformer:
        """Make the model, restore or initialise it, and fit it."""
        request, recipe, corpus = self.request, self.prepared.recipe, self.prepared.corpus
        model = self._compiled_model()
        checkpoints = Checkpoints(
            self.folder.training, recipe.average_last, parts.running_mean(recipe)
        )
        state = checkpoints.restore(model)
        self.devices.require_agreement(state.step, corpus.encoded.kept, corpus.steps_per_epoch)
        if not state.step and request.start is None:
            parts.initialize(model, recipe, corpus)
        if request.transforms:  # here their errors are plain, and leave nothing behind
            next(corpus.batches(transforms=request.transforms))

        validator = reporter = None
        if self.devices.is_chief:
            validator = self._validator(model)
            self.folder.begin(self.prepared.record, corpus.tokenizer, corpus.preparation)
            reporter = Reporter(
                self.folder.training, state, corpus.steps_per_epoch, request.options.tensorboard
            )
        budget = Budget(recipe, corpus.steps_per_epoch)
        control = TrainingCallback(
            state, budget, request.options, self.devices, checkpoints, validator, reporter
        )
        control.set_model(model)
        if control.is_over and state.finished:
            say(f"The run in {self.folder.path} is already complete, at step {state.step}.")
            return model
        self._describe(model, control)
        if not state.step and request.start is not None:
            control.validate()  # so that a model worse than the starting one is never kept
        with control.running():
            if not control.is_over:
                self._fit(model, control)
        return model

    def _compiled_model(self) -> Transformer:
        request, recipe, corpus = self.request, self.prepared.recipe, self.prepared.corpus
        tokenizer, options = corpus.tokenizer, request.options
        keras.utils.set_random_seed(options.seed)
        with self.devices.strategy.scope():
            if request.start is None:
                given = {"pad_id": tokenizer.pad_id, "dtype": options.precision}
                given |= request.model_options
                model = models.new_model(recipe, tokenizer.vocab_size, request.model_cls, **given)
            else:
                model = models.model_to_fine_tune(request.start.model, recipe, options.precision)
            if recipe.lora_rank:
                adapters.add_adapters(model, recipe.lora_rank)
            alone_on_a_cpu = self.devices.replicas == 1 and not (
                options.xla or self.devices.are_gpus
            )
            side_by_side = self.prepared.record.parts if alone_on_a_cpu else 1
            parts.compile_model(
                model, recipe, corpus, jit_compile=options.xla, parallel_parts=side_by_side
            )
        return model

    def _fit(self, model: Transformer, control: TrainingCallback) -> None:
        request, recipe, corpus = self.request, self.prepared.recipe, self.prepared.corpus
        first_step, pad_id, epoch = (
            control.state.step,
            corpus.tokenizer.pad_id,
            corpus.steps_per_epoch,
        )
        rare_words = parts.rare_words(recipe, corpus, control.progress)
        transforms = [*parts.transforms(recipe, corpus, control.progress), *request.transforms]
        callbacks = [*parts.callbacks(recipe, control.progress), *request.callbacks]
        if (mean := control.checkpoints.running_mean) is not None:
            callbacks.append(mean)
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        in_use = [optimizer, model.loss, model.loss.sampler, rare_words, *transforms]
        say(f"Training with {', '.join(name_of(x) for x in in_use + callbacks if x is not None)}.")

        def batches() -> Iterator[Batch]:
            for batch in corpus.batches(first_step, rare_words=rare_words, transforms=transforms):
                control.coming.append((int((batch[1] != pad_id).sum()), batch[1].shape))
                yield batch

        first_epoch = first_step // epoch
        equal_pieces = recipe.accumulation_steps if request.options.xla else 1  # one shape for all
        model.fit(
            self.devices.dataset(batches, pad_id, equal_pieces),
            steps_per_epoch=epoch,
            initial_epoch=first_epoch,
            epochs=first_epoch + math.ceil(min(control.budget.steps - first_step, 1e12) / epoch),
            callbacks=control.around(callbacks),
            shuffle=False,
            verbose=0,
        )
        # A stopped `fit` leaves its iterator in a reference cycle. There it would hold on to the
        # corpus, and log an error when Python exits.
        gc.collect()

    def _validator(self, model: Transformer) -> Validator:
        """It scores a float32 copy of the model."""
        start, (recipe, corpus, sets, _, shortlist) = self.request.start, self.prepared
        if start is None:
            plain, metadata = copy_model(model, dtype="float32"), {}
        else:  # without adapters, and with nothing frozen for their sake
            plain = models.model_to_fine_tune(start.model, recipe, "float32")
            metadata = start.metadata
        metadata = metadata | mixture.languages(self.request.corpora)
        copy = Translator(plain, corpus.tokenizer, metadata, corpus.preparation, shortlist)
        return Validator(copy, sets, self.folder.path, self.request.options.keep_best)

    def _describe(self, model: Transformer, control: TrainingCallback) -> None:
        recipe, corpus = self.prepared.recipe, self.prepared.corpus
        say(
            f"{model.count_params():,} parameters, {corpus.tokenizer.vocab_size:,} pieces, "
            f"{corpus.steps_per_epoch:,} steps in an epoch, devices: {self.devices.describe()}."
        )
        if recipe.lora_rank:
            trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
            say(f"Only the adapters are trained: {trained:,} of those parameters.")
        if self.request.start is not None and control.budget.steps < math.inf:
            limit = f", or {recipe.minutes:g} minutes if that is sooner" if recipe.minutes else ""
            say(f"Fine-tuning for {control.budget.steps:,} steps{limit}.")
        if control.state.step:
            say(f"Resuming from step {control.state.step}.")


@contextlib.contextmanager
def _plain_errors(folder: RunFolder) -> Iterator[None]:
    """Turn a lack of memory or of disk space into one line of advice."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TrainingError(f"Training ran out of memory. {memory.ADVICE}") from error
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise TrainingError(
            f"The disk is full ({error.strerror}). The last good model and checkpoint are kept. "
            f"Free space for {folder.path} and {tempfile.gettempdir()}; the same command then "
            "resumes."
        ) from error
