"""What the layers share: type names, Keras registration, and the saving of `*_cls` options."""

import sys
from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
Config: TypeAlias = dict[str, Any]

serializable = keras.saving.register_keras_serializable(package="keras_transformer")


def positive_int(name: str, value: Any) -> int:
    """Return `value` as a Python integer, so that a NumPy one can be saved too."""
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def placeholder(layer: keras.layers.Layer, shape: Shape) -> keras.KerasTensor:
    """A symbolic input with the width of `shape`.

    Layers build their sublayers by calling them on this. Unlike `sublayer.build(shape)`, a call
    also creates the weights of whatever a user's subclass has added.
    """
    return keras.KerasTensor((None, None, shape[-1]), dtype=layer.compute_dtype)


def class_to_config(cls: type) -> Config:
    """Name a class in a form that JSON can hold."""
    return {"class": keras.saving.get_registered_name(cls), "defined_in": cls.__module__}


def resolve_class(option: str, value: type | Config, base: type) -> Any:
    """Return the subclass of `base` that `value` is, or that `class_to_config` named.

    A saved name is looked up among classes already imported: opening a model never imports code.
    """
    cls: Any = value
    if not isinstance(value, type) and hasattr(value, "keys"):
        name, module = value["class"], value["defined_in"]
        if name == keras.saving.get_registered_name(base):
            return base
        cls = keras.saving.get_registered_object(name)
        cls = cls or getattr(sys.modules.get(module), name, None)
        if cls is None:
            raise ValueError(
                f"The model needs the class {name.rpartition('>')[2]} from the module {module}. "
                "Name its file with --code; in Python, import it first or pass `custom_objects`."
            )
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ValueError(f"`{option}` must be a subclass of {base.__name__}. Received: {cls!r}")
    return cls


def options_to_config(options: Config) -> Config:
    """Replace the classes and activation functions among constructor arguments by their names."""
    config = dict(options)
    for name, value in options.items():
        if isinstance(value, type):
            config[name] = class_to_config(value)
        elif name == "activation" and callable(value):
            config[name] = keras.activations.serialize(value)
    return config


def custom_classes(model: keras.layers.Layer) -> list[str]:
    """Names of the classes in `model` whose behaviour is not this package's own."""
    custom = {
        type(layer)
        for layer in model._flatten_layers()
        if not type(layer).__module__.startswith("keras_transformer.")
        or vars(layer).keys() & {"call", "attend", "split_heads"}  # replaced on the instance
    }
    # Keras' own layers are worth naming only if no class of the user's has brought them in.
    users = {cls for cls in custom if not cls.__module__.startswith("keras.")}
    names = {cls.__name__ for cls in users or custom}
    return sorted(names)
