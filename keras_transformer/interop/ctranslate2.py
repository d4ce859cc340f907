"""A model for CTranslate2, which has its own implementation of the layers."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.interop.export_folder import Parts, export_folder, write_sentencepiece_models
from keras_transformer.layers.overrides import custom_classes

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "silu": "SWISH"}
_IDLE_DEPTH = 4


def write(parts: Parts, folder: Path, quantize: str | None = None) -> None:
    """Export to `folder`, with float32 or int8 weights."""
    model, tokenizer = parts.model, parts.tokenizer
    layer = model.encoder.layers[0]
    activation = getattr(layer.activation, "__name__", repr(layer.activation))
    reasons = [f"it would lose the subclass {name}" for name in custom_classes(model)]
    if activation not in _ACTIVATIONS or not layer.activation.__module__.startswith("keras."):
        reasons.append(f"it has no activation {activation}")
    both = _rotary(layer) and model.encoder.embedding.sinusoid_layout != "none"
    if both and not layer.norm_first:
        reasons.append("it can add sinusoids to rotary positions only with `norm_first`")
    if reasons:
        raise InputError(
            f"CTranslate2 cannot run this model: {'; '.join(reasons)}. Export a SavedModel."
        )

    specs = import_extra("ctranslate2", "ctranslate2").specs
    with export_folder(parts, folder) as temporary:
        spec = specs.TransformerSpec.from_config(
            (len(model.encoder.layers), len(model.decoder.layers)),
            layer.num_heads,
            pre_norm=layer.norm_first,
            activation=getattr(specs.Activation, _ACTIVATIONS[activation]),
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
        spec.validate()
        spec.optimize(quantization=quantize)
        spec.save(str(temporary))
        write_sentencepiece_models(tokenizer, temporary)


def _rotary(layer: Any) -> float | None:
    """The base of the layer's rotary positions, if it has those."""
    config = layer.self_attention.get_config()
    return config.get("rotary_base") if config.get("rotary") else None


def _output_bias(parts: Parts) -> np.ndarray:
    """The model's bias, which here must also rule out the tokens that our search never produces."""
    tokenizer, own = parts.tokenizer, parts.model.output_projection.bias
    bias = np.zeros(tokenizer.vocab_size, "float32") if own is None else own.numpy().copy()
    bias[[tokenizer.pad_id, tokenizer.bos_id, tokenizer.unk_id]] = -1e4
    return bias


def _fill_stack(spec: Any, embedding_spec: Any, stack: Any) -> None:
    embedding_spec.weight = stack.embedding.embeddings.numpy()
    spec.position_encodings.encodings = stack.embedding.sinusoids
    layer_spec, base = type(spec.layer[0]), _rotary(stack.layers[0])
    if base:  # a `rotary_dim` of 0 turns all of each head
        rotary = {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": base}
        spec.layer = [layer_spec(**rotary) for _ in stack.layers]
    if stack.final_norm is not None:
        _fill_norm(spec.layer_norm, stack.final_norm)
    for target, layer in zip(spec.layer, stack.layers, strict=True):
        attention = layer.self_attention
        _fill_linear(target.self_attention.linear[0], attention.wq, attention.wk, attention.wv)
        _fill_linear(target.self_attention.linear[1], attention.dense)
        _fill_norm(target.self_attention.layer_norm, layer.self_attention_norm)
        if layer.causal:
            attention = layer.cross_attention
            _fill_linear(target.attention.linear[0], attention.wq)
            _fill_linear(target.attention.linear[1], attention.wk, attention.wv)
            _fill_linear(target.attention.linear[2], attention.dense)
            _fill_norm(target.attention.layer_norm, layer.cross_attention_norm)
        _fill_linear(target.ffn.linear_0, layer.feed_forward.inner)
        _fill_linear(target.ffn.linear_1, layer.feed_forward.outer)
        _fill_norm(target.ffn.layer_norm, layer.feed_forward_norm)
    if base and stack.embedding.sinusoid_layout != "none":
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


def _fill_linear(spec: Any, *layers: Any) -> None:
    """CTranslate2 stores `[outputs, inputs]`, and joins projections of the same input."""
    spec.weight = np.ascontiguousarray(np.concatenate([np.array(x.kernel).T for x in layers]))
    spec.bias = np.concatenate([layer.bias.numpy() for layer in layers])


def _fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.gamma.numpy(), norm.beta.numpy()
