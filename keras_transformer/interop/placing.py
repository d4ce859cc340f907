"""Copying a checkpoint's tensors into a model's variables."""

import warnings
from typing import Any

import numpy as np


def merge_copies(tensors: dict[str, np.ndarray], names: list[str]) -> None:
    """Keep, under the first of `names`, the one matrix that is stored under any or all of them."""
    copies = {name: tensors.pop(name) for name in names if name in tensors}
    for first, matrix in list(copies.items())[:1]:
        tensors[names[0]] = matrix
        if stale := [name for name, x in copies.items() if not np.array_equal(x, matrix)]:
            warnings.warn(
                f"config.json ties {' and '.join(stale)} to {first}, but the stored values differ. "
                f"Using {first}.",
                stacklevel=2,
            )


def assign(places: dict[str, Any], tensors: dict[str, np.ndarray]) -> list[str]:
    """Give each variable the tensor of its name, or say everything that does not fit.

    PyTorch stores a kernel as `[outputs, inputs]`, and Keras as `[inputs, outputs]`.
    """
    both = places.keys() & tensors.keys()
    values = {n: tensors[n].T if places[n].name == "kernel" else tensors[n] for n in both}
    faults = {
        "missing": places.keys() - both,
        "unknown": tensors.keys() - both,
        "wrongly shaped": {name for name in both if values[name].shape != places[name].shape},
    }
    reasons = [
        f"{len(x)} tensors are {fault}, such as {min(x)}" for fault, x in faults.items() if x
    ]
    for name in () if reasons else both:
        places[name].assign(values[name].astype("float32", copy=False))
    return reasons
