"""Copying a model, with changes to its configuration."""

from typing import Any, TypeVar

import keras

from keras_transformer.keras_internals import all_layers
from keras_transformer.serialization.paths import freeze, frozen_parts, parts_by_path
from keras_transformer.serialization.quantized import quantize_parts, quantized_parts

Model = TypeVar("Model", bound=keras.Model)


def copy_model(model: Model, **changes: Any) -> Model:
    """An uncompiled `Transformer` with the weights of `model`, and with `changes` to its config."""
    classes = {keras.saving.get_registered_name(type(x)): type(x) for x in all_layers(model)}
    with keras.saving.custom_object_scope(classes):
        copy = type(model).from_config(model.get_config() | changes)
    ids = keras.ops.ones((1, 1), "int32")
    copy((model.example_source(), ids))
    quantize_parts(copy, quantized_parts(model))
    sources, parts = parts_by_path(model), parts_by_path(copy)
    for path, part in parts.items():
        if isinstance(part, keras.Variable):
            part.assign(keras.ops.convert_to_numpy(sources[path]))
    for path, part in parts.items():  # an adapter that was added to the built model is merged
        if getattr(sources.get(path), "lora_enabled", False) and not part.lora_enabled:
            merged: dict[str, Any] = {}
            sources[path].save_own_variables(merged)
            part.load_own_variables({k: keras.ops.convert_to_numpy(x) for k, x in merged.items()})
    freeze(copy, frozen_parts(model))
    return copy


def saveable(model: Model) -> Model:
    """`model`, or a copy without the optimiser, whose slots would triple the file."""
    return copy_model(model) if model.compiled else model
