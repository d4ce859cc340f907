"""Classes by name: registering ours with Keras, and saving the ones that `*_cls` options hold."""

import sys
from typing import Any, TypeVar

import keras

Class = TypeVar("Class", bound=type)


def serializable(cls: Class) -> Class:
    """Register `cls`, so that Keras finds it when it opens a file, whatever module it is in."""
    return keras.saving.register_keras_serializable(package="keras_transformer")(cls)


def class_to_config(cls: type) -> dict[str, Any]:
    """Name a class in a form that JSON can hold."""
    name = keras.saving.get_registered_name(cls)
    return {"class": name, "defined_in": cls.__module__}


def resolve_class(option: str, value: Any, base: Class) -> Class:
    """Return the subclass of `base` that `value` is, or that `class_to_config` named.

    A saved name is looked up among classes already imported: opening a model never imports code.
    """
    cls = value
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
    if isinstance(cls, type) and issubclass(cls, base):
        return cls  # type: ignore[return-value]
    raise ValueError(f"`{option}` must be a subclass of {base.__name__}. Received: {cls!r}")
