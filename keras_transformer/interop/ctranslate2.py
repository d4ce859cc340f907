"""A model for CTranslate2, which has its own implementation of the layers."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.interop.export_folder import Parts, export_folder
from keras_transformer.interop.sentencepiece_files import write_sentencepiece_models
from keras_transformer.layers import GatedFeedForward, RelativeAttention, RMSNorm, gelu_tanh
from keras_transformer.layers.encoder import Encoder
from keras_transformer.serialization.overrides import custom_classes
from keras_transformer.serialization.quantized import float_kernel, quantized_parts

_ACTIVATIONS = {
    keras.activations.relu: "RELU",
    keras.activations.gelu: "GELU",
    keras.activations.silu: "SWISH",
    gelu_tanh: "GELUTanh",
}
_IDLE_DEPTH = 4


def write(parts: Parts, folder: Path, quantize: str | None = None) -> None:
    """Export to `folder`, with float32 or int8 weights."""
    model, tokenizer = parts.model, parts.tokenizer
    reasons = [f"it would lose the subclass {name}" for name in custom_classes(model)]
    if not isinstance(model.encoder, Encoder):
        reasons.append("it has no encoder but the paper's")
    elif not reasons:
        reasons = _unsupported(model)
    if reasons:
        raise InputError(
            f"CTranslate2 cannot run this model: {'; '.join(reasons)}. Export a SavedModel."
        )

    specs, layer = import_extra("ctranslate2", "ctranslate2").specs, model.encoder.layers[0]
    with export_folder(parts, folder) as temporary:
        spec = specs.TransformerSpec.from_config(
            (len(model.encoder.layers), len(model.decoder.layers)),
            layer.num_heads,
            pre_norm=layer.norm_first,
            activation=getattr(specs.Activation, _ACTIVATIONS[layer.activation]),
            **_classes(layer),
        )
        _fill_stack(spec.encoder, spec.encoder.embeddings[0], model.encoder)
        _fill_stack(spec.decoder, spec.decoder.embeddings, model.decoder)
        spec.decoder.projection.weight = model.output_matrix.numpy()
        spec.decoder.projection.bias = _output_bias(parts)

        pieces, config = tokenizer.vocabulary, spec.config
        spec.register_source_vocabulary(pieces)
        spec.register_target_vocabulary(pieces)
        config.layer_norm_epsilon = layer.norm_epsilon
        config.add_source_eos = True
        config.unk_token, config.eos_token = pieces[tokenizer.unk_id], pieces[tokenizer.eos_id]
        config.bos_token = config.decoder_start_token = pieces[tokenizer.bos_id]
        _write_shortlist(parts, config, temporary)
        spec.validate()
        spec.optimize(quantization=quantize)
        spec.save(str(temporary))
        write_sentencepiece_models(tokenizer, temporary)


def _write_shortlist(parts: Parts, config: Any, folder: Path) -> None:
    """A vocabulary map with one rule, whose empty key allows its pieces for every source."""
    if parts.shortlist is None:
        return
    tokenizer = parts.tokenizer
    pieces = [tokenizer.vocabulary[i] for i in sorted({*parts.shortlist, *tokenizer.reserved_ids})]
    if "\t" in pieces:  # a map cannot name it, but always allows `bos_token`, which is not used
        config.bos_token = pieces.pop(pieces.index("\t"))
    if not set("".join(pieces)) & set(" \t\r\n"):
        (folder / "vmap.txt").write_bytes(f"\t{' '.join(pieces)}\n".encode())


def _unsupported(model: Any) -> list[str]:
    layer, other = model.encoder.layers[0], model.decoder.layers[0]
    ours, theirs = _settings(layer), _settings(other)
    reasons = [f"its two stacks must agree in {x}" for x in ours if ours[x] != theirs[x]]
    reasons += [f"it cannot read {x}" for x in {*quantized_parts(model).values()} - {"int8"}]
    if layer.activation not in _ACTIVATIONS:
        name = getattr(layer.activation, "__name__", repr(layer.activation))
        reasons.append(f"it has no activation {name}")
    if other.cross_attention.get_config().get("rotary"):
        reasons.append("it has no rotary positions in cross-attention")
    for stack in (model.encoder, model.decoder):
        absolute, rotary = _positions(stack).any(), _rotary(stack.layers[0])
        if rotary and absolute and not layer.norm_first:
            reasons.append("it can add sinusoids to rotary positions only with `norm_first`")
        if ours["relative_attention_bias"] and (absolute or rotary):
            reasons.append("it can add no other positions to those of RelativeAttention")
    return list(dict.fromkeys(reasons))


def _settings(layer: Any) -> dict[str, Any]:
    """What CTranslate2 takes once for the whole model."""
    names = ("d_model", "num_heads", "norm_first", "norm_epsilon", "activation")
    return {name: getattr(layer, name) for name in names} | _classes(layer)


def _classes(layer: Any) -> dict[str, Any]:
    """CTranslate2's switch for each of the classes that we ship."""
    return {
        "relative_attention_bias": isinstance(layer.self_attention, RelativeAttention),
        "ffn_glu": isinstance(layer.feed_forward, GatedFeedForward),
        "rms_norm": isinstance(layer.feed_forward_norm, RMSNorm),
    }


def _positions(stack: Any) -> np.ndarray:
    return np.array(stack.embedding.position_table())


def _rotary(layer: Any) -> float | None:
    """The base of the layer's rotary positions, if it has those."""
    config = layer.self_attention.get_config()
    return config.get("rotary_base") if config.get("rotary") else None


def _output_bias(parts: Parts) -> np.ndarray:
    """The model's bias, which here must also rule out the tokens that our search never produces."""
    tokenizer, own = parts.tokenizer, parts.model.output_projection.bias
    bias = np.zeros(tokenizer.vocab_size, "float32") if own is None else own.numpy().copy()
    unknown = [] if tokenizer.writes_unknown else [tokenizer.unk_id]
    bias[[tokenizer.pad_id, tokenizer.bos_id, *unknown]] = -1e4
    return bias


def _fill_stack(spec: Any, embedding_spec: Any, stack: Any) -> None:
    embedding, first = stack.embedding, stack.layers[0]
    embedding_spec.weight = np.array(embedding.embed_tokens(np.arange(embedding.vocab_size)))
    spec.scale_embeddings = False  # that has done it
    if hasattr(spec, "position_encodings"):
        spec.position_encodings.encodings = _positions(stack)
    layer_spec, base = type(spec.layer[0]), _rotary(first)
    options: dict[str, Any] = _classes(first)
    if base:  # a `rotary_dim` of 0 turns all of each head
        options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": base}
    spec.layer = [layer_spec(**options, head_dim=first.self_attention.depth) for _ in stack.layers]
    if stack.final_norm is not None:
        _fill_norm(spec.layer_norm, stack.final_norm)
    for target, layer in zip(spec.layer, stack.layers, strict=True):
        attention = layer.self_attention
        _fill_attention(target.self_attention.linear[0], attention, "wq", "wk", "wv")
        if isinstance(attention, RelativeAttention):
            target.self_attention.relative_attention_bias = attention.biases.numpy()
            target.self_attention.relative_attention_max_distance = np.int32(attention.max_distance)
        _fill_linear(target.self_attention.linear[1], attention.dense)
        _fill_norm(target.self_attention.layer_norm, layer.self_attention_norm)
        if layer.causal:
            attention = layer.cross_attention
            _fill_linear(target.attention.linear[0], attention.wq)
            _fill_attention(target.attention.linear[1], attention, "wk", "wv")
            _fill_linear(target.attention.linear[2], attention.dense)
            _fill_norm(target.attention.layer_norm, layer.cross_attention_norm)
        _fill_linear(target.ffn.linear_0, layer.feed_forward.inner)
        if isinstance(layer.feed_forward, GatedFeedForward):
            _fill_linear(target.ffn.linear_0_noact, layer.feed_forward.value)
        _fill_linear(target.ffn.linear_1, layer.feed_forward.outer)
        _fill_norm(target.ffn.layer_norm, layer.feed_forward_norm)
    if base and _positions(stack).any():
        spec.layer.insert(0, _idle_layer(layer_spec, stack))


def _idle_layer(layer_spec: Any, stack: Any) -> Any:
    """A narrow layer of zeros. With the norm first, it passes its input on unchanged.

    CTranslate2 adds the sinusoids only if a stack's first layer has no rotary positions.
    """
    idle, width = layer_spec(head_dim=_IDLE_DEPTH), stack.embedding.d_model
    narrow = stack.layers[0].num_heads * _IDLE_DEPTH
    shapes = [(idle.ffn.linear_0, narrow, width), (idle.ffn.linear_1, width, narrow)]
    attentions = [idle.self_attention, *([idle.attention] if stack.layers[0].causal else [])]
    for attention, counts in zip(attentions, ([3], [1, 2]), strict=False):
        shapes += [(x, n * narrow, width) for x, n in zip(attention.linear, counts, strict=False)]
        shapes.append((attention.linear[-1], width, narrow))
    for linear, *shape in shapes:
        linear.weight = np.zeros(shape, "float32")
    for part in (idle.ffn, *attentions):
        part.layer_norm.gamma, part.layer_norm.beta = np.ones((2, width), "float32")
    return idle


def _fill_linear(spec: Any, layer: Any) -> None:
    """CTranslate2 stores `[outputs, inputs]`."""
    spec.weight = np.ascontiguousarray(float_kernel(layer).T)
    if layer.use_bias:
        spec.bias = layer.bias.numpy()


def _fill_attention(spec: Any, attention: Any, *names: str) -> None:
    """It joins projections of the same input. Grouped keys are written out for each head."""

    def for_each_head(x: np.ndarray) -> np.ndarray:
        heads = x.reshape(-1, attention.depth, *x.shape[1:])
        return np.repeat(heads, attention.num_heads // len(heads), 0).reshape(-1, *x.shape[1:])

    layers = [getattr(attention, name) for name in names]
    spec.weight = np.concatenate([for_each_head(float_kernel(x).T) for x in layers]).copy("C")
    if layers[0].use_bias:
        spec.bias = np.concatenate([for_each_head(x.bias.numpy()) for x in layers])


def _fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma = norm.gamma.numpy()
    if not isinstance(norm, RMSNorm):
        spec.beta = norm.beta.numpy()
