"""`train`: from sentence pairs to a model folder, through `model.fit`."""

import contextlib
import dataclasses
import errno
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.corpora.pairs import Pairs, as_pairs
from keras_transformer.corpora.report import corpus_report
from keras_transformer.errors import InputError, TrainingError, import_extra
from keras_transformer.files import PathLike
from keras_transformer.layers.copying import copy_model
from keras_transformer.model import Transformer
from keras_transformer.text.batching import Batch
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.encoded_corpus import EncodedCorpus
from keras_transformer.training import models, presets, reading
from keras_transformer.training.budget import Budget
from keras_transformer.training.callbacks import Steering
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.presets import Recipe, RunOptions
from keras_transformer.training.reporting import Reporter, say
from keras_transformer.training.run_folder import RunFolder
from keras_transformer.training.validation import Validator
from keras_transformer.training.validation_pairs import within_limit
from keras_transformer.translator import Translator


def train(
    pairs: Iterable[Pair],
    output: PathLike,
    *,
    valid_pairs: Iterable[Pair] | None = None,
    preset: str = "tiny",
    init: PathLike | None = None,
    strategy: Any = None,
    **options: Any,
) -> Translator | None:
    """Train a translator, or resume the run in `output`. This is `keras-transformer train`.

    Args:
        pairs: `(source, target)` sentences, such as `read_pairs` and `read_parallel` stream.
        output: The model folder to write.
        valid_pairs: Pairs to validate on. By default some of `pairs` are held out.
        preset: A key of `PRESETS`.
        init: A model folder to fine-tune.
        strategy: A `tf.distribute` strategy. By default it follows `TF_CONFIG` and the GPUs.
        **options: Any flag of the command, as in `minutes=5, d_model=256`; and `attention_cls`,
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
    start = None if init is None else Translator.load(init)
    recipe = presets.choose_recipe(
        preset, given, models.settings_of(start.model) if start else None
    )
    if run_options.xla and (devices.replicas > 1 or recipe.accumulation_steps > 1):
        raise InputError("--xla needs one device and --accumulation-steps 1.")

    request = reading.Request(preset, given, recipe, run_options, classes, start)
    run = _Run(RunFolder(Path(output)), request, devices)
    training = as_pairs(pairs, "the given pairs")
    validation = None if valid_pairs is None else as_pairs(valid_pairs, "valid_pairs")
    try:
        with run.folder.locked() if devices.is_chief else contextlib.nullcontext():
            run.carry_out(training, validation)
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

    def carry_out(self, pairs: Pairs, valid_pairs: Pairs | None) -> None:
        material = reading.read(self.request, pairs, valid_pairs, self.folder, self.devices.cores())
        recipe, preparation, corpus, validation, identity, chosen = material
        with contextlib.closing(corpus):
            if not corpus.kept:
                raise InputError(f"Nothing to train on: {corpus_report(corpus)}.")
            say(f"{corpus_report(corpus)}.")
            if corpus.made:
                say(f"Made {corpus.made:,} more from them, to teach spans, single words and typos.")
            usable = within_limit(validation, corpus.tokenizer, recipe.max_seq_len)
            too_long = len(validation) - len(usable)
            origin = "that are held out" if valid_pairs is None else f"of {valid_pairs}"
            ending = f"; {too_long} were too long." if too_long else "."
            say(f"Validating on {len(usable):,} pairs {origin}{ending}")
            model = self._model(recipe, corpus)
            if self.devices.is_chief and not self.folder.started:
                self.folder.begin(identity, chosen, corpus.tokenizer, preparation)
            self._fit(model, material._replace(validation=usable))

    def _model(self, recipe: Recipe, corpus: EncodedCorpus) -> Transformer:
        keras.utils.set_random_seed(self.request.options.seed)
        precision = self.request.options.precision
        with self.devices.strategy.scope():
            if self.request.start is None:
                model = models.new_model(recipe, corpus.tokenizer, precision, self.request.classes)
                if recipe.aligned_start and recipe.tie_embeddings == "all":
                    models.start_from_alignments(model, corpus)
            else:
                model = models.model_to_fine_tune(self.request.start.model, recipe, precision)
            models.compile_model(model, recipe, self.request.options)
        return model

    def _fit(self, model: Transformer, material: reading.Material) -> None:
        steering, corpus = self._steering(model, material), material.corpus
        state, first_step, pad_id = steering.state, steering.state.step, corpus.tokenizer.pad_id
        over = steering.budget.progress(state) == 1 or steering.out_of_patience
        if over and state.finished:
            return say(f"The run in {self.folder.path} is already complete, at step {first_step}.")
        state.finished = False
        say(
            f"{model.count_params():,} parameters, {corpus.tokenizer.vocab_size:,} pieces, "
            f"{corpus.steps_per_epoch:,} steps in an epoch, devices: {self.devices.replicas}."
        )
        if first_step:
            say(f"Resuming from step {first_step}.")
        elif self.request.start is not None:
            steering.validate()  # so that a model worse than the starting one is never kept

        def batches() -> Iterator[Batch]:
            for batch in corpus.batches(first_step):
                steering.batch_tokens.append(int(np.count_nonzero(batch[1] != pad_id)))
                yield batch

        try:
            with steering.catching_signals():
                if not over:
                    dataset = self.devices.dataset(batches, pad_id)
                    model.fit(dataset, callbacks=[steering], shuffle=False, verbose=0)
                steering.finish()
        finally:
            if steering.reporter is not None:
                steering.reporter.close()

    def _steering(self, model: Transformer, material: reading.Material) -> Steering:
        folder, options, (recipe, preparation, corpus, validation, *_) = (
            self.folder,
            self.request.options,
            material,
        )
        checkpoints = Checkpoints(folder.training, keep=recipe.average_last)
        state = checkpoints.restore(model)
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
            metadata = {} if self.request.start is None else self.request.start.metadata
            copy = Translator(
                copy_model(model, dtype="float32"), corpus.tokenizer, metadata, preparation
            )
            validator = Validator(copy, validation, folder.path, options.keep_best)
            reporter = Reporter(folder.training, state, corpus.steps_per_epoch, options.tensorboard)
        budget = Budget(recipe, corpus.steps_per_epoch)
        steering = Steering(state, budget, options, self.devices, checkpoints, validator, reporter)
        steering.set_model(model)
        return steering
