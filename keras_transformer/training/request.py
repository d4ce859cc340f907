"""What `train` was asked for: its arguments, sorted by what they configure, and checked."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_transformer.corpora.pairs import Pairs
from keras_transformer.data.corpus import Transform
from keras_transformer.errors import InputError, import_extra
from keras_transformer.layers.residual import LAYER_OPTIONS
from keras_transformer.model import Transformer
from keras_transformer.serialization.arguments import options_of
from keras_transformer.serialization.quantized import quantized_parts
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training.presets import ACTIVATIONS, Recipe, RunOptions
from keras_transformer.translator import Translator

_FROM_THE_TOKENIZER = ("input_vocab_size", "target_vocab_size", "pad_id")
_RATE_SETTERS = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau


@dataclasses.dataclass(frozen=True)
class Request:
    """What `train` was asked for."""

    corpora: list[Pairs]
    shares: list[float] | None  # of the corpora
    validation: list[Pairs | None]  # None: hold some out from the corpus at that place
    preset: str
    flags: dict[str, Any]  # the values of the recipe that the user gave
    options: RunOptions
    model_cls: Callable[..., Transformer] | None
    model_options: dict[str, Any]  # further arguments for the model
    start: Translator | None  # to fine-tune
    tokenizer: Tokenizer | None
    callbacks: Sequence[keras.callbacks.Callback]
    transforms: Sequence[Transform]

    def __post_init__(self) -> None:
        if None in self.corpora + self.validation[len(self.corpora) :]:
            raise InputError("None may stand only in `valid_pairs`, at the place of a corpus.")
        if self.options.tensorboard:
            import_extra("tensorboard", "tensorboard")
        if self.start and (self.model_cls or self.model_options or self.tokenizer):
            raise InputError(
                "The model of --init has its own classes, options and tokenizer. Leave others out."
            )
        if self.start and quantized_parts(self.start.model):
            raise InputError(
                "The model of --init is quantised, and cannot learn. Give the original."
            )
        if not isinstance(self.tokenizer, Tokenizer | None):
            raise InputError(f"`tokenizer` must be a `Tokenizer`. Received: {self.tokenizer!r}")
        if self.tokenizer and "vocab_size" in self.flags:
            raise InputError("The given `tokenizer` fixes `vocab_size`. Leave that out.")
        if not self.options.prepare and self.flags.get("made_pairs"):
            raise InputError("--made-pairs teach protected spans, which --no-prepare does without.")
        for callback in self.callbacks:
            if not isinstance(callback, keras.callbacks.Callback):
                raise InputError(f"`callbacks` must be Keras callbacks. Received: {callback!r}")
            if isinstance(callback, _RATE_SETTERS):
                raise InputError(
                    f"{type(callback).__name__} would have no effect: `train` sets the rate before "
                    "each step. Give `learning_rate` and `schedule`, or use the example trainer."
                )

    @property
    def custom_objects(self) -> dict[str, Any]:
        """The classes and functions that a copy of the model needs, by name."""
        given = self.model_cls, *self.model_options.values()
        named = [x for x in given if inspect.isclass(x) or inspect.isfunction(x)]
        return {keras.saving.get_registered_name(x): x for x in named}


def sort_options(
    options: dict[str, Any], model_cls: Any
) -> tuple[dict[str, Any], RunOptions, dict[str, Any]]:
    """Those of the recipe, those of the run, and those to hand on to the model."""
    rest = {name: value for name, value in options.items() if value is not None}

    def take(cls: type) -> dict[str, Any]:
        return {x.name: rest.pop(x.name) for x in dataclasses.fields(cls) if x.name in rest}

    flags, run_options = take(Recipe), RunOptions(**take(RunOptions))
    if flags.get("activation", "relu") not in ACTIVATIONS:  # any other that Keras knows
        rest["activation"] = flags.pop("activation")
    if "encoder" in rest:  # it has its own embedding
        flags.setdefault("tie_embeddings", "target")
    if not run_options.prepare:
        flags.setdefault("made_pairs", 0.0)

    known = {*options_of(Transformer), *LAYER_OPTIONS, "name", *_own_parameters(model_cls)}
    for name in rest:
        if name in _FROM_THE_TOKENIZER:
            raise InputError(f"`{name}` follows from the tokenizer. Leave it out.")
        if name in ("loss", "metrics"):
            raise InputError(
                f"`train` takes no `{name}`. Override `compute_{name}` in a `model_cls`, or "
                "compile the model yourself, as the example trainer does."
            )
        if name not in known:
            known |= {x.name for cls in (Recipe, RunOptions) for x in dataclasses.fields(cls)}
            hint = "".join(
                f" Did you mean `{x}`?" for x in difflib.get_close_matches(name, known, 1)
            )
            raise InputError(f"`{name}` is an option of neither `train` nor the model.{hint}")
    return flags, run_options, rest


def _own_parameters(model_cls: Any) -> set[str]:
    """Those that a subclass, or a function that makes a model, adds to `Transformer`'s."""
    makers = [model_cls] if model_cls else []
    if inspect.isclass(model_cls):
        own = [x for x in model_cls.__mro__ if x not in Transformer.__mro__]
        makers = [vars(x)["__init__"] for x in own if "__init__" in vars(x)]
    return {name for maker in makers for name in inspect.signature(maker).parameters}
