"""One set of checks that every public layer must pass."""

import json

import keras
import numpy as np
import pytest

import keras_transformer as kt

# For each class: its arguments, its options, and which of the test's inputs it takes.
SIZES = (1, 8, 2, 12, 20)
OPTIONS = {"norm_first": True, "norm_epsilon": 1e-3, "activation": "gelu", "rotary": True}
LAYERS = {
    kt.MultiHeadAttention: ((8, 2), {"dropout_rate": 0.1}, ("x", "source", "source")),
    kt.FeedForward: ((8, 12), {"activation": "swish"}, ("x",)),
    kt.PositionalEmbedding: ((20, 8), {"sinusoid_layout": "concatenated"}, ("ids",)),
    kt.RelativeAttention: ((8, 2), {"num_kv_heads": 1, "head_dim": 6}, ("x", "source", "source")),
    kt.GatedFeedForward: ((8, 12), {"use_bias": False}, ("x",)),
    kt.LearnedEmbedding: ((20, 8), {"max_seq_len": 9}, ("ids",)),
    kt.RMSNorm: ((), {"epsilon": 1e-3}, ("x",)),
    kt.EncoderLayer: ((8, 2, 12), OPTIONS, ("x",)),
    kt.DecoderLayer: ((8, 2, 12), {"attention_dropout_rate": 0.1}, ("x", "source")),
    kt.Encoder: (SIZES, OPTIONS, ("ids",)),
    kt.Decoder: (SIZES, OPTIONS, ("ids", "source")),
    kt.Transformer: ((*SIZES, 20), {"tie_embeddings": "none", "output_bias": True}, ("both",)),
    kt.LanguageModel: (SIZES, OPTIONS, ("ids",)),
}
IDS = np.array([[5, 9, 4], [7, 6, 0], [8, 0, 0]])
SOURCE = np.array([[3, 4, 5, 6], [9, 0, 0, 0], [7, 8, 0, 0]])


def test_the_list_is_complete():
    public = [getattr(kt, name) for name in kt.__all__]
    assert {c for c in public if isinstance(c, type) and issubclass(c, keras.Layer)} == set(LAYERS)


def apply(layer, embedding, ids, source):
    inputs = {"ids": ids, "x": embedding(ids), "source": embedding(source), "both": (source, ids)}
    output = layer(*(inputs[name] for name in LAYERS[type(layer)][2]))
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("cls", LAYERS)
@pytest.mark.filterwarnings("error:.*mask")
def test_layer(cls, policy, tmp_path):
    arguments, options, _ = LAYERS[cls]
    layer = cls(*arguments, **options, dtype=policy)
    config = json.loads(json.dumps(layer.get_config()))
    assert json.loads(json.dumps(cls.from_config(config).get_config())) == config

    embedding = keras.layers.Embedding(20, 8, mask_zero=True, embeddings_initializer="he_normal")
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    symbolic = apply(layer, embedding, *inputs)
    eager = apply(layer, embedding, IDS, SOURCE)
    dtype = "float32" if issubclass(cls, keras.Model) else policy.removeprefix("mixed_")
    assert symbolic.dtype == eager.dtype.name == dtype
    assert symbolic.shape == (None, None, eager.shape[-1])
    assert {weight.dtype for weight in layer.weights} == {"float32"}
    np.testing.assert_array_equal(eager._keras_mask, IDS != 0)

    def pool(x):  # in Keras 3.10, its own layers drop the mask of an input that they must cast
        dtype = keras.backend.standardize_dtype(x.dtype)
        return keras.ops.cast(keras.layers.GlobalAveragePooling1D(dtype=dtype)(x), "float32")

    pooled = keras.layers.Concatenate()([pool(symbolic), pool(embedding(inputs[1]))])
    model = keras.Model(inputs, pooled)
    before = model([IDS, SOURCE])
    tolerance = 1e-5 if policy == "float32" else 5e-2
    np.testing.assert_allclose(before[:, :-8], pool(eager), atol=tolerance)
    padded = [np.pad(ids, [(0, 0), (0, 2)]) for ids in (IDS, SOURCE)]
    np.testing.assert_allclose(model(padded), before, atol=tolerance)

    weights = layer.get_weights()
    model.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=policy != "float32")
    loss = model.fit([IDS, SOURCE], np.ones(before.shape), verbose=0).history["loss"]
    assert np.isfinite(loss).all()
    moved = [np.abs(a - b).max() > 0 for a, b in zip(weights, layer.get_weights(), strict=True)]
    unmoved = [w.path for w, changed in zip(layer.weights, moved, strict=True) if not changed]
    assert moved and all(path.endswith("wk/bias") for path in unmoved)  # that has no gradient

    if policy == "float32":
        model.save(tmp_path / "model.keras")
        loaded = keras.models.load_model(tmp_path / "model.keras")
        np.testing.assert_allclose(loaded([IDS, SOURCE]), model([IDS, SOURCE]), atol=1e-6)
