"""Converting a T5 model in Hugging Face's layout into this package's layers.

T5 is the paper's model with the norm first, RMS norms, no biases and relative positions. It leaves
out the paper's two scale factors, so those are undone in the weights.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_transformer.interop.checkpoint import Checkpoint
from keras_transformer.interop.placing import assign, merge_copies
from keras_transformer.interop.tokenizer_json import to_sentencepiece
from keras_transformer.layers import (
    FeedForward,
    GatedFeedForward,
    RelativeAttention,
    RMSNorm,
    gelu_tanh,
)
from keras_transformer.model import Transformer
from keras_transformer.text.tokenizers.t5 import T5Tokenizer

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": gelu_tanh, "silu": "silu"}
_SIZES = ("vocab_size", "d_model", "d_kv", "d_ff", "num_layers", "num_heads")
_SPECIAL_IDS = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": 1}
_EMBEDDINGS = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
_BIASES = "{}.block.{}.layer.0.SelfAttention.relative_attention_bias.weight"


def convert(
    checkpoint: Checkpoint, source_prefix: str
) -> tuple[Transformer, T5Tokenizer, dict[str, Any]]:
    """Return the model, its tokenizer, and the prefixes of its tasks, if it names any."""
    config = checkpoint.config
    kind = config.get("feed_forward_proj", "relu")
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    if reasons := _unsupported(config, activation):
        raise checkpoint.refusal(reasons)
    tokenizer = _tokenizer(checkpoint, source_prefix)
    tensors = checkpoint.tensors()
    # transformers 5 writes `tie_word_embeddings: true` for every T5, and this key beside it.
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    model = Transformer(
        config["num_layers"],
        config["d_model"],
        config["num_heads"],
        config["d_ff"],
        config["vocab_size"],
        config["vocab_size"],
        config.get("n_positions", 512),
        config.get("dropout_rate", 0.1),
        num_decoder_layers=config.get("num_decoder_layers"),
        head_dim=config["d_kv"],
        use_bias=False,
        norm_first=True,
        norm_cls=RMSNorm,
        norm_epsilon=config.get("layer_norm_epsilon", 1e-6),
        attention_cls=RelativeAttention,
        attention_options={
            "num_buckets": config.get("relative_attention_num_buckets", 32),
            "max_distance": config.get("relative_attention_max_distance", 128),
        },
        sinusoid_layout="none",
        feed_forward_cls=GatedFeedForward if kind.startswith("gated-") else FeedForward,
        activation=_ACTIVATIONS[activation],
        tie_embeddings="all" if scaled else "inputs",
    )
    model.build()
    if reasons := assign(dict(_places(model)), _rescaled(model, tensors, config)):
        raise checkpoint.refusal(reasons)
    tasks = (config.get("task_specific_params") or {}).values()
    prefixes = [task["prefix"].strip() for task in tasks if "prefix" in task]
    return model, tokenizer, {"task_prefixes": prefixes} if prefixes else {}


def _unsupported(config: dict[str, Any], activation: str) -> list[str]:
    reasons = [
        f"{name} is {config[name]}, not {needed}"
        for name, needed in _SPECIAL_IDS.items()
        if config.get(name) not in (None, needed)
    ]
    if absent := [x for x in _SIZES if not isinstance(config.get(x), int) or config[x] < 1]:
        reasons.append(f"config.json does not give {', '.join(absent)}")
    if activation not in _ACTIVATIONS:
        reasons.append(f"its activation is {activation}, not one of {', '.join(_ACTIVATIONS)}")
    return reasons


def _tokenizer(checkpoint: Checkpoint, source_prefix: str) -> T5Tokenizer:
    size = checkpoint.config["vocab_size"]
    name = "spiece.model" if checkpoint.file("spiece.model", required=False) else "tokenizer.json"
    if checkpoint.file(name) is None:
        raise checkpoint.refusal(["it has no spiece.model or tokenizer.json"])
    try:
        is_json = name == "tokenizer.json"
        model = to_sentencepiece(checkpoint.json(name)) if is_json else checkpoint.read(name)
        tokenizer = T5Tokenizer(model, size, source_prefix)
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise checkpoint.refusal([f"{name} is no tokenizer of T5's ({error})"]) from error
    faults = {
        f"has more pieces than vocab_size={size}": tokenizer.vocab_size > size,
        "does not start with <pad> and </s>": (tokenizer.pad_id, tokenizer.eos_id) != (0, 1),
        "spells rare characters in bytes": tokenizer.has_bytes,
    }
    if reasons := [f"{name} {fault}" for fault, holds in faults.items() if holds]:
        raise checkpoint.refusal(reasons)
    return tokenizer


def _rescaled(
    model: Transformer, tensors: dict[str, np.ndarray], config: dict[str, Any]
) -> dict[str, np.ndarray]:
    """The tensors with which our formulas give T5's results."""
    tied = model.output_projection.tied
    merge_copies(tensors, _EMBEDDINGS + ["lm_head.weight"] * tied)
    # Old checkpoints hold a table for cross-attention too, which was never used.
    tensors.pop("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", None)
    if "shared.weight" in tensors:
        if not tied and config.get("tie_word_embeddings"):
            tensors.setdefault("lm_head.weight", tensors["shared.weight"])
        # We multiply embeddings by √d_model. A tied T5 divides its output by that instead.
        tensors["shared.weight"] = tensors["shared.weight"] / config["d_model"] ** 0.5
    for name in [name for name in tensors if name.endswith(".q.weight")]:
        tensors[name] = tensors[name] * config["d_kv"] ** 0.5  # we divide the scores by this
    for side in ("encoder", "decoder"):  # all layers start with the first one's biases
        for index in range(1, len(getattr(model, side).layers)):
            if (first := _BIASES.format(side, 0)) in tensors:
                tensors.setdefault(_BIASES.format(side, index), tensors[first])
    return tensors


def _places(model: Transformer) -> Iterator[tuple[str, Any]]:
    yield "shared.weight", model.encoder.embedding.embeddings
    if not model.output_projection.tied:
        yield "lm_head.weight", model.output_projection.matrix
    for side in ("encoder", "decoder"):
        stack = getattr(model, side)
        yield f"{side}.final_layer_norm.weight", stack.final_norm.gamma
        for index, layer in enumerate(stack.layers):
            yield _BIASES.format(side, index), layer.self_attention.biases
            for number, (name, linears, norm) in enumerate(_sublayers(layer)):
                path = f"{side}.block.{index}.layer.{number}"
                yield f"{path}.layer_norm.weight", norm.gamma
                yield from ((f"{path}.{name}.{k}.weight", x.kernel) for k, x in linears.items())


def _sublayers(layer: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    def linears(attention: Any) -> dict[str, Any]:
        return {"q": attention.wq, "k": attention.wk, "v": attention.wv, "o": attention.dense}

    yield "SelfAttention", linears(layer.self_attention), layer.self_attention_norm
    if layer.causal:
        yield "EncDecAttention", linears(layer.cross_attention), layer.cross_attention_norm
    network = layer.feed_forward
    gated = isinstance(network, GatedFeedForward)
    inner = {"wi_0": network.inner, "wi_1": network.value} if gated else {"wi": network.inner}
    yield "DenseReluDense", inner | {"wo": network.outer}, layer.feed_forward_norm
