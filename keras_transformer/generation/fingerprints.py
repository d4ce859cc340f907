"""The Python values that a user's code reads while it is traced, and that its graph then keeps.

A graph holds whatever a class attribute, a global or a closure was at the time. When a fingerprint
of those changes, the graph is out of date.
"""

import contextlib
import dis
import functools
import hashlib
import sys
import types
from collections.abc import Hashable, Mapping, Set
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.keras_internals import all_layers
from keras_transformer.serialization.overrides import is_custom

_LIBRARIES = {"keras", "keras_transformer", "numpy", "tensorflow", *sys.stdlib_module_names}
_DEEPEST = 12  # references to follow from the first value
_LARGEST = 1 << 20  # bytes. A larger array is told from another, but not from its earlier self


def fingerprint(value: Any) -> Hashable:
    """Equal for two functions, objects or layers whose code would read the same values."""
    seen: dict[int, Any] = {}  # each one's number, and itself so that no other gets its id

    def visit(value: Any, depth: int) -> Hashable:
        if isinstance(value, str | bytes | int | float | range | np.generic | None):
            return type(value).__name__, value
        if id(value) in seen or depth > _DEEPEST:
            return seen.get(id(value), [None])[0]
        seen[id(value)] = len(seen), value
        own, parts = _split(value)
        return own, *(visit(part, depth + 1) for part in parts)

    return visit(value, 0)


def _split(value: Any) -> tuple[Hashable, list[Any]]:
    """What tells `value` itself from another, and the values that it leads to."""
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST:
        return (value.shape, value.dtype, hashlib.sha1(value.tobytes()).digest()), []
    if isinstance(value, Mapping):
        return dict, [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | Set):
        return list, list(value)
    if isinstance(value, functools.partial):
        return functools.partial, [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return types.MethodType, [value.__func__, value.__self__]
    if isinstance(value, property | staticmethod | classmethod):
        return None, [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, types.FunctionType):
        return (value.__code__, _read_by(value)) if _is_users(value) else (value, [])
    if isinstance(value, type):
        bases = [vars(base) for base in value.__mro__ if _is_users(base)]
        named = [item for names in bases for item in names.items()]
        return value, [x for name, x in named if name == "__call__" or not name.startswith("__")]
    if isinstance(value, keras.layers.Layer):
        return _Same(value), [_settings(x) for x in all_layers(value) if is_custom(x)]
    if isinstance(value, tf.Tensor) and not hasattr(value, "numpy"):  # left behind by a trace
        return None, []
    is_record = type(value).__name__.endswith("Namespace")
    if (is_record or _is_users(type(value))) and hasattr(value, "__dict__"):
        return object, [type(value), vars(value)]
    return _Same(value), []


def _settings(layer: keras.layers.Layer) -> list[Any]:
    """A layer's class and attributes, without the objects and the records that Keras keeps."""
    attributes = {k: v for k, v in vars(layer).items() if k not in _keras_attributes()}
    kinds = (str, int, float, list, tuple, Set, Mapping, np.ndarray, np.generic, tf.Tensor)

    def counts(x: Any) -> bool:
        is_users = _is_users(getattr(x, "func", x)) and not isinstance(x, keras.layers.Layer)
        return is_users or x is None or isinstance(x, (*kinds, types.SimpleNamespace))

    if type(layer).__module__.startswith("keras."):
        return []
    return [type(layer), {name: x for name, x in attributes.items() if counts(x)}]


def _read_by(function: types.FunctionType) -> list[Any]:
    """Its defaults, its closure and the globals that it names."""
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            cells.append(cell.cell_contents)
    global_names, all_names = _names_in(function.__code__)
    named = [function.__globals__.get(name) for name in global_names]
    modules = [x for x in named if isinstance(x, types.ModuleType) and _is_users(x)]
    named += [vars(module).get(name) for module in modules for name in all_names]
    return [function.__defaults__, function.__kwdefaults__, *cells, *named]


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that `code` and the functions inside it load, and all names that they use."""
    loaded = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    names = list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            loaded, names = loaded + _names_in(inner)[0], names + _names_in(inner)[1]
    return loaded, names


def _is_users(x: Any) -> bool:
    module = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", "builtins")
    return str(module).partition(".")[0] not in _LIBRARIES


@functools.cache
def _keras_attributes() -> set[str]:
    return {*vars(keras.Model(name="model")), "_build_shapes_dict", "stop_training"}


class _Same:
    """Equal only to another that holds the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value
