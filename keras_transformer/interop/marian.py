"""Converting a Marian (OPUS-MT) model in Hugging Face's layout into this package's layers."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.files import PathLike
from keras_transformer.interop.marian_weights import load_weights
from keras_transformer.model import Transformer
from keras_transformer.text.marian_tokenizer import MarianTokenizer

_FILES = ("config.json", "vocab.json", "source.spm", "target.spm")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_ACTIVATIONS = {"swish": "silu", "silu": "silu", "relu": "relu", "gelu": "gelu"}
_SIZES = (
    *("d_model", "vocab_size", "max_position_embeddings", "encoder_layers", "decoder_layers"),
    *("encoder_attention_heads", "decoder_attention_heads", "encoder_ffn_dim", "decoder_ffn_dim"),
)
# The value that we need, and the one that Hugging Face assumes where a configuration has none.
_SWITCHES = {
    "model_type": ("marian", None),
    "scale_embedding": (True, False),
    "share_encoder_decoder_embeddings": (True, True),
    "tie_word_embeddings": (True, True),
    "static_position_embeddings": (True, True),
    "normalize_before": (False, False),
    "normalize_embedding": (False, False),
    "add_final_layer_norm": (False, False),
    "separate_vocabs": (False, False),
}


def load_marian(name_or_folder: PathLike) -> tuple[Transformer, MarianTokenizer, dict[str, Any]]:
    """Return the model, its tokenizer, and its origin and licence."""
    local = Path(name_or_folder).is_dir()
    folder = Path(name_or_folder) if local else _download(str(name_or_folder))
    config, ids = (_read_json(folder / name) for name in ("config.json", "vocab.json"))
    config |= {
        "separate_vocabs": _read_json(folder / "tokenizer_config.json").get(
            "separate_vocabs", False
        )
    }
    if reasons := _missing_files(folder) + _unsupported(config, ids):
        raise InputError(f"Cannot import {name_or_folder}: {'; '.join(reasons)}.")
    try:
        tokenizer = MarianTokenizer.load(folder)
    except RuntimeError as error:
        raise InputError(
            f"{folder}: source.spm or target.spm is no SentencePiece model."
        ) from error

    model = Transformer(
        config["encoder_layers"],
        config["d_model"],
        config["encoder_attention_heads"],
        config["encoder_ffn_dim"],
        config["vocab_size"],
        config["vocab_size"],
        config["max_position_embeddings"],
        config.get("dropout", 0.1),
        num_decoder_layers=config["decoder_layers"],
        attention_dropout_rate=config.get("attention_dropout", 0.0),
        activation=_ACTIVATIONS[config.get("activation_function", "gelu")],
        norm_epsilon=1e-5,
        tie_embeddings="all",
        output_bias=True,
        sinusoid_layout="concatenated",
        pad_id=tokenizer.pad_id,
    )
    model.build()
    path = next(folder / name for name in _WEIGHT_FILES if (folder / name).exists())
    load_weights(model, _read_tensors(path), path)
    origin = folder.resolve().name if local else str(name_or_folder)
    return model, tokenizer, {"source": origin, **_licence(folder)}


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise InputError(f"{name} is neither a folder nor a name like Helsinki-NLP/opus-mt-en-de.")
    hub = import_extra("huggingface_hub", "marian")

    def fetch(file: str, required: bool = True) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except (OSError, hub.errors.HfHubHTTPError) as error:
            if not required:  # offline, a file that was never there is not in the cache either
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"{name} is not a folder, and cannot be downloaded: {cause}"
            ) from error

    if (config := fetch("config.json")) is None:
        raise InputError(f"Cannot import {name}: it has no config.json.")
    for file in (*_FILES, "tokenizer_config.json", "README.md", "LICENSE"):
        fetch(file, required=file in _FILES)
    if _read_json(config).get("model_type") == "marian":
        _ = fetch(_WEIGHT_FILES[0], required=False) or fetch(_WEIGHT_FILES[1])
    return config.parent


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


def _missing_files(folder: Path) -> list[str]:
    missing = [name for name in _FILES if not (folder / name).exists()]
    if not any((folder / name).exists() for name in _WEIGHT_FILES):
        missing.append(" or ".join(_WEIGHT_FILES))
    return [f"it has no {name}" for name in missing]


def _unsupported(config: dict[str, Any], ids: dict[str, int]) -> list[str]:
    if config.keys() == {"separate_vocabs"}:  # there is no config.json to judge
        return []
    reasons = [
        f"{name} is {config.get(name, default)}, not {needed}"
        for name, (needed, default) in _SWITCHES.items()
        if config.get(name, default) != needed
    ]
    if absent := [
        name for name in _SIZES if not isinstance(config.get(name), int) or config[name] < 1
    ]:
        reasons.append(f"config.json does not give {', '.join(absent)}")
    if (activation := config.get("activation_function", "gelu")) not in _ACTIVATIONS:
        reasons.append(f"activation_function is {activation}, not one of {', '.join(_ACTIVATIONS)}")
    for first, second in [
        ("encoder_attention_heads", "decoder_attention_heads"),
        ("encoder_ffn_dim", "decoder_ffn_dim"),
        ("vocab_size", "decoder_vocab_size"),
        ("pad_token_id", "decoder_start_token_id"),
    ]:
        if config.get(second) not in (None, config.get(first)):
            reasons.append(f"{second} is {config[second]}, unlike {first} ({config.get(first)})")
    if not ids:
        return reasons
    if set(ids.values()) != set(range(len(ids))) or len(ids) != config.get("vocab_size"):
        reasons.append(
            f"vocab.json does not number vocab_size={config.get('vocab_size')} pieces from 0"
        )
    for piece, name in {"<pad>": "pad_token_id", "</s>": "eos_token_id", "<unk>": None}.items():
        if piece not in ids or config.get(name or "", ids[piece]) != ids[piece]:
            reasons.append(f"vocab.json has no {piece}" + (f" at {name}" if name else ""))
    return reasons


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".safetensors":
        safetensors = import_extra("safetensors", "marian")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from None
    torch = import_extra("torch", "torch")
    try:
        tensors = torch.load(
            path, map_location="cpu", weights_only=True
        )  # never runs the pickle's code
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, IndexError):
        raise InputError(
            f"{path} is damaged, or holds more than weights. It was not loaded."
        ) from None


def _licence(folder: Path) -> dict[str, str | None]:
    """The licence that the model card's header names, and the text of a licence file."""
    card, text = (
        path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        for path in (folder / "README.md", folder / "LICENSE")
    )
    named = re.search(r"^license:\s*(?:-\s+)?[\"']?([\w.+-]+)", card, re.MULTILINE)
    return {"license": named[1] if named else None} | ({"license_text": text} if text else {})
