"""The options and classes that make other architectures of our layers, alone and together."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import log_softmax, random_batch, randomize, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.layers.relative_attention import bucket_table
from keras_transformer.serialization.copying import copy_model

EVERYTHING = {
    "rotary": True,
    "num_kv_heads": 1,
    "head_dim": 6,
    "use_bias": False,
    "norm_first": True,
    "norm_cls": kt.RMSNorm,
    "feed_forward_cls": kt.GatedFeedForward,
    "activation": kt.gelu_tanh,
    "embedding_cls": kt.LearnedEmbedding,
    "attention_cls": kt.RelativeAttention,
    "attention_options": {"num_buckets": 8, "max_distance": 5},
    "tie_embeddings": "inputs",
    "max_seq_len": 12,
}
X = np.random.default_rng(0).normal(size=(2, 5, 8)).astype("float32")


class Nearby(kt.MultiHeadAttention):
    def score_bias(self, q, k):
        distance = self.query_positions(q)[:, None] - self.key_positions(k)
        return -0.5 * keras.ops.cast(keras.ops.abs(distance), q.dtype)


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


def stepwise(model, source, steps):
    """Greedy search by whole passes."""
    ids = np.full((len(source), 1), 2)
    for _ in range(steps):
        logits = np.array(model((source, ids)))[:, -1]
        logits[:, [2] if model.pad_id is None else [0, 2]] = -np.inf
        ids = np.c_[ids, logits.argmax(-1)]
    return ids[:, 1:]


def test_grouped_keys_and_a_score_bias_follow_the_formula():
    layer = built(Nearby(8, 4, num_kv_heads=2, head_dim=3, use_bias=False), X, X, X)
    wq, wk, wv, wo = layer.get_weights()
    heads = []
    for head in range(4):
        own, shared = slice(3 * head, 3 * head + 3), slice(3 * (head // 2), 3 * (head // 2) + 3)
        scores = X @ wq[:, own] @ (X @ wk[:, shared]).swapaxes(1, 2) / 3**0.5
        scores -= 0.5 * np.abs(np.arange(5)[:, None] - np.arange(5))
        heads.append(np.exp(log_softmax(scores)) @ X @ wv[:, shared])
    np.testing.assert_allclose(layer(X, X, X)[0], np.concatenate(heads, -1) @ wo, atol=1e-5)
    with pytest.raises(ValueError, match="`num_kv_heads` must divide"):
        kt.MultiHeadAttention(8, 4, num_kv_heads=3)


def test_the_small_classes_follow_their_formulas():
    norm = built(kt.RMSNorm(0.1), X)
    expected = X / np.sqrt((X**2).mean(-1, keepdims=True) + 0.1) * norm.gamma.numpy()
    np.testing.assert_allclose(norm(X), expected, atol=1e-5)
    assert np.allclose(kt.RMSNorm(dtype="mixed_float16")(np.full((1, 4), 3e3, "float32")), 1)

    gated = built(kt.GatedFeedForward(8, 6, activation="sigmoid", use_bias=False), X)
    inner, outer, value = gated.get_weights()
    np.testing.assert_allclose(gated(X), X @ value / (1 + np.exp(-X @ inner)) @ outer, atol=1e-5)

    learned = built(kt.LearnedEmbedding(9, 8, 6), ids := np.array([[4, 0, 7]]))
    tokens, positions = learned.get_weights()
    np.testing.assert_allclose(learned(ids, start=2), tokens[ids] + positions[2:5], atol=1e-6)


@given(st.integers(2, 32), st.integers(33, 300), st.booleans())
def test_buckets_are_exact_nearby_and_never_fall_with_distance(half, max_distance, causal):
    table = bucket_table(2 * half, max_distance, causal)
    earlier, later = table[max_distance::-1], table[max_distance + 1 :]
    count = 2 * half if causal else half
    assert list(earlier[: count // 2]) == list(range(count // 2))
    assert (np.diff(earlier) >= 0).all() and earlier[-1] == count - 1
    assert list(later) == ([0] * max_distance if causal else list(earlier[1:] + half))


@pytest.mark.slow
def test_all_options_hold_together_in_fit_the_cache_a_file_and_an_export(tmp_path):
    model, (x, y) = small_model(**EVERYTHING), random_batch()
    assert not any("bias" in w.name.replace("biases", "") for w in model.weights)
    assert isinstance(model.decoder.final_norm, kt.RMSNorm)
    before = model.get_weights()
    model.compile(kt.FusedAdam(0.01), kt.SmoothedCrossentropy(0))
    expected = -np.take_along_axis(log_softmax(model(x)), y[..., None], -1)[y != 0].mean()
    assert model.evaluate(x, y, verbose=0) == pytest.approx(expected, abs=1e-4)
    model.fit(x, y, verbose=0)
    assert all(np.any(a != b) for a, b in zip(before, model.get_weights(), strict=True))

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(x), model(x), atol=1e-6)
    kt.export_generator(loaded, tmp_path / "export", 2, max_length=9)
    found = tf.saved_model.load(str(tmp_path / "export"))(x[0])["ids"]
    np.testing.assert_array_equal(found, stepwise(model, x[0], 9))

    cache = kt.KeyValueCache()
    model.decode(x[1], model.encoder(x[0]), cache=cache)
    entries = cache.self_attention.entries + cache.cross_attention.entries
    assert {(t.shape[1], t.shape[3]) for pair in entries for t in pair} == {(1, 6)}


@pytest.mark.filterwarnings("error:The model with")
def test_a_users_classes_compose_with_the_options(tmp_path):
    classes = {"attention_cls": Nearby, "norm_cls": keras.layers.LayerNormalization}
    model, (x, _) = small_model(rotary=True, num_kv_heads=1, **classes), random_batch()
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    found = kt.generate(loaded, x[0], 2, max_length=6).ids
    np.testing.assert_array_equal(found, stepwise(model, x[0], 6))


def test_without_a_pad_id_every_token_counts():
    model, (x, y) = small_model(pad_id=None), random_batch()
    model.compile("sgd", kt.SmoothedCrossentropy(0))
    expected = -np.take_along_axis(log_softmax(model(x)), y[..., None], -1).mean()
    assert model.evaluate(x, y, verbose=0) == pytest.approx(expected, abs=1e-4)
    short, longer = (model((np.array([row]), x[1][:1])) for row in ([5, 6], [5, 6, 0]))
    assert np.abs(short - longer).max() > 1e-2
    found = kt.generate(model, [[5, 6], [5, 6, 0]], 2, max_length=5).ids
    expected = [stepwise(model, np.array([row]), 5)[0] for row in ([5, 6], [5, 6, 0])]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_int8_holds_through_saving_copying_and_decoding(tmp_path):
    model, (x, _) = small_model(), random_batch()
    before = np.array(model(x))
    kt.generate(model, x[0], 2, max_length=4)  # a graph that reads the float kernels
    model.quantize("int8")
    assert {w.dtype for w in model.weights if w.name == "kernel"} == {"int8"}
    logits = np.array(model(x))
    assert 0 < np.abs(logits - before).max() < 0.1 * np.abs(before).max()
    model.save(tmp_path / "model.keras")
    for other in (keras.models.load_model(tmp_path / "model.keras"), copy_model(model)):
        assert [w.dtype for w in other.weights] == [w.dtype for w in model.weights]
        np.testing.assert_allclose(other(x), logits, atol=1e-5)
    ids, scores = kt.generate(model, x[0], 2, max_length=1)
    own = np.take_along_axis(log_softmax(logits[:, 0]), ids.numpy(), 1)[:, 0]
    np.testing.assert_allclose(scores, own, atol=1e-3)


def test_int8_passes_over_unused_layers_but_not_an_unbuilt_model():
    model = kt.LanguageModel(1, 16, 2, 24, 12)
    with pytest.raises(ValueError, match="no weights yet"):
        model.quantize("int8")
    model.build()
    model.quantize("int8")
    assert [w.dtype for w in model.weights if w.name == "kernel"] == ["int8"] * 6


@pytest.mark.parametrize("compiled", [False, True])
def test_a_translator_saves_its_adapters_merged(translator, compiled, tmp_path):
    tuned = kt.Translator(copy_model(translator.model), translator.tokenizer)
    layer = tuned.model.decoder.layers[0].cross_attention.wv
    layer.enable_lora(2, b_initializer="ones")
    if compiled:
        tuned.model.compile("sgd", kt.SmoothedCrossentropy())
    tuned.save(tmp_path / "model")
    loaded = kt.Translator.load(tmp_path / "model").model
    assert len(loaded.trainable_weights) == len(translator.model.weights)
    np.testing.assert_allclose(loaded.decoder.layers[0].cross_attention.wv.kernel, layer.kernel)


def speech_encoder():
    frames = keras.Input((None, 3))
    x = keras.layers.GRU(5, return_sequences=True)(keras.layers.Masking()(frames))
    return keras.Model(frames, x)


def picture_encoder():
    layers = keras.layers
    return keras.Sequential([layers.Flatten(), layers.Dense(10), layers.Reshape((2, 5))])


@pytest.mark.parametrize(
    ("make", "shape"), [(speech_encoder, (6, 3)), (picture_encoder, (4, 4, 2))]
)
@pytest.mark.filterwarnings("error:The model with")
@pytest.mark.slow
def test_any_layer_can_be_the_encoder(make, shape, tmp_path):
    (_, target), y = random_batch()
    source = np.random.default_rng(0).normal(size=(9, *shape)).astype("float32")
    options = {"attention_cls": Nearby} if make is picture_encoder else {}
    model = kt.Transformer(1, 16, 2, 24, target_vocab_size=12, encoder=make(), **options)
    model.compile("adam", kt.SmoothedCrossentropy(0))
    model.fit((source, target), y, verbose=0)
    logits = randomize(model)((source, target))
    expected = -np.take_along_axis(log_softmax(logits), y[..., None], -1)[y != 0].mean()
    assert model.evaluate((source, target), y, verbose=0) == pytest.approx(expected, abs=1e-4)

    model.save(tmp_path / "model.keras")
    loaded, expected = keras.models.load_model(tmp_path / "model.keras"), stepwise(model, source, 5)
    if make is speech_encoder:  # its mask hides the silence
        source = np.pad(source, [(0, 0), (0, 3), (0, 0)])
    np.testing.assert_array_equal(kt.generate(loaded, source, 2, max_length=5).ids, expected)
    kt.export_generator(loaded, tmp_path / "export", 2, max_length=5)
    served = tf.saved_model.load(str(tmp_path / "export")).signatures["serving_default"]
    np.testing.assert_array_equal(served(source=source)["ids"], expected)


def test_a_recurrent_encoder_hides_its_padding():
    layers, target = keras.layers, np.array([[2, 5]])
    both_ways = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    frames = np.random.default_rng(0).normal(size=(1, 3, 3)).astype("float32")
    for encoder in (speech_encoder(), keras.Sequential([layers.Masking(), both_ways])):
        model = kt.Transformer(1, 16, 2, 24, target_vocab_size=12, encoder=encoder)
        plain, padded = (model((np.pad(frames, [(0, 0), (0, n), (0, 0)]), target)) for n in (0, 3))
        np.testing.assert_allclose(padded, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"encoder": lambda size: kt.Encoder(1, 16, 4, 24, size)}, "agree in num_heads"),
        ({"encoder": lambda size: kt.PositionalEmbedding(size, 16)}, "no encoder but"),
        ({"attention_options": lambda _: {"rotary": True}}, "in cross-attention"),
    ],
)
def test_what_ctranslate2_would_compute_differently_is_refused(
    translator, options, named, tmp_path
):
    size = translator.tokenizer.vocab_size
    model = small_model(size, **{name: make(size) for name, make in options.items()})
    with pytest.raises(kt.InputError, match=named):
        kt.Translator(model, translator.tokenizer).export(tmp_path, "ctranslate2")


def test_an_export_refuses_a_quantisation_that_it_cannot_read(translator, tmp_path):
    model = small_model(translator.tokenizer.vocab_size)
    model.quantize("float8")
    for format, named in (("ctranslate2", "cannot read float8"), ("litert", "the original")):
        with pytest.raises(kt.InputError, match=named):
            kt.Translator(model, translator.tokenizer).export(tmp_path, format)


@pytest.mark.slow
def test_a_translator_with_its_own_encoder_is_fine_tuned(translator, tmp_path):
    size = translator.tokenizer.vocab_size
    encoder = keras.Sequential([keras.layers.Embedding(size, 8, mask_zero=True)])
    start = kt.Translator(small_model(size, encoder=encoder), translator.tokenizer)
    start.save(tmp_path / "start")
    pairs, options = kt.demo_pairs(60), {"steps": 3, "keep_best": "loss", "batch_tokens": 256}
    tuned = kt.train(
        pairs, tmp_path / "run", valid_pairs=pairs[:4], init=tmp_path / "start", **options
    )
    sides = list(zip(*pairs[:4], strict=True))
    assert sum(tuned.score(*sides)) > sum(start.score(*sides))


def test_an_encoder_must_give_a_sequence():
    model = kt.Transformer(1, 16, 2, 24, None, 12, encoder=keras.layers.Conv2D(4, 2))
    with pytest.raises(ValueError, match=r"one tensor \[batch, S, width\]"):
        model((np.ones((1, 4, 4, 1), "float32"), np.ones((1, 2), "int32")))
