"""Which of Hugging Face's Marian tensors goes where in a `Transformer`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_transformer.interop.placing import assign, merge_copies
from keras_transformer.model import Transformer

# The one tied embedding is stored under any or all of these names.
_EMBEDDINGS = (
    "model.shared.weight",
    "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
    "lm_head.weight",
)


def load_weights(model: Transformer, tensors: dict[str, np.ndarray]) -> list[str]:
    """Copy `tensors` into `model`, or say everything about them that does not fit."""
    tensors = {
        name if name.startswith(("model.", "lm_head.", "final_")) else f"model.{name}": tensor
        for name, tensor in tensors.items()
    }
    reasons = []
    merge_copies(tensors, list(_EMBEDDINGS))
    for side in ("encoder", "decoder"):
        ours = model.encoder.embedding.sinusoids
        theirs = tensors.pop(f"model.{side}.embed_positions.weight", ours)
        if theirs.shape != ours.shape or np.abs(theirs - ours).max() > 1e-2:
            reasons.append(f"its {side} positions are not sinusoids")
    bias = tensors.get("final_logits_bias", np.zeros(model.output_projection.vocab_size))
    tensors["final_logits_bias"] = bias.reshape(-1)
    return reasons + assign(dict(_places(model)), tensors)


def _places(model: Transformer) -> Iterator[tuple[str, Any]]:
    yield _EMBEDDINGS[0], model.encoder.embedding.embeddings
    yield "final_logits_bias", model.output_projection.bias
    for side in ("encoder", "decoder"):
        for index, layer in enumerate(getattr(model, side).layers):
            for name, sublayer in _sublayers(layer).items():
                weight, bias = sublayer.weights
                yield f"model.{side}.layers.{index}.{name}.weight", weight
                yield f"model.{side}.layers.{index}.{name}.bias", bias


def _sublayers(layer: Any) -> dict[str, Any]:
    attentions = {"self_attn": (layer.self_attention, layer.self_attention_norm)}
    if layer.causal:
        attentions["encoder_attn"] = layer.cross_attention, layer.cross_attention_norm
    sublayers = {
        "fc1": layer.feed_forward.inner,
        "fc2": layer.feed_forward.outer,
        "final_layer_norm": layer.feed_forward_norm,
    }
    for name, (attention, norm) in attentions.items():
        sublayers |= {
            f"{name}.q_proj": attention.wq,
            f"{name}.k_proj": attention.wk,
            f"{name}.v_proj": attention.wv,
            f"{name}.out_proj": attention.dense,
            f"{name}_layer_norm": norm,
        }
    return sublayers
