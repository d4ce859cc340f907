"""Checkpoints: single `.npz` files, written whole or not at all.

Beside `state` (JSON, with the format version), format 2 has each variable under its path:
    model/PATH                   the weights and the dropout seeds, as `parts_by_path` names them
    optimizer/mean/PATH          Adam's running means for that weight, or Muon's momentum
    optimizer/square/PATH
    optimizer/NAME               its scalars, and `loss_scale/NAME` for those of mixed_float16
    running_mean/model/PATH      the weights' mean so far, if the run keeps one
"""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError, TrainingError
from keras_transformer.files import replacing_file
from keras_transformer.fitting.running_mean import RunningMean
from keras_transformer.keras_internals import adam_slots
from keras_transformer.model import Transformer
from keras_transformer.serialization.paths import parts_by_path
from keras_transformer.training import migrations
from keras_transformer.training.budget import RunState
from keras_transformer.training.reporting import say

FORMAT_VERSION = 2
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


class Checkpoints:
    """The latest `keep` checkpoints in `folder`, for their mean.

    To fall back on, at least two stay, and so does the latest whose weights were seen to be sound.
    Each also holds the weights of `running_mean`, once that has any.
    """

    def __init__(self, folder: Path, keep: int, running_mean: RunningMean | None = None) -> None:
        self.folder, self.keep, self.running_mean = folder, keep, running_mean
        self._damaged: list[Path] = []

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob(f"checkpoint-{'[0-9]' * 10}.npz"))

    def save(self, model: Transformer, state: RunState) -> None:
        """Add a checkpoint, and only then delete the oldest. Weights must be finite."""
        arrays: dict[str, Any] = {name: v.numpy() for name, v in _variables(model).items()}
        if self.running_mean is not None and self.running_mean.weights:
            arrays |= dict(zip(_mean_keys(model), self.running_mean.weights, strict=True))
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError("a weight is NaN or infinite")
        header = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(state)})
        with replacing_file(self.folder / f"checkpoint-{state.step:010d}.npz") as path:
            np.savez(path, state=header, **arrays)
        for path in self._damaged:
            if _step_of(path) != state.step:
                _set_aside(path, "damaged")
        self._damaged.clear()
        sound = [path for path in self.paths() if _step_of(path) <= state.sound_step]
        for old in set(self.paths()[: -max(2, self.keep)]) - set(sound[-1:]):
            old.unlink()

    def restore(self, model: Transformer) -> RunState:
        """Load the latest whole checkpoint into a compiled model. With none, the state is new."""
        for path in reversed(self.paths()):
            if (arrays := _read(path)) is None:
                self._damaged.append(path)
                continue
            try:
                state, variables = _contents(arrays, model)
                if (mean := self.running_mean) is not None:
                    mean.step, keys = state["step"], _mean_keys(model)
                    mean.weights = [arrays.pop(key) for key in keys] if keys[0] in arrays else []
                if set(arrays) != {"state", *variables}:
                    raise ValueError("it holds another model")
                for name, variable in variables.items():
                    variable.assign(arrays[name])
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"Cannot resume from {path}: {error}. Move it away, or choose another --output."
                ) from error
            for damaged in self._damaged:
                say(f"Warning: {damaged} is damaged. Going back to the checkpoint before it.")
            return RunState(**{"sound_step": state["step"]} | state)
        if self._damaged:
            raise InputError(
                f"Cannot resume from {', '.join(map(str, self._damaged))}: damaged, and there is "
                "no other checkpoint. Move it away to start from step 0, or choose another "
                "--output, with --init to start from the best model."
            )
        return RunState()

    def average(self, model: Transformer) -> tuple[list[np.ndarray], int]:
        """Each weight's mean over the latest whole checkpoints, and the number of those."""
        sums: dict[int, Any] = {id(weight): 0.0 for weight in model.weights}
        count = 0
        for arrays in filter(None, map(_read, self.paths()[-self.keep :])):
            count += 1
            for name, variable in _contents(arrays, model)[1].items():
                if id(variable) in sums:
                    sums[id(variable)] += arrays[name]
        return [total / max(count, 1) for total in sums.values()], count

    def after_divergence(self, state: RunState, cause: str, writes: bool) -> TrainingError:
        """Set aside the checkpoints that may be ruined, and give the error that ends the run."""
        sound = [path for path in self.paths() if _step_of(path) <= state.sound_step]
        for path in self.paths()[len(sound) :] if writes else ():
            _set_aside(path, "diverged")
        return TrainingError(
            f"Training diverged at step {state.step}: {cause}. Run again with a lower "
            "--learning-rate or with --clip-norm. The run then goes on from step "
            f"{_step_of(sound[-1]) if sound else 0}, before the loss rose."
        )


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("checkpoint-"))


def _set_aside(path: Path, why: str) -> None:
    path.replace(path.with_name(f"{why}-{path.name}"))


def _read(path: Path) -> dict[str, np.ndarray] | None:
    """All of a checkpoint, or None if it is damaged. Each array has a checksum."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    return None
            file.seek(0)
            with np.load(file) as arrays:
                return dict(arrays) if "state" in arrays else None
        except (*_DAMAGE, OSError):
            return None


def _contents(arrays: Any, model: Transformer) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state in a checkpoint, and the variables of `model` under that checkpoint's keys."""
    state = json.loads(str(arrays["state"]))
    version = state.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError("a later release wrote it")
    return state, _variables(model) if version > 1 else migrations.variables_by_position(model)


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


def _mean_keys(model: Transformer) -> list[str]:
    keys = {id(variable): key for key, variable in _variables(model).items()}
    return [f"running_mean/{keys[id(weight)]}" for weight in model.weights]
