"""Comparisons with PyTorch, and the exports in their own runtimes."""

import json
import os

import keras
import numpy as np
import pytest
from helpers import MODEL, PHRASES, ROOT, SMALL, python, random_batch, small_model

import keras_transformer as kt

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")


def pytorch_weights(model):
    state = {}
    for side in ("encoder", "decoder"):
        stack = getattr(model, side)
        parts = {f"{side}.norm": stack.final_norm} if stack.final_norm else {}
        for index, layer in enumerate(stack.layers):
            prefix = f"{side}.layers.{index}"
            attentions, norms = {"self_attn": layer.self_attention}, [layer.self_attention_norm]
            if side == "decoder":
                attentions["multihead_attn"] = layer.cross_attention
                norms.append(layer.cross_attention_norm)
            for name, attention in attentions.items():
                kernels, biases = zip(
                    *(w.get_weights() for w in (attention.wq, attention.wk, attention.wv)),
                    strict=True,
                )
                state[f"{prefix}.{name}.in_proj_weight"] = np.concatenate(kernels, axis=1).T
                state[f"{prefix}.{name}.in_proj_bias"] = np.concatenate(biases)
                parts[f"{prefix}.{name}.out_proj"] = attention.dense
            parts |= {
                f"{prefix}.norm{i}": n for i, n in enumerate([*norms, layer.feed_forward_norm], 1)
            }
            parts |= {
                f"{prefix}.linear1": layer.feed_forward.inner,
                f"{prefix}.linear2": layer.feed_forward.outer,
            }
        for name, part in parts.items():
            weight, state[f"{name}.bias"] = part.get_weights()
            state[f"{name}.weight"] = weight.T
    return {name: torch.tensor(array) for name, array in state.items()}


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_the_stacks_match_nn_transformer(norm_first, activation):
    model = small_model(layers=2, norm_first=norm_first, activation=activation)
    theirs = torch.nn.Transformer(
        16,
        2,
        2,
        2,
        24,
        0.0,
        activation,
        layer_norm_eps=1e-6,
        batch_first=True,
        norm_first=norm_first,
    )
    if not norm_first:  # PyTorch adds a last norm that the paper does not have
        theirs.encoder.norm = theirs.decoder.norm = None
    theirs.load_state_dict(pytorch_weights(model))

    (source, target), _ = random_batch()
    x, y = (
        torch.tensor(s.embedding(ids).numpy())
        for s, ids in ((model.encoder, source), (model.decoder, target))
    )
    memory = theirs.encoder(x, src_key_padding_mask=torch.tensor(source == 0))
    output = theirs.decoder(
        y,
        memory,
        tgt_mask=torch.tensor(np.tri(6) == 0),
        memory_key_padding_mask=torch.tensor(source == 0),
    )
    encoded = model.encoder(source)
    for ours, expected, ids in (
        (encoded, memory, source),
        (model.decoder(target, encoded)[0], output, target),
    ):
        np.testing.assert_allclose(
            ours.numpy()[ids != 0], expected.detach()[ids != 0], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_the_same_logits_and_training_on_keras_other_backends(backend, tmp_path):
    model, language_model = (
        small_model(layers=2, dropout_rate=0.0),
        kt.LanguageModel(1, 16, 2, 24, 12, norm_first=True),
    )
    (source, target), labels = random_batch()
    expected = [model((source, target)), language_model(target), model.encoder(source)]
    model.save(tmp_path / "a.keras")
    language_model.save(tmp_path / "b.keras")
    script = """
import json, os, keras, keras_transformer as kt
from helpers import random_batch
assert keras.backend.backend() == os.environ["KERAS_BACKEND"]
x, y = random_batch()
a, b = (keras.models.load_model(f"{FOLDER}/{name}.keras") for name in "ab")
outputs = [t.tolist() for t in (a(x), b(x[1]), a.encoder(x[0]))]
a.compile(keras.optimizers.SGD(0.1), kt.SmoothedCrossentropy(), metrics=[kt.TokenAccuracy()])
print(json.dumps([outputs, a.fit(x, y, epochs=4, verbose=0).history]))
"""
    there = {"cwd": ROOT / "tests", "env": os.environ | {"KERAS_BACKEND": backend}}
    outputs, history = json.loads(python("-c", f"FOLDER = {str(tmp_path)!r}{script}", **there))
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, atol=1e-4)
    model.compile(
        keras.optimizers.SGD(0.1), kt.SmoothedCrossentropy(), metrics=[kt.TokenAccuracy()]
    )
    for name, values in model.fit((source, target), labels, epochs=4, verbose=0).history.items():
        np.testing.assert_allclose(history[name], values, atol=1e-4)


@pytest.mark.parametrize(
    ("format", "file"), [("ctranslate2", "model.bin"), ("litert", "model.tflite")]
)
def test_an_export_gives_the_greedy_text_in_its_own_runtime(
    format, file, translator, cli, tmp_path
):
    texts = [*PHRASES, " ", "7", f"  {PHRASES[0].upper()}"]
    expected, agreement = translator.translate(texts, 1), {}
    for name, flags in (("float32", []), ("int8", ["--quantize=int8"])):
        assert cli("export", MODEL, tmp_path / name, "--format", format, *flags)[0] == 0
        output = python(ROOT / "examples" / f"call_{format}.py", tmp_path / name, *texts, "May 👍")
        *lines, with_span = output.splitlines()
        assert with_span.count("👍") == 1  # CTranslate2's search may put it elsewhere than ours
        agreement[name] = np.mean(np.array(lines) == expected)
    assert agreement["float32"] == 1 and agreement["int8"] > 0.7
    assert (tmp_path / "int8" / file).stat().st_size < 0.8 * (
        tmp_path / "float32" / file
    ).stat().st_size


@pytest.mark.parametrize(
    "options",
    [
        {"tie_embeddings": "none", "output_bias": True, "activation": "gelu"},
        {"norm_first": True, "norm_epsilon": 0.1},
        {"rotary": True, "rotary_base": 100, "sinusoid_layout": "none"},
        {"rotary": True, "norm_first": True},
    ],
)
def test_ctranslate2_scores_as_we_do(options, translator, tmp_path):
    import ctranslate2

    tokenizer = translator.tokenizer
    model = small_model(tokenizer.vocab_size, layers=2, **options)
    kt.Translator(model, tokenizer).export(tmp_path, "ctranslate2")
    source, labels = tokenizer.encode(PHRASES[:2])
    pieces = ([[tokenizer.vocabulary[i] for i in ids[:-1]]] for ids in (source, labels))
    [result] = ctranslate2.Translator(str(tmp_path)).score_batch(*pieces)
    logits = model((np.array([source]), np.array([[2, *labels[:-1]]])))[0].numpy()
    logits[:, :3] = -np.inf
    expected = torch.tensor(logits).log_softmax(-1)[range(len(labels)), labels]
    np.testing.assert_allclose(result.log_probs, expected, atol=1e-3)


def test_litert_quantises_a_large_vocabulary(tmp_path):
    """Only a large one takes the fast top-k, whose tables the converter might quantise."""
    tokenizer = kt.Tokenizer.train((text for pair in kt.demo_pairs(3000) for text in pair), 2048)
    translator = kt.Translator(small_model(tokenizer.vocab_size), tokenizer)
    translator.export(tmp_path, "litert", quantize="int8", max_length=4)
    assert python(ROOT / "examples" / "call_litert.py", tmp_path, "May 1").strip()


def test_tensorboard_and_xla(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    pairs = [pair for pair in kt.demo_pairs(900) if len(pair[0]) < 20]
    kt.train(pairs, tmp_path, **SMALL, steps=10, tensorboard=True, xla=True)
    events = EventAccumulator(str(tmp_path / "training" / "tensorboard")).Reload()
    assert [event.step for event in events.Tensors("val_bleu")] == [2, 4, 6, 8, 10]
