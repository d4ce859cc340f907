"""Describe the public names, parameters and flags: python tests/public_api.py > api.json"""

import dataclasses
import importlib
import inspect
import json

import keras_transformer as kt
from keras_transformer.cli import command

# The API reference has pages for these too.
OTHER_PAGES = {
    "layers.residual": ["ResidualLayer", "LAYER_OPTIONS"],
    "layers.stack": ["Stack"],
    "fitting": ["SequenceModel", "STEP_OPTIONS"],
}


def parameters(function):
    """`[name, kind, default]` of each parameter. A class as a default is given by its name."""
    return [
        [p.name, p.kind.name, getattr(p.default, "__name__", None) or repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public members that this package, and not Keras or Python, gives `cls`."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("keras_transformer")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    if dataclasses.is_dataclass(cls):
        names -= {field.name for field in dataclasses.fields(cls)}
    return sorted(names | {"__init__"} if any("__init__" in vars(b) for b in ours) else names)


def find(path):
    """The object at a path such as `layers.stack:Stack.build`."""
    module, _, names = path.partition(":")
    found = importlib.import_module(f"keras_transformer.{module}".rstrip("."))
    for name in names.split("."):
        found = getattr(found, name)
    return found


def describe():
    paths = [
        f"{module}:{name}"
        for module, names in ({"": kt.__all__} | OTHER_PAGES).items()
        for name in names
    ]
    paths += [f"{p}.{name}" for p in paths if inspect.isclass(find(p)) for name in members(find(p))]
    paths += [f"layers:{name}" for name in kt.layers.__all__]
    is_code = {p: inspect.isfunction(find(p)) or inspect.ismethod(find(p)) for p in paths}
    return {
        "names": {path: parameters(find(path)) if is_code[path] else None for path in paths},
        "recipe": [field.name for field in dataclasses.fields(kt.PRESETS["tiny"])],
        "flags": {
            name: {
                flag: list(getattr(p.type, "choices", ()))
                for p in subcommand.params
                for flag in p.opts + p.secondary_opts
            }
            for name, subcommand in command.commands.items()
        },
    }


if __name__ == "__main__":
    sections = [
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        + "\n }"
        if isinstance(part, dict)
        else f' "{title}": {json.dumps(part)}'
        for title, part in describe().items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
