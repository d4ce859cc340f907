"""Telling this package's behaviour from a user's. A fast path may skip only our own code."""

from typing import Any

import keras

from keras_transformer.keras_internals import all_layers

# The methods that may be replaced on an instance.
_METHODS = {"call", "attend", "score_bias", "split_heads", "decode", "decoder_output", "project"}


def is_ours(class_or_function: Any) -> bool:
    """Whether this package defines it."""
    return getattr(class_or_function, "__module__", "").startswith("keras_transformer.")


def is_custom(layer: keras.layers.Layer) -> bool:
    """Whether `layer` itself, leaving its sublayers aside, runs other code than this package's."""
    return not is_ours(type(layer)) or has_replaced_method(layer)


def has_replaced_method(layer: keras.layers.Layer) -> bool:
    """Whether a method has been assigned to this one layer."""
    return not vars(layer).keys().isdisjoint(_METHODS)


def overrides_any(layer: keras.layers.Layer, *methods: str) -> bool:
    """Whether one of these methods of `layer` is the user's, by its class or on the instance."""
    return not all(is_ours(getattr(layer, name, None)) for name in methods)


def custom_classes(model: keras.layers.Layer, but: keras.layers.Layer | None = None) -> list[str]:
    """Names of the classes in `model`, outside `but`, whose behaviour is not this package's own."""
    skipped = set() if but is None else set(map(id, all_layers(but)))
    custom = {type(x) for x in all_layers(model) if id(x) not in skipped and is_custom(x)}
    # Keras' own layers are worth naming only if no class of the user's has brought them in.
    users = {cls for cls in custom if not cls.__module__.startswith("keras.")}
    return sorted({cls.__name__ for cls in users or custom})


def projects_plainly(model: keras.layers.Layer, *methods: str) -> bool:
    """Whether `model` has our output projection, and has overridden none of `methods`."""
    projection = type(getattr(model, "output_projection", None))
    return is_ours(projection) and not overrides_any(model, *methods)


def build_sublayer(layer: keras.layers.Layer, *inputs: keras.KerasTensor | None) -> None:
    """Create the weights that `layer` needs for these symbolic inputs.

    Unlike `build`, a call also creates the weights of whatever a user's subclass has added. It
    traces a graph, which takes several times as long, so this package's own layers are spared it.
    """
    if layer.built or custom_classes(layer):  # for a built one, the call checks the widths
        layer(*inputs)
    else:
        layer.build(*(None if x is None else x.shape for x in inputs))
