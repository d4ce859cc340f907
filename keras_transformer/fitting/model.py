"""The base of the models: Keras' `compile` and `fit`, made to count tokens and not sentences."""

import functools
import inspect
import math
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer import keras_internals
from keras_transformer.errors import InputError
from keras_transformer.fitting.metrics import for_each_token
from keras_transformer.fitting.probabilities import refuse_probability_readers
from keras_transformer.fitting.token_scores import note_padding
from keras_transformer.keras_internals import get_keras_mask, with_keras_mask
from keras_transformer.layers.base import BaseLayer
from keras_transformer.layers.decoder import Decoder
from keras_transformer.layers.output_projection import OutputProjection
from keras_transformer.layers.stack import Stack
from keras_transformer.layers.types import Config, Tensor
from keras_transformer.serialization.arguments import positive_int
from keras_transformer.serialization.overrides import is_ours
from keras_transformer.serialization.quantized import quick_collections


class SequenceModel(BaseLayer, keras_internals.Model):
    """A model that ends in a `decoder` and an `output_projection`, and predicts token ids.

    Labels that are `pad_id` or negative count in no loss or metric. On the TensorFlow backend every
    other token counts the same, whichever batch or device it is on.
    """

    decoder: Decoder
    output_projection: OutputProjection

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})  # ids may arrive as floats
        self.seed_generator = keras.random.SeedGenerator()  # for scheduled sampling

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        logits = super().__call__(*args, **kwargs)
        if ops.is_tensor(logits):
            note_padding(logits, self.decoder.embedding)
        return logits

    @property
    def pad_id(self) -> Any:
        """The id of padding, or None."""
        return self.decoder.embedding.pad_id

    @property
    def max_seq_len(self) -> int:
        """The most positions that a sequence can have."""
        return self.decoder.embedding.max_seq_len

    @property
    def output_matrix(self) -> Tensor:
        """The `[vocabulary, d_model]` weights of the output projection, tied or not."""
        tied = self.output_projection.tied
        return self.decoder.embedding.embeddings if tied else self.output_projection.matrix

    def decoder_output(self, inputs: Any, training: bool | None = None) -> Tensor:
        """`[batch, T, d_model]`: the whole model but for the projection to the vocabulary."""
        raise NotImplementedError

    def compile(
        self,
        *args: Any,
        accumulation_steps: int = 1,
        parallel_parts: int = 1,
        scheduled_sampling: float = 0.0,
        consistency: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """`keras.Model.compile`, with four more options for the TensorFlow backend.

        There `jit_compile` is off unless asked for, because XLA compiles for every batch shape.
        With accumulation or several devices it compiles each piece's forward and backward pass.

        Args:
            accumulation_steps: Cut each batch into this many pieces and compute them one after the
                other, to save memory. There is still one update for each batch.
            parallel_parts: Cut each piece into this many parts and compute them side by side. A
                small model's operations are too short to share between cores; its parts are not.
            scheduled_sampling: The share of the decoder's inputs to replace, in training, with the
                model's own predictions.
            consistency: The weight of an R-Drop loss: each batch passes through the model twice,
                with different dropout, and the two predictions should agree. A step takes up to
                twice the time and memory. The reported loss leaves this term out.
        """
        if not 0 <= scheduled_sampling <= 1:
            raise ValueError(f"`scheduled_sampling` is from 0 to 1. Received: {scheduled_sampling}")
        if not 0 <= consistency < math.inf:
            raise ValueError(f"`consistency` is 0 or more. Received: {consistency}")
        self.accumulation_steps = positive_int("accumulation_steps", accumulation_steps)
        self.parallel_parts = positive_int("parallel_parts", parallel_parts)
        self.scheduled_sampling = float(scheduled_sampling)
        self.consistency = float(consistency)
        in_use = accumulation_steps * parallel_parts > 1 or scheduled_sampling or consistency
        if in_use and not _on_tensorflow():
            raise ValueError(f"These options need the TensorFlow backend: {STEP_OPTIONS}")
        self.compiles_pieces = False
        if _on_tensorflow():
            xla = kwargs.get("jit_compile") not in (None, False, "auto")
            # XLA takes neither a loop over pieces nor a sum over devices, so not such a whole step.
            pieces = accumulation_steps * self.distribute_strategy.num_replicas_in_sync
            self.compiles_pieces, kwargs["jit_compile"] = xla and pieces > 1, xla and pieces == 1
        given = _arguments(super().compile, args, kwargs)
        metrics = given.get("metrics"), given.get("weighted_metrics")
        refuse_probability_readers(given.get("loss"), metrics)
        super().compile(*args, **kwargs)
        if consistency and getattr(self.loss, "reduction", None) == "sum":
            self.consistency = 0.0
            raise ValueError(
                "`consistency` is a mean over tokens, so the loss must be one too. "
                "Received: reduction='sum'"
            )

    def get_compile_config(self) -> Config:
        config = super().get_compile_config()
        if config and self.compiles_pieces:
            config["jit_compile"] = True
        return config and config | {name: getattr(self, name) for name in STEP_OPTIONS}

    def compile_from_config(self, config: Config) -> None:
        try:
            self.compile(**keras.saving.deserialize_keras_object(config))
        except InputError as error:  # its weights are sound all the same
            return warnings.warn(f"The model is loaded but not compiled. {error}", stacklevel=2)
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    @functools.wraps(keras.Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_class_weight(_arguments(super().fit, args, kwargs))
        return super().fit(*args, **kwargs)

    @functools.wraps(keras.Model.train_on_batch)
    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_class_weight(_arguments(super().train_on_batch, args, kwargs))
        return super().train_on_batch(*args, **kwargs)

    def real_labels(self, labels: Tensor) -> Tensor:
        """Bool `[batch, T]`: the labels (ids, or one-hot rows) that are not padding."""
        labels = ops.convert_to_tensor(labels)
        if len(labels.shape) == 3:
            labels = labels[..., 0] if labels.shape[-1] == 1 else ops.argmax(labels, axis=-1)
        return ops.logical_and(labels >= 0, ops.not_equal(labels, self.decoder.embedding.filler_id))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        logits, weights = self._mask_logits(y, y_pred), _over_tokens(sample_weight, y_pred)
        return super().compute_loss(x, _in_range(y), logits, weights, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Config:
        logits, weights = self._mask_logits(y, y_pred), _over_tokens(sample_weight, y_pred)
        keras_internals.build_metrics(self, y, logits)
        keras_internals.wrap_metric_functions(self, for_each_token)
        return super().compute_metrics(x, _in_range(y), logits, weights)

    def _mask_logits(self, labels: Tensor, logits: Tensor) -> Tensor:
        # The inputs' mask is not enough: with `ids[:, :-1]` and `ids[:, 1:]`, the end token is a
        # real input whose label is padding.
        if not (ops.is_tensor(logits) and _is_array(labels)):
            return logits
        keep, real = get_keras_mask(logits), self.real_labels(labels)
        return with_keras_mask(logits, real if keep is None else ops.logical_and(keep, real))

    def train_step(self, *args: Any) -> Any:
        return _step().train_step(self, *args) if _on_tensorflow() else super().train_step(*args)

    def test_step(self, *args: Any) -> Any:
        return _step().test_step(self, *args) if _on_tensorflow() else super().test_step(*args)

    def make_train_function(self, force: bool = False) -> Any:
        self._replace_function("train_function", super().make_train_function, force)
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        self._replace_function("test_function", super().make_test_function, force)
        return self.test_function

    def _replace_function(self, name: str, make: Any, force: bool) -> None:
        if getattr(self, name) is None or force:
            make(force)
            special = self.run_eagerly or self.jit_compile or self.steps_per_execution > 1
            if _on_tensorflow() and not special:
                training = name == "train_function"
                step = self.train_step if training else self.test_step
                function = _step().step_function(self, step, training, getattr(self, name))
                setattr(self, name, function)

    def _build_under_strategy(self, batch: Any) -> None:
        _step().build_in_scope(self, batch)

    def quantize(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.quantize`. Our unbuilt layers let it pass, so this checks for weights."""
        if not self.weights:
            raise ValueError("The model has no weights yet to quantise. Call or build it first.")
        with quick_collections():
            return super().quantize(*args, **kwargs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """`keras.Model.export` of the logits, by default for int32 ids of any length."""
        stacks = [x for x in (getattr(self, "encoder", None), self.decoder) if x is not None]
        known = is_ours(type(self).build) and all(isinstance(x, Stack) for x in stacks)
        if input_signature is None and self.built and known:
            specs = tuple(stack.embedding.input_signature() for stack in stacks)
            input_signature = [specs if len(specs) > 1 else specs[0]]
        super().export(filepath, format, verbose, input_signature, **kwargs)


STEP_OPTIONS = ("accumulation_steps", "parallel_parts", "scheduled_sampling", "consistency")


def _arguments(method: Any, args: Any, kwargs: Config) -> Config:
    """The arguments of a call by name, however they were passed."""
    return dict(zip(inspect.signature(method).parameters, args, strict=False)) | kwargs


def _refuse_class_weight(arguments: Config) -> None:
    if arguments.get("class_weight") is not None:
        raise ValueError(
            "Keras reads `class_weight` as one class for each row, and here each token has one. "
            "Give `sample_weight=weights[labels]`, with an array of one weight for each id."
        )


def _is_array(labels: Any) -> bool:
    """An eager `train_on_batch` hands on what it was given."""
    return ops.is_tensor(labels) or isinstance(labels, np.ndarray)


def _in_range(labels: Any) -> Any:
    """Keras' losses fail on a negative label, even where it is masked."""
    return ops.maximum(labels, ops.zeros_like(labels)) if _is_array(labels) else labels


def _over_tokens(weights: Any, logits: Any) -> Any:
    """Make `[batch]` weights a column. Keras would lay them along each sentence's tokens."""
    if ops.is_tensor(logits) and len(logits.shape) == 3 and len(getattr(weights, "shape", ())) == 1:
        return ops.expand_dims(weights, 1)
    return weights


def _step() -> Any:
    """The module of the step, which needs TensorFlow. The other backends do without both."""
    from keras_transformer.fitting import step

    return step


def _on_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"
