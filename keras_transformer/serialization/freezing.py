"""Which parts of a model are frozen. Keras saves that only for the layers of a Functional one."""

from typing import Any

import keras

from keras_transformer.serialization.paths import parts_by_path


def frozen_parts(model: keras.layers.Layer) -> list[str]:
    """The paths of the layers and weights in `model` that are not trained."""
    parts = _layers_and_weights(model)
    # An adapter is saved merged into its kernel, which was frozen only for the adapter's sake.
    adapted = [path for path, x in parts.items() if getattr(x, "lora_enabled", 0) and x.trainable]
    frozen = [path for path, part in parts.items() if not part.trainable]
    return [path for path in frozen if path.removesuffix("/kernel") not in adapted]


def freeze(model: keras.layers.Layer, paths: list[str]) -> None:
    """Train all parts of `model` but those at `paths`. With no paths, nothing changes."""
    # Each assignment reaches all below it, so the deeper parts come later.
    parts = sorted(_layers_and_weights(model).items(), key=lambda item: item[0].count("/"))
    for path, part in parts if paths else ():
        part.trainable = path not in paths


def _layers_and_weights(model: keras.layers.Layer) -> dict[str, Any]:
    weights = set(map(id, model.weights))
    return {
        path: part
        for path, part in parts_by_path(model).items()
        if id(part) in weights or isinstance(part, keras.layers.Layer)
    }
