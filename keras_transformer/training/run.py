"""`train`: from sentence pairs to a model folder, through `model.fit`."""

import contextlib
import dataclasses
import errno
import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.corpora.pairs import Pairs, as_pairs
from keras_transformer.corpora.report import corpus_report
from keras_transformer.corpora.survey import survey
from keras_transformer.errors import InputError, TrainingError, import_extra
from keras_transformer.files import PathLike
from keras_transformer.layers.copying import copy_model
from keras_transformer.model import Transformer
from keras_transformer.text.batching import Batch, Buckets
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.encoded_corpus import EncodedCorpus
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training import models, presets
from keras_transformer.training.budget import Budget
from keras_transformer.training.callbacks import Steering
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.presets import Recipe, RunOptions
from keras_transformer.training.reporting import Reporter, counted, say
from keras_transformer.training.run_folder import RunFolder
from keras_transformer.training.validation import Validator
from keras_transformer.training.validation_pairs import first_validation_pairs, within_limit
from keras_transformer.translator import Translator

# What a checkpoint depends on. Any other option may change when a run is resumed.
_FIXED = (*presets.SHAPE, *presets.DROPOUT, "vocab_size", "optimizer", "batch_tokens")
_FIXED_OPTIONS = ("seed", "precision", "xla", "keep_best")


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
    start = None if init is None else Translator.load(init)
    recipe = presets.choose_recipe(
        preset, given, models.settings_of(start.model) if start else None
    )
    if run_options.xla and (devices.replicas > 1 or recipe.accumulation_steps > 1):
        raise InputError("--xla needs one device and --accumulation-steps 1.")

    run = _Run(RunFolder(Path(output)), recipe, run_options, devices, classes, start)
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
    recipe: Recipe
    options: RunOptions
    devices: Devices
    classes: dict[str, Any]
    start: Translator | None

    def carry_out(self, pairs: Pairs, valid_pairs: Pairs | None) -> None:
        corpus, validation, identity = self._read(pairs, valid_pairs)
        with contextlib.closing(corpus):
            if not corpus.kept:
                raise InputError(f"Nothing to train on: {corpus_report(corpus)}.")
            say(f"{corpus_report(corpus)}.")
            usable = within_limit(validation, corpus.tokenizer, self.recipe.max_seq_len)
            too_long = len(validation) - len(usable)
            origin = "that are held out" if valid_pairs is None else f"of {valid_pairs}"
            ending = f"; {too_long} were too long." if too_long else "."
            say(f"Validating on {len(usable):,} pairs {origin}{ending}")
            model = self._model(corpus.tokenizer)
            if self.devices.is_chief and not self.folder.started:
                self.folder.begin(identity, corpus.tokenizer)
            self._fit(model, corpus, usable)

    def _read(
        self, pairs: Pairs, valid_pairs: Pairs | None
    ) -> tuple[EncodedCorpus, list[Pair], dict[str, Any]]:
        """Read the corpus twice: to learn the vocabulary from a sample, and to tokenise it."""
        recipe, seed = self.recipe, self.options.seed
        validation = None if valid_pairs is None else first_validation_pairs(valid_pairs)
        found = survey(counted(pairs, "Reading"), seed, hold_out=validation is None)
        if not found.usable:
            raise InputError(f"{pairs.name}: no pair has text on both sides.")
        if not (validation or found.held_out):
            raise InputError(
                f"{pairs.name}: too few different pairs to hold some out for validation."
            )
        say(f"Training on {pairs}.")
        identity = self._identity(found.fingerprint, validation)
        held_out = {source for source, _ in found.held_out}
        resumes = self.folder.started
        if resumes:
            self.folder.check(identity)
        if self.start is not None:
            tokenizer = self.start.tokenizer
        elif resumes:
            tokenizer = Tokenizer.load(self.folder.training)
        else:
            texts = (text for pair in found.sample if pair[0] not in held_out for text in pair)
            tokenizer = Tokenizer.train(texts, recipe.vocab_size)
        found.sample.clear()
        buckets = Buckets(recipe.batch_tokens, recipe.max_seq_len, fixed_shapes=self.options.xla)
        corpus = EncodedCorpus(
            counted(pairs, "Tokenising", found.usable),
            tokenizer,
            buckets,
            expected_pairs=found.usable,
            seed=seed,
            held_out_sources=held_out,
        )
        corpus.read += sum(pairs.dropped.values())
        corpus.dropped.update(pairs.dropped)
        return corpus, validation or found.held_out, identity

    def _identity(self, fingerprint: str, validation: list[Pair] | None) -> dict[str, Any]:
        values = {name: getattr(self.recipe, name) for name in _FIXED}
        values |= {name: getattr(self.options, name) for name in _FIXED_OPTIONS}
        values |= {
            name: getattr(self.classes.get(name), "__name__", None) for name in presets.CLASSES
        }
        weights = [] if self.start is None else self.start.model.get_weights()
        return values | {
            "training_corpus": fingerprint,
            "validation_corpus": _digest(
                text.encode() for pair in validation or () for text in pair
            ),
            "init": _digest(weight.tobytes() for weight in weights),
        }

    def _model(self, tokenizer: Tokenizer) -> Transformer:
        keras.utils.set_random_seed(self.options.seed)
        precision = self.options.precision
        with self.devices.strategy.scope():
            if self.start is None:
                model = models.new_model(self.recipe, tokenizer, precision, self.classes)
            else:
                model = models.model_to_fine_tune(self.start.model, self.recipe, precision)
            models.compile_model(model, self.recipe, self.options)
        return model

    def _fit(self, model: Transformer, corpus: EncodedCorpus, validation: list[Pair]) -> None:
        steering = self._steering(model, corpus, validation)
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
        elif self.start is not None:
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

    def _steering(
        self, model: Transformer, corpus: EncodedCorpus, validation: list[Pair]
    ) -> Steering:
        folder, options = self.folder, self.options
        checkpoints = Checkpoints(folder.training, keep=self.recipe.average_last)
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
            metadata = {} if self.start is None else self.start.metadata
            copy = Translator(copy_model(model, dtype="float32"), corpus.tokenizer, metadata)
            validator = Validator(copy, validation, folder.path, options.keep_best)
            reporter = Reporter(folder.training, state, corpus.steps_per_epoch, options.tensorboard)
        budget = Budget(self.recipe, corpus.steps_per_epoch)
        steering = Steering(state, budget, options, self.devices, checkpoints, validator, reporter)
        steering.set_model(model)
        return steering


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part + b"\n")
    return digest.hexdigest()
