"""Checkpoints: single `.npz` files, written whole or not at all.

Format 1 has `state` (JSON, with the format version), `weights/N` in the order of `model.weights`,
and `training/N`: the dropout seeds, then the optimiser's variables.
"""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError, TrainingError
from keras_transformer.files import replacing_file
from keras_transformer.training.budget import RunState

FORMAT_VERSION = 1


class Checkpoints:
    """The latest `keep` checkpoints in `folder`."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("checkpoint-*.npz"))

    def save(self, model: Any, state: RunState) -> None:
        """Add a checkpoint, and only then delete the oldest."""
        arrays: dict[str, Any] = {name: v.numpy() for name, v in _variables(model).items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise diverged(state.step)
        header = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(state)})
        with replacing_file(self.folder / f"checkpoint-{state.step:010d}.npz") as path:
            np.savez(path, state=header, **arrays)
        for old in self.paths()[: -self.keep]:
            old.unlink()

    def restore(self, model: Any) -> RunState:
        """Load the latest checkpoint into a compiled model. With none, the state is a new one."""
        if not self.paths():
            return RunState()
        path, variables = self.paths()[-1], _variables(model)
        try:
            with np.load(path) as arrays:
                state = json.loads(str(arrays["state"]))
                if state.pop("format_version") > FORMAT_VERSION:
                    raise ValueError("a later release wrote it")
                if len(arrays) != len(variables) + 1:
                    raise ValueError("it holds another model")
                for name, variable in variables.items():
                    variable.assign(arrays[name])
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"Cannot resume from {path}: {error}. Move it away, or choose another --output."
            ) from error
        return RunState(**state)

    def average(self, num_weights: int) -> list[np.ndarray]:
        """The mean of each weight over the latest checkpoints."""
        paths = self.paths()[-self.keep :]
        means: list[Any] = [0.0] * num_weights
        for path in paths:
            with np.load(path) as arrays:
                means = [mean + arrays[f"weights/{i}"] / len(paths) for i, mean in enumerate(means)]
        return means


def diverged(step: int) -> TrainingError:
    """The error for a loss or a weight that is no longer finite."""
    return TrainingError(
        f"Training diverged at step {step}: the loss or a weight is NaN or infinite. The last good "
        "model and checkpoint are kept. Run again with a lower --learning-rate or with --clip-norm."
    )


def _variables(model: Any) -> dict[str, Any]:
    weights = set(map(id, model.weights))
    others = [v for v in model.variables if id(v) not in weights] + list(model.optimizer.variables)
    named = {f"weights/{index}": weight for index, weight in enumerate(model.weights)}
    return named | {f"training/{index}": variable for index, variable in enumerate(others)}
