"""Describe the names, parameters and flags that the docs show, for the next release to keep.

At a release: python tests/public_api.py > tests/released_api.json
Then delete the lines of those names that the docs use only in another sense.
"""

import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import keras_transformer as kt
from keras_transformer.cli import command

ROOT = Path(__file__).parent.parent
# The API reference has pages for these too.
OTHER_PAGES = {
    "layers.residual": ["ResidualLayer", "LAYER_OPTIONS"],
    "layers.stack": ["Stack"],
    "fitting": ["SequenceModel", "STEP_OPTIONS"],
}
CALLED_BY_KERAS = {
    "build",
    "compute_mask",
    "compute_output_shape",
    "from_config",
    "get_config",
    "quantize",
}


def code_words(markdown):
    """The names and flags in its code blocks and spans."""
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", markdown, re.DOTALL))
    return {*re.findall(r"\w+", code), *re.findall(r"[\w-]+", code)}


def shown_words():
    pages = "".join(x.read_text("utf-8") for x in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = "".join(x.read_text("utf-8") for x in ROOT.glob("examples/*.*"))
    return (code_words(pages) | {*re.findall(r"\w+", examples), "__init__"}) - CALLED_BY_KERAS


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


def names():
    pages = {"": kt.__all__} | OTHER_PAGES
    paths = [f"{module}:{name}" for module, names in pages.items() for name in names]
    paths += [f"{p}.{name}" for p in paths if inspect.isclass(find(p)) for name in members(find(p))]
    paths += [f"layers:{name}" for name in kt.layers.__all__]
    shown = shown_words()
    return {
        path: [p for p in parameters(found) if p[1] != "KEYWORD_ONLY" or p[0] in shown]
        if inspect.isfunction(found := find(path)) or inspect.ismethod(found)
        else None
        for path in paths
        if shown.issuperset(path.partition(":")[2].split("."))
    }


def flags():
    return {
        name: {
            flag: list(getattr(p.type, "choices", ()))
            for p in subcommand.params
            for flag in p.opts + p.secondary_opts
        }
        for name, subcommand in command.commands.items()
    }


if __name__ == "__main__":
    sections = [
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        + "\n }"
        for title, part in {"names": names(), "flags": flags()}.items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
