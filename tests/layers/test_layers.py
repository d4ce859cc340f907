import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import log_softmax, randomize, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.layers import masks
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.linear import Linear, as_rows, from_rows
from keras_transformer.layers.normalization import LayerNorm
from keras_transformer.layers.rotary import rotate
from keras_transformer.serialization.overrides import custom_classes

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 6), st.sampled_from([1, 2, 4]))
def test_attention_matches_the_formula(batch, queries, keys, heads):
    q, k, v = normal(batch, queries, 6), normal(batch, keys, 5), normal(batch, keys, 7)
    hidden = rng.random((batch, 1, queries, keys)) < 0.4
    hidden[..., 0] = False
    layer = kt.MultiHeadAttention(8, heads)
    layer(q, k, v)
    output, weights = randomize(layer)(q, k, v, mask=hidden.astype("float32"))

    def dense(sublayer, x):
        return x @ sublayer.kernel.numpy() + sublayer.bias.numpy()

    results = []
    for head, columns in enumerate(np.split(np.arange(8), heads)):
        qh, kh, vh = (
            dense(*p)[..., columns] for p in ((layer.wq, q), (layer.wk, k), (layer.wv, v))
        )
        scores = qh @ kh.transpose(0, 2, 1) / np.sqrt(8 / heads)
        expected = np.exp(log_softmax(np.where(hidden[:, 0], -np.inf, scores)))
        np.testing.assert_allclose(weights[:, head], expected, atol=1e-5)
        results.append(expected @ vh)
    np.testing.assert_allclose(output, dense(layer.dense, np.concatenate(results, -1)), atol=1e-4)


@pytest.mark.parametrize("lead", [(), (2,), (2, 3)])
def test_scaled_dot_product_attention_takes_any_rank(lead):
    q, k, v = normal(*lead, 4, 8), normal(*lead, 4, 8), normal(*lead, 4, 5)
    output, weights = kt.scaled_dot_product_attention(q, k, v, kt.create_look_ahead_mask(4))
    scores = np.where(np.tri(4), q @ k.swapaxes(-1, -2) / 8**0.5, -np.inf)
    np.testing.assert_allclose(weights, np.exp(log_softmax(scores)), atol=1e-5)
    np.testing.assert_allclose(output, weights.numpy() @ v, atol=1e-5)


def test_rotary_attention_matches_complex_numbers():
    layer, x = kt.MultiHeadAttention(8, 2, rotary=True, rotary_base=50), normal(1, 5, 8)
    layer(x, x, x)
    _, weights = randomize(layer)(x, x, x)
    turns = np.exp(1j * np.arange(5)[:, None] * 50 ** -np.array([0, 0.5]))
    q, k = (layer.split_heads(w(x), 1).numpy() for w in (layer.wq, layer.wk))
    q, k = ((y[..., :2] + 1j * y[..., 2:]) * turns for y in (q, k))
    scores = (q @ k.conj().swapaxes(-1, -2)).real / 2
    np.testing.assert_allclose(weights, np.exp(log_softmax(scores)), atol=1e-5)
    with pytest.raises(ValueError, match="even depth"):
        kt.MultiHeadAttention(6, 2, rotary=True)
    decoder_layer = kt.DecoderLayer(8, 2, 8, rotary=True)
    attentions = decoder_layer.self_attention, decoder_layer.cross_attention
    assert [attention.get_config()["rotary"] for attention in attentions] == [True, False]


@pytest.mark.parametrize("position", [0, 3, 200])
def test_a_single_position_turns_as_a_complex_number_does(position):
    x = normal(3, 2, 1, 4)
    wanted = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * position * 50 ** -np.array([0, 0.5]))
    turned = rotate(tf.constant(x), tf.constant([position]), base=50)
    np.testing.assert_allclose(turned, np.concatenate([wanted.real, wanted.imag], -1), atol=1e-4)


@pytest.mark.parametrize("known", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("sizes", [(2, 3), (4, 1), (0, 3), (2, 0)])
def test_rows_get_their_axes_back_whichever_sizes_a_graph_knows(sizes, known):
    x = normal(*sizes, 6)
    spec = tf.TensorSpec([size if k else None for size, k in zip(sizes, known, strict=True)] + [6])
    halved = tf.function(lambda x: from_rows(as_rows(x)[:, :3], like=x), input_signature=[spec])
    np.testing.assert_array_equal(halved(x), x[..., :3], strict=True)


def test_positional_encoding():
    table = kt.positional_encoding(300, 10).numpy()
    assert table.shape == (1, 300, 10)
    angle = 257 / 10000 ** (4 / 10)
    np.testing.assert_allclose(table[0, 257, 4:6], [np.sin(angle), np.cos(angle)], atol=1e-6)
    halves = kt.positional_encoding(300, 10, layout="concatenated")
    np.testing.assert_array_equal(halves, np.concatenate([table[..., ::2], table[..., 1::2]], -1))
    x = kt.PositionalEmbedding(5, 16, dtype="mixed_bfloat16")(np.ones((1, 300), "int32"))
    assert np.abs(tf.cast(x[0, 256] - x[0, 257], tf.float32)).max() > 0.1


def test_mask_builders():
    source, combined, cross = kt.create_masks(np.array([[7, 0]]), np.array([[2, 5, 0]]))
    assert source.numpy().tolist() == cross.numpy().tolist() == [[[[0, 1]]]]
    assert combined.numpy().tolist() == [[[[0, 1, 1], [0, 0, 1], [0, 0, 1]]]]
    assert kt.create_padding_mask(np.array([[0, 9]]), pad_id=9).numpy().tolist() == [[[[0, 1]]]]


def test_every_form_of_a_mask_means_the_same():
    x, keep = normal(2, 3, 8), np.array([[True, True, False]] * 2)
    layer = kt.EncoderLayer(8, 2, 8)
    expected = layer(x[:, :2])
    square = np.repeat(keep[:, None], 3, axis=1)
    hidden = (~square).astype("float32")
    for mask in (keep, square, square[:, None], hidden[:, None], hidden[:, None, :1], hidden[0]):
        output = layer(x, mask=mask)
        np.testing.assert_allclose(output[:, :2], expected, atol=1e-5)
        assert (getattr(output, "_keras_mask", None) is not None) == (mask is keep)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3), "int32"),
        ((2, 1, 1, 3), "int32"),
        ((2, 3), "float32"),
        ((2, 3, 3), "float32"),
        ((3,), "bool"),
    ],
)
def test_doubtful_masks_are_refused(shape, dtype):
    x = normal(2, 3, 8)
    with pytest.raises(ValueError, match="cast"):
        kt.MultiHeadAttention(8, 2)(x, x, x, mask=np.ones(shape, dtype))


@pytest.mark.parametrize("low", [-1e9, -np.inf])
def test_an_additive_mask_is_refused_wherever_its_values_show(low):
    x, mask = normal(2, 3, 8), np.triu(np.full((3, 3), low, "float32"), 1)
    layer = kt.EncoderLayer(8, 2, 8)
    for attempt in (
        lambda: layer(x, mask=mask),
        lambda: kt.scaled_dot_product_attention(x, x, x, mask[None, None]),
        tf.function(lambda: layer(x, mask=mask)),
    ):
        with pytest.raises(ValueError, match="mask < 0"):
            attempt()
    graph = tf.function(lambda mask: layer(x, mask=mask))
    with pytest.raises(tf.errors.InvalidArgumentError, match="mask < 0"):
        graph(tf.constant(mask))
    expected = layer(x, mask=kt.create_look_ahead_mask(3))
    np.testing.assert_allclose(graph(tf.cast(mask < 0, "float32")), expected, atol=1e-5)


def test_a_bool_matrix_without_a_batch_is_one_row_for_each_query():
    x, keep = normal(4, 8), np.tri(4, dtype=bool)
    _, weights = kt.scaled_dot_product_attention(x, x, x, keep)
    expected = np.exp(log_softmax(np.where(keep, x @ x.T / 8**0.5, -np.inf)))
    np.testing.assert_allclose(weights, expected, atol=1e-5)
    for inputs, mask in [
        (x, np.stack([keep] * 2)),
        (x[None], keep),
        (x[None], keep[None, :, None]),
    ]:
        with pytest.raises(ValueError, match="more sentences or heads"):
            kt.scaled_dot_product_attention(inputs, inputs, inputs, mask)


def test_each_mask_is_read_once(monkeypatch):
    model, read = small_model(layers=3), []
    for name in ("read_mask", "read_mask_for"):
        original = getattr(masks, name)
        monkeypatch.setattr(masks, name, lambda *a, f=original: read.append(a) or f(*a))
    model((np.array([[4, 5, 0]]), np.array([[2, 0]])))
    assert len(read) == 3  # one for each use of attention


def test_an_override_of_a_language_models_decoder_output_holds_everywhere():
    class Negated(kt.LanguageModel):
        def decoder_output(self, inputs, training=None):
            return -super().decoder_output(inputs, training=training)

    model, plain, ids = (
        Negated(1, 8, 2, 8, 12),
        kt.LanguageModel(1, 8, 2, 8, 12),
        np.array([[2, 5]]),
    )
    logits, _ = model(ids), plain(ids)
    plain.set_weights(model.get_weights())
    np.testing.assert_allclose(logits, -plain(ids), atol=1e-6)
    model.compile(loss=kt.SmoothedCrossentropy(0))
    expected = -log_softmax(logits)[0, [0, 1], [2, 5]].mean()
    assert model.evaluate(ids, ids, verbose=0) == pytest.approx(expected, 1e-5)
    with pytest.warns(UserWarning, match="Negated"):
        [[token]], _ = kt.generate(model, ids, max_length=1)
    assert token == 1 + np.argmax(logits[0, -1, 1:])


@pytest.mark.parametrize("base", [kt.LanguageModel, kt.Transformer])
def test_dropout_holds_in_a_subclass_that_does_not_pass_training_on(base):
    class Halved(base):
        def call(self, inputs, training=None):
            return super().call(inputs) / 2

    ids, translates = np.array([[2, 5, 6]]), base is kt.Transformer
    model = Halved(1, 8, 2, 8, *[12] * (1 + translates))
    first, second = (model((ids, ids) if translates else ids, training=True) for _ in range(2))
    assert np.abs(first - second).max() > 1e-3


def test_an_explicit_mask_is_joined_with_the_keras_mask():
    embedding, layer = keras.layers.Embedding(10, 8, mask_zero=True), kt.EncoderLayer(8, 2, 8)
    x = embedding(np.array([[5, 9, 0]]))
    with kt.record_attention() as records:
        output = layer(x, mask=kt.create_look_ahead_mask(3))
    assert (records[-1][1].numpy()[0, 0] > 0).tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 0]]
    assert output._keras_mask.numpy().tolist() == [[True, True, False]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [1, 4])
def test_keras_masks_pass_through_encoder_layers(batch):
    layers = [kt.EncoderLayer(8, 2, 16), kt.EncoderLayer(8, 2, 16)]
    model = keras.Sequential(
        [
            keras.layers.Embedding(10, 8, mask_zero=True),
            *layers,
            keras.layers.GlobalAveragePooling1D(),
        ]
    )
    short, padded = (model(np.array([row] * batch)) for row in ([5, 9], [5, 9, 0, 0]))
    np.testing.assert_allclose(short, padded, atol=1e-5)


@pytest.mark.parametrize("pad_id", [0, 11])
def test_padding_changes_nothing(pad_id):
    model = small_model(layers=2, pad_id=pad_id)
    model.compile(
        "sgd",
        keras.losses.SparseCategoricalCrossentropy(True),
        metrics=["accuracy"],
        run_eagerly=True,
    )
    source, target = np.array([[4, 5, 6] + [pad_id] * 4]), np.array([[2, 7, 8, 9]])
    logits = model((source, target))
    labels = np.array([[*np.argmax(logits[0, :3, 1:11], -1) + 1, 3]])
    more = [
        np.pad(ids, [(0, 0), (0, 5)], constant_values=pad_id) for ids in (source, target, labels)
    ]
    with kt.record_attention() as records:
        np.testing.assert_allclose(model((more[0], more[1]))[:, :4], logits, atol=1e-5)
    assert len(records) == 6
    for layer, weights in records:
        assert not weights.numpy()[..., 4 if layer.causal else 3 :].any()
    expected = -np.take_along_axis(log_softmax(logits), labels[..., None], -1).mean()
    accuracy = np.mean(np.argmax(logits, -1) == labels)
    for s, t, y in ((source, target, labels), more):
        np.testing.assert_allclose(model.evaluate((s, t), y, verbose=0), [expected, accuracy], 1e-5)


def test_the_future_is_hidden_and_cross_attention_reads_self_attention():
    model, source = small_model(layers=2), np.array([[4, 5, 6]])
    first, second = np.array([[2, 5, 6, 7, 8, 9]]), np.array([[2, 5, 6, 7, 10, 9]])
    a, b = (model((source, target)).numpy() for target in (first, second))
    np.testing.assert_allclose(a[:, :4], b[:, :4], atol=1e-6)
    assert np.abs(a[:, 4] - b[:, 4]).max() > 1e-3
    a, b = (
        model.decoder(t, model.encoder(source))[1]["decoder_layer1_block2"] for t in (first, second)
    )
    assert np.abs(a[:, :, 5] - b[:, :, 5]).max() > 1e-4


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize(
    "loss", [kt.SmoothedCrossentropy(), keras.losses.SparseCategoricalCrossentropy(True)]
)
def test_a_row_of_padding_stays_finite(policy, loss):
    model = small_model(tie_embeddings="all", dtype=policy)
    ids = np.array([[4, 5, 3], [0, 0, 0]])
    with tf.GradientTape() as tape:
        logits = model((ids, ids), training=True)
        value = loss(ids, logits)
    assert logits.dtype == tf.float32
    for tensor in (logits, value, *tape.gradient(value, model.trainable_weights)):
        assert np.isfinite(tf.convert_to_tensor(tensor)).all()
    model.compile("sgd", loss, run_eagerly=True)
    assert np.isfinite(model.train_on_batch((ids, ids), ids))


def test_sizes_are_checked(tmp_path):
    model = kt.Transformer(1, np.int64(8), 2, 8, np.int64(12), np.int32(9), max_seq_len=4)
    ids = np.array([[8, 1, 1, 1]])
    assert model((ids, ids)).shape == (1, 4, 9)
    model.save(tmp_path / "numpy.keras")
    with pytest.raises(ValueError, match="max_seq_len=4"):
        model((np.ones((1, 5), "int32"), ids))
    with pytest.raises(ValueError, match="d_model=100, num_heads=8"):
        kt.Transformer(1, 100, 8, 8, 12, 12)
    with pytest.raises(ValueError, match="one vocabulary"):
        kt.Transformer(1, 8, 2, 8, 12, 13, tie_embeddings="all")
    with pytest.raises(ValueError, match="subclass of MultiHeadAttention"):
        kt.EncoderLayer(8, 2, 8, attention_cls=keras.layers.Dense)


@pytest.mark.parametrize(("tie", "matrices"), [("none", 3), ("target", 2), ("all", 1)])
def test_tied_embeddings(tie, matrices):
    model = small_model(vocab=13, tie_embeddings=tie)
    assert sum(weight.shape == (13, 16) for weight in model.weights) == matrices
    assert custom_classes(model) == []


@pytest.mark.parametrize(("preset", "millions"), [("base", 65), ("big", 213)])
def test_the_papers_parameter_counts(preset, millions):
    recipe = kt.PRESETS[preset]
    sizes = recipe.num_layers, recipe.d_model, recipe.num_heads, recipe.dff
    with keras.StatelessScope(initialize_variables=False):
        model = kt.Transformer(*sizes, 37_000, 37_000, tie_embeddings=recipe.tie_embeddings)
        model.build()
    keras.utils.clear_session(free_memory=False)
    assert model.count_params() == pytest.approx(millions * 1e6, rel=0.04)


def test_building_makes_the_weights_that_a_symbolic_call_makes(capsys):
    class Called(kt.MultiHeadAttention):  # a user's class is built by a call
        pass

    def built(attention_cls):
        keras.utils.set_random_seed(0)
        model = kt.Transformer(1, 8, 2, 8, 9, 9, attention_cls=attention_cls, name="model")
        model.build()
        return model

    plain, called = built(kt.MultiHeadAttention), built(Called)
    np.testing.assert_equal(*({w.path: w.numpy() for w in m.weights} for m in (plain, called)))
    plain.summary(expand_nested=True)
    summary = capsys.readouterr().out
    assert "layer_0" in summary and "?" not in summary and "unbuilt" not in summary


def test_vectors_need_no_embedding():
    frames = normal(2, 5, 3)
    frames[1, 3:] = 0
    masked = keras.layers.Masking()(frames)
    encoder = kt.Encoder(1, 8, 2, 8, input_vocab_size=None)
    np.testing.assert_allclose(encoder(masked)[1, :3], encoder(frames[1:, :3])[0], atol=1e-5)
    model = kt.Transformer(1, 8, 2, 8, None, 12)
    ids, scores = kt.generate(model, masked, bos_id=2, eos_id=3, beam_size=2)
    _, alone = kt.generate(model, frames[1:, :3], bos_id=2, eos_id=3, beam_size=2)
    assert ids.shape[0] == 2
    np.testing.assert_allclose(scores[1:], alone, atol=1e-5)


def test_the_padding_of_vectors_changes_nothing_in_fit_evaluate_and_predict():
    frames, ids = normal(2, 3, 4), np.array([[2, 5, 6], [2, 7, 8]])
    padded = keras.layers.Masking(-1.0)(
        np.pad(frames, [(0, 0), (0, 2), (0, 0)], constant_values=-1)
    )
    model = kt.Transformer(1, 8, 2, 8, None, 12, dropout_rate=0.0, trailing_zeros="padding")
    silence = frames * np.float32([0, 0, 1])[:, None]  # only zeros at the end are padding
    assert model.encoder.embedding.compute_mask(silence).numpy().all()
    model.compile(keras.optimizers.SGD(0.0), kt.SmoothedCrossentropy())
    logits = model((frames, ids))
    loss = float(kt.SmoothedCrossentropy()(ids, logits))
    np.testing.assert_allclose(model.predict((padded, ids), verbose=0), logits, atol=1e-5)
    assert model.evaluate((padded, ids), ids, verbose=0) == pytest.approx(loss, 1e-5)
    data = tf.data.Dataset.from_tensors(((padded, ids), ids))
    assert model.fit(data, shuffle=False, verbose=0).history["loss"] == pytest.approx([loss], 1e-5)


@pytest.mark.parametrize("options", [{"pad_id": None}, {"trailing_zeros": "data"}])
def test_vectors_that_end_in_zeros_can_be_data(options):
    frames, wanted = np.pad(normal(2, 3, 4), [(0, 0), (0, 3), (0, 0)]), normal(2, 6, 8)
    model = keras.Sequential([kt.Encoder(1, 8, 2, 8, None, **options)])
    model.compile(loss="mse")
    error = np.mean((model.predict(frames, verbose=0) - wanted) ** 2)
    assert model.evaluate(frames, wanted, verbose=0) == pytest.approx(error, 1e-5)
    assert np.abs(model(frames)[:, :3] - model(frames[:, :3])).max() > 1e-3


def test_trailing_zeros_that_could_be_either_are_refused():
    frames, ids = np.pad(normal(2, 3, 4), [(0, 0), (0, 1), (0, 0)]), np.array([[2, 5]] * 2)
    model, both = kt.Transformer(1, 8, 2, 8, None, 12), "trailing_zeros='padding'.*='data'"
    model.compile("sgd", kt.SmoothedCrossentropy())
    for attempt in (lambda: model((frames, ids)), lambda: kt.generate(model, frames, 2, 3)):
        with pytest.raises(ValueError, match=both):
            attempt()
    with pytest.raises(tf.errors.InvalidArgumentError, match="trailing_zeros="):
        model.fit((frames, ids), ids, verbose=0)
    with pytest.raises(ValueError, match="'padding' or 'data'"):
        kt.PositionalEmbedding(None, 8, trailing_zeros=True)


@pytest.mark.parametrize("sizes", [(3, 5), (None, None)])
def test_time_distributed_reads_each_sentence_of_a_document(sizes):
    layer, x = kt.EncoderLayer(8, 2, 8), normal(2, 3, 5, 8)
    model = keras.Sequential([keras.Input((*sizes, 8)), keras.layers.TimeDistributed(layer)])
    expected = np.reshape(layer(x.reshape(6, 5, 8)), x.shape)
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    model.compile("sgd", "mse")
    shape = tf.TensorSpec([None, *sizes, 8])
    data = tf.data.Dataset.from_generator(lambda: [(x, x)], output_signature=(shape, shape))
    model.fit(data, steps_per_epoch=1, shuffle=False, verbose=0)
    assert 0 < np.abs(model(x) - expected).max() < 1


def test_time_distributed_takes_a_whole_encoder():
    encoder, ids = kt.Encoder(1, 8, 2, 8, 12), rng.integers(0, 12, (2, 3, 5))
    documents = keras.Input((3, 5), dtype="int32")
    model = keras.Model(documents, keras.layers.TimeDistributed(encoder)(documents))
    assert model.output_shape == (None, 3, 5, 8)
    np.testing.assert_allclose(model(ids)[:, 1], encoder(ids[:, 1]), atol=1e-5)


def test_a_decoder_layer_without_a_source_has_no_cross_attention():
    alone, full, x = kt.DecoderLayer(8, 2, 8), kt.DecoderLayer(8, 2, 8), normal(1, 3, 8)
    assert alone(x, None)[2].shape == (1, 2, 3, 0)
    full(x, x)
    assert full.count_params() - alone.count_params() == 4 * (8 * 8 + 8) + 2 * 8


@pytest.mark.parametrize(
    ("fast", "plain"),
    [(Linear(5), keras.layers.Dense(5)), (LayerNorm(1e-3), keras.layers.LayerNormalization())],
)
def test_fast_layers_equal_keras_own(fast, plain):
    x = tf.constant(normal(3, 4, 6))
    fast(x), plain(x)
    plain.set_weights(randomize(fast).get_weights())
    results = []
    for layer in (fast, plain):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(layer(x))
        results.append([y, *tape.gradient(y, [x, *layer.weights])])
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_dropout_ties_no_rows_or_columns_together():
    dropped = Dropout(0.25, seed=0)(np.ones((40, 50, 128), "float32"), training=True).numpy() == 0
    dropped = dropped.reshape(2000, 128)
    for axis in (0, 1):  # the counts spread as those of independent draws do
        assert dropped.sum(axis).var() == pytest.approx(dropped.shape[axis] * 0.25 * 0.75, 0.35)
    likeness = np.corrcoef(dropped.T)[np.triu_indices(128, 1)]
    assert likeness.std() == pytest.approx(2000**-0.5, 0.1) and np.abs(likeness).max() < 0.12


@pytest.mark.parametrize("shape", [(), (7,), (0, 4), (3, 0), (2, 3, 4, 5)])
def test_dropout_takes_any_shape(shape):
    output = Dropout(0.5)(tf.ones(shape), training=True).numpy()
    assert output.shape == shape and np.isin(output, [0, 2]).all()


def test_dropout_keeps_the_mean_and_drops_at_its_rate():
    layer, ones = Dropout(0.3), np.ones((301, 333), "float32")
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.7], 1e-6)
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.005)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.09, abs=0.005)
    np.testing.assert_array_equal(layer(ones), ones)
