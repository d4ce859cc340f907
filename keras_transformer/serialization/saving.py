"""Saving a layer as the arguments of its constructor, so that no layer needs a `get_config`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_transformer.keras_internals import all_layers, own_parts
from keras_transformer.serialization.arguments import options_of
from keras_transformer.serialization.class_names import class_to_config
from keras_transformer.serialization.overrides import is_ours
from keras_transformer.serialization.paths import freeze, frozen_parts
from keras_transformer.serialization.quantized import quantize_parts, quantized_parts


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
            if name not in config:
                config[name] = _to_config(name, value, type(self).__name__)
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
        config = {name: _from_config(name, value) for name, value in config.items()}
        if _took_zeros_for_padding(cls, config):
            config["trailing_zeros"] = "padding"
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
        if isinstance(self, keras.Model) and not is_ours(type(self)) and is_ours(self.build):
            # Our `build` knows nothing of a subclass's own sublayers, whose weights would be lost.
            layers = [part for part in own_parts(self) if isinstance(part, keras.layers.Layer)]
            if not all(layer.built for layer in layers):
                self.compute_output_spec(self._symbolic_inputs())
        quantize_parts(self, quantized)
        if not self.trainable:
            self.trainable = False  # unlike the constructor's argument, this reaches the sublayers
        freeze(self, frozen)

    def _symbolic_inputs(self) -> Any:
        """What a built model can be called on."""
        return keras.KerasTensor((None, None), "int32")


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


def _to_config(name: str, value: Any, owner: str) -> Any:
    """`value` as JSON can hold it. `name` is that of the argument of the class `owner`."""
    if isinstance(value, np.generic) or getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        items = [_to_config(name, item, owner) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _to_config(name, item, owner) for key, item in value.items()}
    if isinstance(value, type) and name.endswith("_cls"):
        return class_to_config(value)
    if name == "activation" and callable(value):
        return keras.activations.serialize(value)
    is_named = inspect.isfunction(value) and value.__name__ != "<lambda>"
    is_keras_object = hasattr(value, "get_config") and not isinstance(value, type)
    if is_named or is_keras_object or isinstance(value, np.ndarray):
        return keras.saving.serialize_keras_object(value)
    raise ValueError(
        f"{owner} cannot be saved or copied, because its argument `{name}` holds {value!r}. Pass "
        "numbers, strings, lists, dicts with string keys, arrays, named functions or Keras "
        "objects, or give the class its own `get_config`."
    )


def _from_config(name: str, value: Any) -> Any:
    """Undo `_to_config`. A class is left to `resolve_class`, and an activation to Keras."""
    if name in ("dtype", "activation") or not isinstance(value, dict | list | tuple):
        return value
    if not isinstance(value, dict):
        return type(value)(_from_config(name, item) for item in value)
    if {"class_name", "config"} <= value.keys():
        return keras.saving.deserialize_keras_object(value)
    return {key: _from_config(name, item) for key, item in value.items()}


def _took_zeros_for_padding(cls: Any, config: dict[str, Any]) -> bool:
    """Formats 1 and 2 have no `trailing_zeros`. To a layer of vectors, those were padding."""
    takes_it = any("trailing_zeros" in options_of(base) for base in cls.__mro__ if is_ours(base))
    sizes = [config.get(name) for name in ("vocab_size", "input_vocab_size")]
    reads_ids = any(sizes) or (config.get("target_vocab_size") and "input_vocab_size" not in config)
    return takes_it and "trailing_zeros" not in config and "pad_id" in config and not reads_ids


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
