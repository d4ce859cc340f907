"""Attention in blocks against the plain formula and PyTorch, and the memory that it takes."""

import json
import os
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, python, randomize, small_model
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import ops

import keras_transformer as kt
from keras_transformer.fitting import chunked_loss, fused_loss
from keras_transformer.layers import long_sequences
from keras_transformer.layers.long_sequences import blocks


@pytest.fixture
def in_blocks(monkeypatch):
    """Make five positions long and four a block. Gives the list of calls that went in blocks."""
    calls, original = [], blocks.attend_in_blocks
    monkeypatch.setattr(long_sequences, "SHORT", 4)
    monkeypatch.setattr(long_sequences, "SHORT_MODEL", 4)
    monkeypatch.setattr(blocks, "BLOCK", 4)
    monkeypatch.setattr(blocks, "attend_in_blocks", lambda *a: calls.append(a) or original(*a))
    return calls


class Window(kt.MultiHeadAttention):
    def score_bias(self, q, k):
        distance = ops.abs(self.query_positions(q)[:, None] - self.key_positions(k))
        return ops.cast(distance > 3, q.dtype) * -1e4 * ops.cast(self.key_positions(k) > 0, q.dtype)


class ReadsEverything(kt.MultiHeadAttention):
    """Its bias has a gradient for a weight, the queries and the keys."""

    def build(self, q_shape, k_shape=None, v_shape=None):
        super().build(q_shape, k_shape, v_shape)
        self.slopes = self.add_weight(shape=(self.num_heads, 1, 1))

    def score_bias(self, q, k):
        offsets = ops.cast(self.query_positions(q)[:, None] - self.key_positions(k), q.dtype)
        return self.slopes * ops.sin(offsets) * q[..., :1] + ops.tanh(k[:, :, None, :, 0])


class KeysAlone(kt.MultiHeadAttention):
    def score_bias(self, q, k):
        return ops.cast(self.key_positions(k), q.dtype) / ops.cast(ops.shape(k)[2], q.dtype)


def with_gradients(function, layer, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
        loss = tf.reduce_sum(tf.sin(tf.cast(output, tf.float32)))
    gradients = tape.gradient(loss, [*inputs, *(w.value for w in layer.trainable_weights)])
    return [output, *map(tf.convert_to_tensor, gradients)]


def assert_all_close(found, expected, tolerance=1e-4):
    for a, b in zip(found, expected, strict=True):
        a, b = (np.asarray(x, "float64") for x in (a, b))
        np.testing.assert_allclose(a, b, atol=tolerance * max(1, np.abs(b).max()), rtol=0)


CLASSES = [kt.MultiHeadAttention, kt.RelativeAttention, Window, ReadsEverything, KeysAlone]
LENGTHS = st.integers(5, 21)
CASES = st.fixed_dictionaries(
    {
        "cls": st.sampled_from(CLASSES),
        "sizes": st.tuples(st.integers(1, 3), LENGTHS, st.none() | LENGTHS),
        "hides": st.sampled_from(["nothing", "keys", "pairs", "pairs for each head"]),
        "causal": st.booleans(),
        "rotary": st.booleans(),
        "num_kv_heads": st.sampled_from([1, 2, 4]),
    }
)


def make_case(cls, sizes, hides, **options):
    """A layer, its queries, its keys, and a mask that leaves each query the first key."""
    batch, queries, keys = *sizes[:2], sizes[2] or sizes[1]
    layer, rng = cls(16, 4, **options), np.random.default_rng(queries)
    x, y = (tf.constant(rng.normal(size=(batch, n, 16)), tf.float32) for n in (queries, keys))
    shape = {
        "keys": (batch, 1, 1, keys),
        "pairs": (1, 1, queries, keys),
        "pairs for each head": (batch, 4, queries, keys),
    }.get(hides)
    mask = shape and ((rng.random(shape) < 0.4) & (np.arange(keys) > 0)).astype("float32")
    layer(x, y, y)
    return randomize(layer), x, y, mask


def skipping(layer, mask=None, **options):
    def attend(x, y):
        with kt.skip_attention_weights():
            return layer(x, y, y, mask=mask, **options)[0]

    return attend


def by_formula(layer, x, y, mask=None):
    with kt.record_attention():
        return with_gradients(skipping(layer, mask), layer, x, y)


@settings(phases=[Phase.generate])  # shrinking a failure would take minutes
@given(CASES)
def test_blocks_give_the_formulas_output_and_gradients(in_blocks, case):
    layer, x, y, mask = make_case(**case)
    in_blocks.clear()
    expected = by_formula(layer, x, y, mask)
    assert not in_blocks
    assert_all_close(with_gradients(skipping(layer, mask), layer, x, y), expected)
    assert len(in_blocks) == 1


@settings(max_examples=8, phases=[Phase.generate])
@given(CASES)
def test_so_does_a_graph_for_any_length_with_no_word_from_the_caller(in_blocks, case):
    layer, x, y, mask = make_case(**case)
    in_blocks.clear()

    @tf.function(input_signature=[tf.TensorSpec([None, None, 16])] * 2, autograph=False)
    def graph(x, y):
        cut = None if mask is None else tf.constant(mask)[..., : tf.shape(x)[1], : tf.shape(y)[1]]
        return with_gradients(lambda x, y: layer(x, y, y, mask=cut)[0], layer, x, y)

    assert_all_close(graph(x, y), by_formula(layer, x, y, mask))
    short = None if mask is None else mask[..., :3, :4]
    assert_all_close(graph(x[:, :3], y[:, :4]), by_formula(layer, x[:, :3], y[:, :4], short))
    assert in_blocks


@pytest.mark.peers
@settings(phases=[Phase.generate])
@given(CASES)
def test_blocks_give_pytorchs_output_and_gradients(in_blocks, case):
    torch = pytest.importorskip("torch")
    layer, x, y, mask = make_case(**case)
    q, k, v = (layer.split_heads(z, len(x)) for z in (x, y, y[:, ::-1]))
    found = with_gradients(
        lambda *qkv: blocks.attend_in_blocks(layer, *qkv, mask), keras.Layer(), q, k, v
    )

    theirs = [torch.tensor(z.numpy(), requires_grad=True) for z in (q, k, v)]
    offsets = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    bias = torch.zeros(*q.shape[:3], k.shape[2])
    if isinstance(layer, ReadsEverything):
        bias = torch.tensor(layer.slopes.numpy()) * offsets.sin() * theirs[0][..., :1]
        bias = bias + theirs[1][:, :, None, :, 0].tanh()
    elif (own := layer.score_bias(q, k)) is not None:
        bias = bias + torch.tensor(own.numpy())
    bias = bias.masked_fill((offsets < 0) & layer.causal, -torch.inf)
    bias = bias if mask is None else bias.masked_fill(torch.tensor(mask) > 0, -torch.inf)
    output = torch.nn.functional.scaled_dot_product_attention(*theirs, attn_mask=bias)
    output.sin().sum().backward()
    assert_all_close(found, [output.detach(), *(z.grad for z in theirs)])


@pytest.mark.parametrize(
    ("policy", "tolerance"), [("mixed_float16", 1e-2), ("mixed_bfloat16", 6e-2), ("float64", 1e-9)]
)
def test_other_precisions(in_blocks, policy, tolerance):
    layer = ReadsEverything(16, 4, causal=True, rotary=True, dtype=policy)
    x, keep = tf.random.normal([2, 11, 16]), np.arange(11) < np.array([[11], [6]])
    expected = by_formula(layer, x, x, keep)
    assert_all_close(with_gradients(skipping(layer, keep), layer, x, x), expected, tolerance)
    assert in_blocks


@pytest.mark.parametrize("known", [True, False])
def test_xla_compiles_the_blocks(in_blocks, known):
    layer, x = kt.RelativeAttention(16, 4, causal=True), tf.random.normal([2, 11, 16])
    layer(x, x, x)
    graph = tf.function(
        lambda x: with_gradients(skipping(layer), layer, x, tf.identity(x)),
        input_signature=None if known else [tf.TensorSpec([None, None, 16])],
        jit_compile=True,
    )
    for some in (x, x[:, :3]):
        found, expected = graph(some), by_formula(layer, some, some)
        assert_all_close([found[0], *found[3:]], [expected[0], *expected[3:]])
    assert in_blocks


def test_the_gradient_has_a_gradient(in_blocks):
    layer, x = kt.MultiHeadAttention(8, 2, causal=True), tf.random.normal([1, 9, 8])

    def first(x):
        return with_gradients(lambda x: skipping(layer)(x, x), layer, x)[1]

    def second():
        with tf.GradientTape() as tape:
            tape.watch(x)
            penalty = tf.reduce_sum(first(x) ** 2)
        return [tape.gradient(penalty, x)]

    with kt.record_attention():
        expected = second()
    assert_all_close(second(), expected)
    assert in_blocks


def test_dropout_drops_weights_at_its_rate_and_the_gradient_meets_the_same_ones(in_blocks):
    layer = kt.MultiHeadAttention(64, 1, dropout_rate=0.25, use_bias=False)
    x = tf.eye(64, batch_shape=[4])
    layer(x, x, x)
    layer.set_weights([np.zeros((64, 64))] * 2 + [np.eye(64)] * 2)  # the output is the weights
    with tf.GradientTape() as tape:
        tape.watch(x)
        with kt.skip_attention_weights():
            dropped = layer(tf.stop_gradient(x), tf.stop_gradient(x), x, training=True)[0]
    np.testing.assert_allclose(np.unique(dropped), [0, 1 / 64 / 0.75], 1e-5)
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.02)
    assert np.mean((dropped[:, :4] == 0) & (dropped[:, 4:8] == 0)) < 0.1  # each block its own
    np.testing.assert_allclose(tape.gradient(dropped, x)[..., 0], np.sum(dropped, 1), atol=1e-5)
    assert np.all(skipping(layer)(x, x) > 0) and len(in_blocks) == 2


def test_with_dropout_the_gradient_is_that_of_the_output(in_blocks):
    layer = kt.MultiHeadAttention(8, 2, dropout_rate=0.4, causal=True, dtype="float64")
    x, way = (tf.random.normal([2, 10, 8], dtype=tf.float64) for _ in range(2))
    state = layer.dropout.seed_generator.state
    seed = state.numpy()

    def loss(x):
        state.assign(seed)
        return tf.reduce_sum(skipping(layer, training=True)(x, x) ** 2)

    with tf.GradientTape() as tape:
        tape.watch(x)
        value = loss(x)
    slope = (loss(x + 1e-6 * way) - loss(x - 1e-6 * way)) / 2e-6
    assert float(tf.reduce_sum(tape.gradient(value, x) * way)) == pytest.approx(float(slope), 1e-6)


def test_a_bias_from_a_tensor_of_the_call_gets_its_gradient(in_blocks):
    class Gated(kt.MultiHeadAttention):
        def call(self, q, k, v, mask=None):
            self.strength = ops.mean(self.wv(q))
            return super().call(q, k, v, mask)

        def score_bias(self, q, k):
            offsets = self.query_positions(q)[:, None] - self.key_positions(k)
            return self.strength * ops.cast(offsets, q.dtype)

    layer, x = Gated(8, 2), tf.random.normal([1, 9, 8])
    expected = by_formula(layer, x, x)

    def run():
        return with_gradients(skipping(layer), layer, x, x)

    assert_all_close(run(), expected)
    assert_all_close(tf.function(run)(), expected)
    assert len(in_blocks) == 2


def test_whoever_reads_the_weights_gets_them(in_blocks):
    layer, x = kt.MultiHeadAttention(8, 2, causal=True), tf.random.normal([1, 9, 8])
    output, weights = layer(x, x, x)
    assert weights.shape == (1, 2, 9, 9) and not in_blocks
    assert_all_close(tf.function(lambda x: layer(x, x, x))(x), [output, weights])
    with kt.skip_attention_weights():
        assert layer(x, x, x)[1] is None


def test_an_override_that_needs_all_queries_keeps_the_formula_or_is_refused(in_blocks):
    class Attends(kt.MultiHeadAttention):
        def attend(self, q, k, v, mask):
            return super().attend(q - ops.mean(q, 2, keepdims=True), k, v, mask)

    class CountsRows(kt.MultiHeadAttention):
        def score_bias(self, q, k):
            rows = ops.arange(ops.shape(q)[2], dtype="float32")
            return -ops.abs(rows[:, None] - rows)

    class DividesByLength(kt.MultiHeadAttention):
        def score_bias(self, q, k):
            offsets = self.query_positions(q)[:, None] - self.key_positions(k)
            return ops.cast(offsets, "float32") / ops.cast(ops.shape(q)[2], "float32")

    x, attends, counts = tf.random.normal([1, 9, 8]), Attends(8, 2), CountsRows(8, 2)
    np.testing.assert_array_equal(skipping(attends)(x, x), attends(x, x, x)[0])
    with pytest.warns(UserWarning, match="CountsRows.score_bias.*quadratic"):
        np.testing.assert_array_equal(skipping(counts)(x, x), counts(x, x, x)[0])
    assert not in_blocks
    with pytest.raises(ValueError, match="DividesByLength.score_bias"):
        skipping(DividesByLength(8, 2))(x, x)


def test_a_model_of_sentences_traces_the_formula_alone():
    def loops(max_seq_len):
        model, ids = small_model(max_seq_len=max_seq_len), tf.TensorSpec([None, None], tf.int32)
        graph = tf.function(model, autograph=False).get_concrete_function((ids, ids)).graph
        return sum(op.type.endswith("If") for op in graph.get_operations())

    assert (loops(1024), loops(1025)) == (0, 3)


@pytest.mark.slow
def test_fit_on_two_devices_makes_the_formulas_update(in_blocks, strategy):
    source, target = np.random.default_rng(0).integers(0, 12, (2, 4, 11))
    data = tf.data.Dataset.from_generator(
        lambda: [((source, target[:, :-1]), target[:, 1:])],
        output_signature=((ids := tf.TensorSpec([None, None], tf.int32), ids), ids),
    )

    def fitted(**options):
        keras.utils.set_random_seed(0)
        model = small_model(attention_cls=kt.RelativeAttention, dropout_rate=0.0)
        model.compile(keras.optimizers.SGD(0.5), kt.SmoothedCrossentropy(), **options)
        model.fit(data, steps_per_epoch=1, shuffle=False, verbose=0)
        return model.get_weights()

    with kt.record_attention():
        expected = fitted(run_eagerly=True)
    assert not in_blocks
    with strategy.scope():
        assert_all_close(fitted(accumulation_steps=2), expected)
    assert in_blocks


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}])
def test_the_loss_in_chunks_makes_the_update_of_keras_own(monkeypatch, options):
    monkeypatch.setattr(fused_loss, "SHORT_MODEL", 4)
    monkeypatch.setattr(chunked_loss, "KEPT_ROWS", 5)
    monkeypatch.setattr(chunked_loss, "CHUNK_ROWS", 4)
    ids, results = tf.constant(np.random.default_rng(0).integers(0, 12, (2, 11))), []
    for loss in (kt.SmoothedCrossentropy(0), keras.losses.SparseCategoricalCrossentropy(True)):
        keras.utils.set_random_seed(0)
        model = kt.LanguageModel(1, 8, 2, 8, 12, dropout_rate=0.0, output_bias=True)
        model.compile(keras.optimizers.SGD(0.5), loss, metrics=[kt.TokenAccuracy()], **options)
        logs = [model.train_on_batch(x[:, :-1], x[:, 1:]) for x in (ids, ids[:1, :6])]
        results.append([*logs, *model.get_weights()])
    assert_all_close(*results)


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}, {"use_cache": False}])
@pytest.mark.slow
def test_prompts_are_read_in_blocks_live_and_exported(in_blocks, options, tmp_path):
    model = kt.LanguageModel(2, 16, 2, 24, 12, 40, rotary=True, num_kv_heads=1)
    model.build()
    prompts = [[5, 6, 7, 8, 9, 4, 4, 5, 6, 7, 1], [9, 8, 7], [4, 0, 6, 5, 4, 7, 7]]
    found = kt.generate(randomize(model), prompts, max_length=1, **options)
    assert in_blocks
    with kt.record_attention():
        expected = [ops.log_softmax(model(np.array([row])))[0, -1, 1:] for row in prompts]
    np.testing.assert_allclose(found.scores, np.max(expected, axis=1), atol=1e-4)
    if not options:
        kt.export_generator(model, tmp_path, max_length=1)
        served = tf.saved_model.load(tmp_path)(keras.utils.pad_sequences(prompts, padding="post"))
        np.testing.assert_allclose(served["score"], found.scores, atol=1e-5)


@pytest.mark.slow
def test_a_functional_model_for_any_length_exports_and_can_be_tuned(in_blocks, tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(12, 8, mask_zero=True)(ids)
    model = keras.Model(ids, kt.EncoderLayer(8, 2, 8, attention_cls=kt.RelativeAttention)(x))
    model.export(str(tmp_path), verbose=False)
    assert in_blocks
    served = tf.saved_model.load(tmp_path)

    def results(function, weights, row):
        with tf.GradientTape() as tape:
            output = tf.sin(function(np.int32(row)))
        return [output, *map(tf.convert_to_tensor, tape.gradient(output, weights))]

    for row in ([[5, 6, 0]], [[5, 6, 7, 8, 9, 4, 5, 0, 0]]):
        with kt.record_attention():
            expected = results(model, model.trainable_weights, row)
        assert_all_close(results(served.serve, served.trainable_variables, row), expected)


@pytest.mark.peers
def test_litert_converts_a_functional_model_for_any_length(in_blocks):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    ids = keras.Input((None,), dtype="int32", name="ids")
    model = keras.Model(ids, kt.DecoderLayer(8, 2, 8)(keras.layers.Embedding(12, 8)(ids))[0])
    converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    assert in_blocks
    run = interpreter.Interpreter(model_content=converted).get_signature_runner()
    [name] = run.get_input_details()
    for row in (np.int32([[5, 6, 7]]), np.int32([[5, 6, 7, 8, 9, 4, 5, 1, 2]])):
        assert_all_close(run(**{name: row}).values(), [model(row)])


PEAK = """
import sys, keras, numpy as np, keras_transformer as kt

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

model = kt.LanguageModel(2, 16, 4, 16, 20, 6000, rotary=True)
model.compile("sgd", kt.SmoothedCrossentropy())
ids = np.random.default_rng(0).integers(1, 20, (1, 6000))
model.train_on_batch(ids[:, :9], ids[:, :9])
before = peak()
model.fit(ids, ids, verbose=0)
model(ids)
if keras.backend.backend() == "tensorflow":
    kt.generate(model, ids[:, :-1], max_length=1)
    kt.export_generator(model, sys.argv[1], max_length=1)
    __import__("tensorflow").saved_model.load(sys.argv[1])(np.int32(ids[:, :-1]))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("tensorflow", marks=pytest.mark.slow),
        pytest.param("torch", marks=pytest.mark.peers),
    ],
)
def test_six_thousand_tokens_take_less_than_one_matrix_of_weights(backend, tmp_path):
    output = python("-c", PEAK, tmp_path, env=os.environ | {"KERAS_BACKEND": backend})
    assert float(output.split()[-1]) < 4 * 6000**2 * 4 / 2**20


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_the_other_backends_kernels_give_the_formula(backend):
    script = """
import json, keras, numpy as np, keras_transformer as kt
from helpers import small_model
calls, kernel = [], keras.ops.dot_product_attention
keras.ops.dot_product_attention = lambda *a, **k: calls.append(1) or kernel(*a, **k)
model = small_model(rotary=True, num_kv_heads=1)
source, target = np.random.default_rng(0).integers(0, 12, (2, 2, 300))
band = np.float32(np.abs(np.arange(300)[:, None] - np.arange(300)) > 9)
def outputs():
    both = model((source, target)), model.encoder(source, mask=band)
    return np.concatenate([keras.ops.convert_to_numpy(x).ravel() for x in both])
found = outputs()
with kt.record_attention():
    print(json.dumps([len(calls), float(np.abs(found - outputs()).max())]))
"""
    there = {"cwd": ROOT / "tests", "env": os.environ | {"KERAS_BACKEND": backend}}
    calls, difference = json.loads(python("-c", script, **there))
    assert calls == 4 and difference < 1e-4
