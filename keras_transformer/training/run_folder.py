"""The output of a run: a model folder, with what it takes to resume in `training/`."""

import contextlib
import json
import shutil
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from keras_transformer.errors import InputError
from keras_transformer.files import UNFINISHED, contents, require_writable, write_file
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import migrations
from keras_transformer.training.presets import flag
from keras_transformer.training.reporting import say

FORMAT_VERSION = 3
_LOCK, _PREPARATION = "keras-transformer.lock", "preparation.json"
_DESCRIBED = {
    "training_corpus": "the training corpus",
    "validation_corpus": "the validation corpus",
    "init": "the model of --init",
    "tokenizer": "the given tokenizer",
    "transforms": "the list of `transforms`",
}


class Record(NamedTuple):
    """What run.json holds beside its format version."""

    identity: dict[str, Any]  # what must not change when the run is resumed
    chosen: dict[str, Any]  # the values of the recipe that the user did not give
    parts: int  # of a batch, computed side by side. The dropout's draws depend on that


class RunFolder:
    """The folder `path`, which is new, empty, or the output of an earlier start of the same run."""

    def __init__(self, path: Path) -> None:
        self.path, self.training = path, path / "training"
        self._record = self.training / "run.json"

    @property
    def started(self) -> bool:
        """Whether a run has got far enough here to be resumed."""
        return self.has_checkpoint or (self._record.exists() and self.has_model)

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a step to go on from."""
        return any(self.training.glob(f"checkpoint-{'[0-9]' * 10}.npz"))

    @property
    def has_model(self) -> bool:
        """Whether a validation has kept a model."""
        return (self.path / "model.keras").exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock even if this process is killed."""
        existed = self.path.exists()
        if existed and not self._is_ours():
            raise InputError(
                f"{self.path} holds something other than a training run. Choose a new or empty "
                "folder for --output."
            )
        require_writable(self.path)
        self.training.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.training / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is training in {self.path}. Wait for it, or choose another --output."
            ) from None
        try:
            for folder in (self.path, self.training):
                for leftover in filter(Path.is_file, folder.glob(f"{UNFINISHED}*")):
                    leftover.unlink()
            yield
        finally:
            if not self._record.exists():  # bad input leaves nothing behind
                shutil.rmtree(self.training, ignore_errors=True)
            lock.release()  # only now can Windows delete the lock's file
            for folder in [self.training] if existed else [self.training, self.path]:
                with contextlib.suppress(OSError):  # it is not empty, or gone
                    folder.rmdir()

    def _is_ours(self) -> bool:
        if not self.path.is_dir():
            return False
        names = set(contents(self.path))
        if self._record.is_file():
            return b'"keras_transformer_run"' in self._record.read_bytes()
        if names == {"training"} and self.training.is_dir():  # killed while it read the corpus
            inside = {entry.name for entry in self.training.iterdir()}
            return not inside or _LOCK in inside
        return not names

    def begin(self, record: Record, tokenizer: Tokenizer, preparation: Preparation) -> None:
        """Store what it takes to resume, unless the run is being resumed from a checkpoint."""
        if self.has_checkpoint:
            return
        if self.started:
            say(
                f"There is no checkpoint in {self.training}, so training starts from step 0. "
                f"The model in {self.path} stays until a better one replaces it."
            )
        else:
            tokenizer.save(self.training)
        preparation.save(self.training)
        values = {"keras_transformer_run": FORMAT_VERSION, **record._asdict()}
        write_file(self._record, json.dumps(values, indent=2) + "\n")

    def record(self, preset: str, start_width: int | None) -> Record:
        """What `begin` stored, in today's form. An upgrade may need the request's two values."""
        try:
            values = json.loads(self._record.read_bytes())
        except ValueError as error:
            raise InputError(
                f"Cannot resume: {self._record} is damaged ({error}). Choose another --output, "
                "with --init to start from this model."
            ) from error
        version = values.pop("keras_transformer_run")
        if version > FORMAT_VERSION:
            raise InputError(
                f"A later release started the run in {self.path}. Upgrade to resume it."
            )
        if version < FORMAT_VERSION:
            values = migrations.upgrade_record(values, preset, start_width)
        return Record(**values)

    def preparation(self) -> Preparation | None:
        """What `begin` stored, if it did."""
        return Preparation.load(self.training) if (self.training / _PREPARATION).exists() else None

    def check(
        self, recorded: dict[str, Any], now: dict[str, Any], but: Container[str] = ()
    ) -> None:
        """Refuse to resume if the run's identity has changed, in other values than `but`."""
        changed = [x for x in recorded | now if recorded.get(x) != now.get(x) and x not in but]
        changes = [
            f"{_DESCRIBED[name]} has changed"
            if name in _DESCRIBED
            else f"{flag(name)} was {recorded.get(name)}, not {now.get(name)}"
            for name in changed
            if name != "batch_tokens" or self.has_checkpoint  # the first step may not have fitted
        ]
        if changes:
            raise InputError(
                f"Cannot resume the run in {self.path}: {'; '.join(changes)}. Undo that, or choose "
                "another --output (with --init to start from this model)."
            )
