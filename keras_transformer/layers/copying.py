"""Copying a model, with changes to its configuration."""

from typing import Any, TypeVar

import keras

from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.freezing import freeze, frozen_parts
from keras_transformer.layers.saving import SavesArguments

Model = TypeVar("Model", bound=SavesArguments)


def copy_model(model: Model, **changes: Any) -> Model:
    """An uncompiled `Transformer` with the weights of `model`, and with `changes` to its config."""
    classes = {keras.saving.get_registered_name(type(x)): type(x) for x in all_layers(model)}
    with keras.saving.custom_object_scope(classes):
        copy = type(model).from_config(model.get_config() | changes)
    ids = keras.ops.ones((1, 1), "int32")
    copy((ids, ids))
    copy.set_weights(model.get_weights())
    freeze(copy, frozen_parts(model))
    return copy
