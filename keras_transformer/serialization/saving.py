"""Saving a layer as the arguments of its constructor, so that no layer needs a `get_config`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_transformer.keras_internals import all_layers
from keras_transformer.serialization.arguments import options_of
from keras_transformer.serialization.class_names import class_to_config
from keras_transformer.serialization.freezing import freeze, frozen_parts
from keras_transformer.serialization.overrides import is_ours
from keras_transformer.serialization.quantized import quantize_parts, quantized_parts

_SHARED_LAYERS = ("embedding", "encoder")  # the arguments that are layers


@dataclasses.dataclass
class _Call:
    """One call of one class's `__init__`. The first is the caller's; the rest are `super()`'s."""

    cls: type
    given: dict[str, Any]
    unnamed: tuple[Any, ...]  # what its `*args` took
    parameters: list[inspect.Parameter]


@dataclasses.dataclass
class _Calls:
    """Not a bare list, in which Keras would look for weights to save."""

    calls: list[_Call] = dataclasses.field(default_factory=list)


class SavesArguments(keras.layers.Layer):
    """A layer whose config is what it was constructed with, and whose parts load as they were."""

    # The class whose options this one takes too, and hands down.
    hands_options_to: ClassVar[type | None] = None
    trainable: bool

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_calls(cls, cls.__init__)  # type: ignore[method-assign]

    def get_config(self) -> dict[str, Any]:
        calls = vars(self).get("_constructor", _Calls()).calls
        ours = [call for call in calls if is_ours(call.cls)]
        if not (is_ours(type(self).get_config) and is_ours(type(self).from_config)):
            calls = ours  # that subclass saves its own arguments, and expects its base's
        # An option that nobody set is saved with its default. One that a subclass set is its own.
        received = ours[0].given if ours else {}
        defaults = {k: v for k, v in self._defaults(ours).items() if k not in received}
        config = super().get_config()
        for name, value in (defaults | _arguments(calls)).items():
            value = _to_config(name, value) if name in received or name in defaults else value
            if all(isinstance(x, str | int | float | None) for x in keras.tree.flatten(value)):
                config.setdefault(name, value)
        return config

    def _defaults(self, calls: list[_Call]) -> dict[str, Any]:
        defaults = {p.name: p.default for c in calls[::-1] for p in c.parameters}
        if below := self.hands_options_to:
            layers = [layer for layer in all_layers(self) if isinstance(layer, below)]
            if all(is_ours(type(layer)) for layer in layers):  # a subclass may have other defaults
                defaults = options_of(below) | defaults
        return {name: v for name, v in defaults.items() if v is not inspect.Parameter.empty}

    @classmethod
    def from_config(cls, config: dict[str, Any], *args: Any, **kwargs: Any) -> Self:
        config = dict(config)
        for name in _SHARED_LAYERS:
            if isinstance(config.get(name), dict) and "class_name" in config[name]:
                config[name] = keras.saving.deserialize_keras_object(config[name])
        try:
            return super().from_config(config, *args, **kwargs)
        except TypeError:
            # Format 1 saved the encoder's defaults as if they had been given, and a subclass of
            # the decoder's layers that fixes one of those refuses it.
            rest = {k: v for k, v in config.items() if (k, v) not in _FORMAT_1_DEFAULTS.items()}
            if "decoder_layer_cls" not in config or rest.keys() == config.keys():
                raise
        return super().from_config(rest, *args, **kwargs)

    def get_build_config(self) -> dict[str, Any] | None:
        parts = {"frozen": frozen_parts(self), "quantized": quantized_parts(self)}
        config, parts = super().get_build_config(), {k: v for k, v in parts.items() if v}
        return (config or {}) | parts if parts else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config)
        frozen, quantized = config.pop("frozen", []), config.pop("quantized", {})
        super().build_from_config(config)
        quantize_parts(self, quantized)
        if not self.trainable:
            self.trainable = False  # unlike the constructor's argument, this reaches the sublayers
        freeze(self, frozen)


def _noting_calls(cls: type, init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)
    parameters = list(signature.parameters.values())[1:]

    @functools.wraps(init)
    def noted(self: Any, *args: Any, **kwargs: Any) -> None:
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        given = dict(zip(names, args, strict=False)) | kwargs
        call = _Call(cls, given, args[len(names) :], parameters)
        vars(self).setdefault("_constructor", _Calls()).calls.append(call)
        init(self, *args, **kwargs)

    noted.__signature__ = signature  # type: ignore[attr-defined]
    return noted


def _arguments(calls: list[_Call]) -> dict[str, Any]:
    """Those of the first call, by name. What `*args` took has the names that its base gives it."""
    if not calls:
        return {}
    later = [p.name for c in calls[1:] for p in c.parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    names = [name for name in dict.fromkeys(later) if name not in calls[0].given]
    return dict(zip(names, calls[0].unnamed, strict=False)) | calls[0].given


def _to_config(name: str, value: Any) -> Any:
    if isinstance(value, type):
        return class_to_config(value)
    if name == "activation" and callable(value):
        return keras.activations.serialize(value)
    if isinstance(value, keras.layers.Layer):
        return keras.saving.serialize_keras_object(value)
    return np.asarray(value).item() if getattr(value, "shape", None) == () else value


_FORMAT_1_DEFAULTS = {
    "norm_first": False,
    "norm_epsilon": 1e-6,
    "activation": "relu",
    "attention_dropout_rate": 0.0,
    "attention_cls": {
        "class": "keras_transformer>MultiHeadAttention",
        "defined_in": "keras_transformer.layers.attention",
    },
    "feed_forward_cls": {
        "class": "keras_transformer>FeedForward",
        "defined_in": "keras_transformer.layers.feed_forward",
    },
}
