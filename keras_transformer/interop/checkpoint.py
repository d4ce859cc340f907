"""The files of a model in Hugging Face's layout: fetching them, and reading its tensors."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # teaches NumPy the bfloat16 of many checkpoints
import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.files import PathLike

_SAFE, _PICKLED = "model.safetensors", "pytorch_model.bin"
_WEIGHTS = (_SAFE, f"{_SAFE}.index.json", _PICKLED, f"{_PICKLED}.index.json")


class Checkpoint:
    """A local folder, or a repository of the Hugging Face hub whose files come as they are used."""

    def __init__(self, name_or_folder: PathLike) -> None:
        self.name, self.is_local = str(name_or_folder), Path(name_or_folder).is_dir()
        if not (self.is_local or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.name)):
            raise InputError(
                f"{self.name} is neither a folder nor a name like google-t5/t5-small or "
                "Helsinki-NLP/opus-mt-en-de."
            )
        if self.file("config.json") is None:
            raise self.refusal(["it has no config.json"])
        self.config = self.json("config.json")

    def refusal(self, reasons: list[str]) -> InputError:
        """The error that gives all these reasons at once."""
        return InputError(f"Cannot import {self.name}: {'; '.join(reasons)}.")

    def file(self, name: str, required: bool = True) -> Path | None:
        """Where the file is, if the model has it."""
        if self.is_local:
            return path if (path := Path(self.name, name)).is_file() else None
        hub = import_extra("huggingface_hub", "pretrained")
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except (OSError, hub.errors.HfHubHTTPError) as error:
            if not required:  # offline, a file that was never there is not in the cache either
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name} is not a folder, and cannot be downloaded: {cause}"
            ) from error

    def lacks(self, *names: str) -> list[str]:
        """A reason to refuse the model for each of these files that it does not have."""
        return [f"it has no {name}" for name in names if self.file(name) is None]

    def read(self, name: str, required: bool = True) -> bytes:
        """The content of the file, which is empty if there is none."""
        return path.read_bytes() if (path := self.file(name, required)) else b""

    def json(self, name: str, required: bool = True) -> dict[str, Any]:
        """The same, of a JSON file."""
        data = self.read(name, required)
        try:
            return dict(json.loads(data)) if data else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: {name} is not a JSON object: {error}") from None

    def tensors(self) -> dict[str, np.ndarray]:
        """All weights as float32, from one file or from the shards that an index names."""
        for name in _WEIGHTS:
            if name == _PICKLED and not self.is_local:
                import_extra("torch", "pretrained")  # before the download
            if self.file(name, required=name == _WEIGHTS[-1]):
                break
        else:
            raise self.refusal([f"it has no {_SAFE} or {_PICKLED}"])
        shards = {name}
        if name.endswith(".json"):
            shards = set(self.json(name).get("weight_map", {}).values())
        tensors: dict[str, np.ndarray] = {}
        for shard in sorted(shards):
            if Path(shard).name != shard or (path := self.file(shard)) is None:
                raise self.refusal([f"it has no {shard}, which {name} names"])
            tensors |= _read_safetensors(path) if name.startswith(_SAFE) else _read_pickle(path)
        return tensors

    def metadata(self) -> dict[str, Any]:
        """Its origin, the licence that the model card's header names, and any licence file."""
        card, text = (
            self.read(name, required=False).decode("utf-8-sig", errors="replace")
            for name in ("README.md", "LICENSE")
        )
        named = re.search(r"^license:\s*(?:-\s+)?[\"']?([\w.+-]+)", card, re.MULTILINE)
        origin = Path(self.name).resolve().name if self.is_local else self.name
        found = {"source": origin, "license": named[1] if named else None}
        return found | ({"license_text": text} if text else {})


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    safetensors = import_extra("safetensors", "pretrained")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name).astype("float32", copy=False) for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    torch = import_extra("torch", "pretrained")
    try:  # `weights_only` never runs the pickle's code
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, IndexError):
        raise InputError(
            f"{path} is damaged, or holds more than weights. It was not loaded."
        ) from None
