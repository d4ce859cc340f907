"""The output of a run: a model folder, with what it takes to resume in `training/`."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_transformer.errors import InputError
from keras_transformer.files import UNFINISHED, replacing_file
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training.presets import SWITCHED_OFF, flag

FORMAT_VERSION = 2  # format 1 has no recipe, and prepares no text
_LOCK = "keras-transformer.lock"
# What a run had that does not record these.
_UNRECORDED = SWITCHED_OFF | {
    "rotary": False,
    "made_pairs": 0.0,
    "lora_rank": None,
    "clean": False,
    "prepare": True,
    "weights": None,
}
_DIGESTS = {
    "training_corpus": "the training corpus",
    "validation_corpus": "the validation corpus",
    "init": "the model of --init",
}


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
        self.training.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.training / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is training in {self.path}. Wait for it, or choose another --output."
            ) from None
        with lock:
            for folder in (self.path, self.training):
                for leftover in filter(Path.is_file, folder.glob(f"{UNFINISHED}*")):
                    leftover.unlink()
            try:
                yield
            finally:
                if not self._record.exists():  # bad input leaves nothing behind
                    shutil.rmtree(self.training, ignore_errors=True)
                    if not existed:
                        self.path.rmdir()

    def _is_ours(self) -> bool:
        if not self.path.is_dir():
            return False
        names = {entry.name for entry in self.path.iterdir()}
        if self._record.is_file():
            return b'"keras_transformer_run"' in self._record.read_bytes()
        if names == {"training"} and self.training.is_dir():  # killed while it read the corpus
            inside = {entry.name for entry in self.training.iterdir()}
            return not inside or _LOCK in inside
        return not names

    def begin(
        self,
        identity: dict[str, Any],
        chosen: dict[str, Any],
        tokenizer: Tokenizer,
        preparation: Preparation,
        parts: int,
    ) -> None:
        """Record what makes this run the run it is, and what no flag gave of its recipe."""
        tokenizer.save(self.training)
        preparation.save(self.training)
        record = {"identity": identity, "chosen": chosen, "parts": parts}
        self._write_record({"keras_transformer_run": FORMAT_VERSION, **record})

    def begin_again(self, batch_tokens: int) -> None:
        """Record the batch size of a run that starts from step 0 once more."""
        record = self._read_record()
        record["identity"]["batch_tokens"] = batch_tokens
        self._write_record(record)

    def parts(self) -> int:
        """How many parts of a batch the run computes side by side. Its dropout depends on that."""
        return self._read_record().get("parts", 2)

    def chosen(self) -> dict[str, Any] | None:
        """What `begin` was given, or None for a run of format 1."""
        return self._read_record().get("chosen")

    def _write_record(self, record: dict[str, Any]) -> None:
        with replacing_file(self._record) as path:
            path.write_text(json.dumps(record, indent=2) + "\n")

    def _read_record(self) -> dict[str, Any]:
        try:
            record = json.loads(self._record.read_bytes())
        except ValueError as error:
            raise InputError(
                f"Cannot resume: {self._record} is damaged ({error}). Choose another --output, "
                "with --init to start from this model."
            ) from error
        if record["keras_transformer_run"] > FORMAT_VERSION:
            raise InputError(
                f"A later release started the run in {self.path}. Upgrade to resume it."
            )
        return record

    def check(self, identity: dict[str, Any]) -> None:
        """Refuse to resume with anything changed that `begin` recorded."""
        recorded = _UNRECORDED | self._read_record()["identity"]
        if not self.has_checkpoint:  # it may have run out of memory at its first step
            del recorded["batch_tokens"]
        changes = [
            f"{_DIGESTS[name]} has changed"
            if name in _DIGESTS
            else f"{flag(name)} was {old}, not {new}"
            for name, old in recorded.items()
            if old != (new := identity.get(name))
        ]
        if changes:
            raise InputError(
                f"Cannot resume the run in {self.path}: {'; '.join(changes)}. Undo that, or choose "
                "another --output (with --init to start from this model)."
            )
