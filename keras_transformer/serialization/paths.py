"""A lasting name for each part of a model, and by those names which parts are frozen.

A part's name is the attributes that lead to it. Keras' own `path` will not do: it holds the names
that Keras makes up, such as `dense_7`, which depend on what else the process has built. And Keras
saves what is frozen only for the layers of a Functional model.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from keras_transformer.keras_internals import attributes, own_parts


def parts_by_path(root: keras.layers.Layer) -> dict[str, Any]:
    """Each layer, weight and seed in `root`, once, with every layer before its parts.

    A path reads like `encoder/layers/0/self_attention/wq/kernel`.
    """
    found: dict[int, tuple[str, Any]] = {}

    def visit(layer: keras.layers.Layer, prefix: str) -> None:
        for name, part in _named_parts(layer):
            part = part.state if isinstance(part, keras.random.SeedGenerator) else part
            if id(part) not in found:
                found[id(part)] = prefix + name, part
                if isinstance(part, keras.layers.Layer):
                    visit(part, f"{prefix}{name}/")

    visit(root, "")
    return dict(found.values())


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


def _named_parts(layer: keras.layers.Layer) -> list[tuple[str, Any]]:
    """In the order of their names. A part that no attribute holds is named by its place."""
    names: dict[int, str] = {}
    for attribute, value in sorted(attributes(layer).items(), key=lambda item: item[0]):
        if not attribute.startswith("_"):  # Keras' own lists of parts are private
            names = {id(part): path for path, part in _leaves(attribute, value)} | names
        elif isinstance(value, keras.Variable | keras.layers.Layer):
            names.setdefault(id(value), attribute.lstrip("_"))
    parts = [(names.get(id(part), f"#{i}"), part) for i, part in enumerate(own_parts(layer))]
    return sorted(parts, key=lambda item: item[0])


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}/{key}", item)
    else:
        yield path, value
