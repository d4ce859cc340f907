"""Checkpoints: single `.npz` files, written whole or not at all.

Beside `state` (JSON, with the format version), format 2 has each variable under its path:
    model/PATH                   the weights and the dropout seeds, as `parts_by_path` names them
    optimizer/mean/PATH          Adam's running means for that weight, or Muon's momentum
    optimizer/square/PATH
    optimizer/NAME               its scalars, and `loss_scale/NAME` for those of mixed_float16

Format 1 has them by position: `weights/N` in the order of `model.weights`, and `training/N` for the
seeds and then the optimiser's variables. The tests' stored runs hold the layers to that order.
"""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError, TrainingError
from keras_transformer.files import replacing_file
from keras_transformer.keras_internals import adam_slots
from keras_transformer.layers.paths import parts_by_path
from keras_transformer.model import Transformer
from keras_transformer.training.budget import RunState

FORMAT_VERSION = 2


class Checkpoints:
    """The latest `keep` checkpoints in `folder`."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("checkpoint-*.npz"))

    def save(self, model: Transformer, state: RunState) -> None:
        """Add a checkpoint, and only then delete the oldest."""
        arrays: dict[str, Any] = {name: v.numpy() for name, v in _variables(model).items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise diverged(state.step)
        header = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(state)})
        with replacing_file(self.folder / f"checkpoint-{state.step:010d}.npz") as path:
            np.savez(path, state=header, **arrays)
        for old in self.paths()[: -self.keep]:
            old.unlink()

    def restore(self, model: Transformer) -> RunState:
        """Load the latest checkpoint into a compiled model. With none, the state is a new one."""
        if not self.paths():
            return RunState()
        path = self.paths()[-1]
        try:
            with np.load(path) as arrays:
                state, variables = _contents(arrays, model)
                if set(arrays) != {"state", *variables}:
                    raise ValueError("it holds another model")
                for name, variable in variables.items():
                    variable.assign(arrays[name])
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"Cannot resume from {path}: {error}. Move it away, or choose another --output."
            ) from error
        return RunState(**state)

    def average(self, model: Transformer) -> list[np.ndarray]:
        """The mean of each weight of `model` over the latest checkpoints."""
        paths = self.paths()[-self.keep :]
        means: dict[int, Any] = {id(weight): 0.0 for weight in model.weights}
        for path in paths:
            with np.load(path) as arrays:
                for name, variable in _contents(arrays, model)[1].items():
                    if id(variable) in means:
                        means[id(variable)] += arrays[name] / len(paths)
        return list(means.values())


def diverged(step: int) -> TrainingError:
    """The error for a loss or a weight that is no longer finite."""
    return TrainingError(
        f"Training diverged at step {step}: the loss or a weight is NaN or infinite. The last good "
        "model and checkpoint are kept. Run again with a lower --learning-rate or with --clip-norm."
    )


def _contents(arrays: Any, model: Transformer) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state in a checkpoint, and the variables of `model` under that checkpoint's keys."""
    state = json.loads(str(arrays["state"]))
    version = state.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError("a later release wrote it")
    return state, _variables(model) if version > 1 else _variables_by_position(model)


def _variables(model: Transformer) -> dict[str, Any]:
    parts = {p: v for p, v in parts_by_path(model).items() if isinstance(v, keras.Variable)}
    variables = {f"model/{path}": variable for path, variable in parts.items()}
    optimizer: Any = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    trained = set(map(id, model.trainable_weights))
    for path, weight in parts.items():
        if id(weight) in trained:
            mean, square = adam_slots(optimizer, weight)
            variables |= {f"optimizer/mean/{path}": mean, f"optimizer/square/{path}": square}
    for prefix, owner in (("optimizer", optimizer), ("loss_scale", model.optimizer)):
        named = set(map(id, variables.values()))
        variables |= {f"{prefix}/{v.name}": v for v in owner.variables if id(v) not in named}
    return variables


def _variables_by_position(model: Transformer) -> dict[str, Any]:
    weights = set(map(id, model.weights))
    others = [v for v in model.variables if id(v) not in weights] + list(model.optimizer.variables)
    named = {f"weights/{index}": weight for index, weight in enumerate(model.weights)}
    return named | {f"training/{index}": variable for index, variable in enumerate(others)}
