"""Copying a model, with changes to its configuration."""

from typing import Any, TypeVar

import keras

from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.freezing import freeze, frozen_parts
from keras_transformer.layers.paths import parts_by_path
from keras_transformer.layers.saving import SavesArguments

Model = TypeVar("Model", bound=SavesArguments)


def copy_model(model: Model, **changes: Any) -> Model:
    """An uncompiled `Transformer` with the weights of `model`, and with `changes` to its config."""
    classes = {keras.saving.get_registered_name(type(x)): type(x) for x in all_layers(model)}
    with keras.saving.custom_object_scope(classes):
        copy = type(model).from_config(model.get_config() | changes)
    ids = keras.ops.ones((1, 1), "int32")
    copy((ids, ids))
    sources, parts = parts_by_path(model), parts_by_path(copy)
    for path, part in parts.items():
        if isinstance(part, keras.Variable):
            layer, _, name = path.rpartition("/")
            # An adapter that was added to the built model is merged into its kernel.
            merged = name == "kernel" and f"{layer}/lora_kernel_a" in sources.keys() - parts.keys()
            part.assign(
                keras.ops.convert_to_numpy(sources[layer].kernel if merged else sources[path])
            )
    freeze(copy, frozen_parts(model))
    return copy


def saveable(model: Model) -> Model:
    """`model`, or a copy without the optimiser, whose slots would triple the file."""
    return copy_model(model) if model.compiled else model
