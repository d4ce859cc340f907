"""Telling this package's behaviour from a user's. A fast path may skip only our own code."""

from typing import Any

import keras

from keras_transformer.keras_internals import all_layers

_METHODS = {"call", "attend", "score_bias", "split_heads"}  # that may be replaced on an instance


def is_ours(class_or_function: Any) -> bool:
    """Whether this package defines it."""
    return getattr(class_or_function, "__module__", "").startswith("keras_transformer.")


def custom_classes(model: keras.layers.Layer, but: keras.layers.Layer | None = None) -> list[str]:
    """Names of the classes in `model`, outside `but`, whose behaviour is not this package's own."""
    skipped = set() if but is None else set(map(id, all_layers(but)))
    custom = {
        type(layer)
        for layer in all_layers(model)
        if id(layer) not in skipped and (not is_ours(type(layer)) or vars(layer).keys() & _METHODS)
    }
    # Keras' own layers are worth naming only if no class of the user's has brought them in.
    users = {cls for cls in custom if not cls.__module__.startswith("keras.")}
    return sorted({cls.__name__ for cls in users or custom})


def projects_plainly(model: keras.layers.Layer, *methods: str) -> bool:
    """Whether `model` has our output projection, and has overridden none of `methods`."""
    projection = type(getattr(model, "output_projection", None))
    return all(map(is_ours, [projection, *(getattr(type(model), m, None) for m in methods)]))
