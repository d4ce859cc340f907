"""`compile` and `fit`: the loss, the metrics, the optimisers, and every way to cut up a batch."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, log_softmax, python, random_batch, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.fitting import fused_loss, replicas
from keras_transformer.fitting.orthogonal import orthogonalize, orthogonalize_quickly

X, Y = random_batch()


@given(st.floats(0, 0.9), st.integers(0, 100))
def test_the_loss_and_metrics_match_numpy(smoothing, seed):
    _, labels = random_batch(seed=seed)
    logits = 3 * np.random.default_rng(seed).normal(size=(*labels.shape, 12)).astype("float32")
    real, log_p, one_hot = labels != 0, log_softmax(logits), np.eye(12)[labels]
    expected = -(((1 - smoothing) * one_hot + smoothing / 12) * log_p).sum(-1)[real].mean()
    assert float(kt.SmoothedCrossentropy(smoothing, pad_id=0)(labels, logits)) == pytest.approx(
        expected, 1e-5
    )
    accuracy = (logits.argmax(-1) == labels)[real].mean()
    assert float(kt.TokenAccuracy(pad_id=0)(labels, logits)) == pytest.approx(accuracy)
    perplexity = np.exp(-(one_hot * log_p).sum(-1)[real].mean())
    assert float(kt.Perplexity(pad_id=0)(labels, logits)) == pytest.approx(perplexity, 1e-4)


@pytest.mark.parametrize("kind", [int, tf.constant, tf.Variable, keras.Variable])
def test_the_schedule(kind):
    schedule = kt.WarmupSchedule(512)
    assert float(schedule(kind(0))) == 0
    assert float(schedule(kind(4000))) == pytest.approx(6.988e-4, rel=1e-3)
    assert float(schedule(kind(16000))) == pytest.approx((512 * 16000) ** -0.5)


@pytest.mark.parametrize("steps", [10, 1000])
def test_the_linear_schedule(steps):
    schedule = kt.LinearSchedule.from_config(kt.LinearSchedule(0.5, steps, 50, 0.3).get_config())
    rates = [float(schedule(round(share * steps))) for share in (0, 0.2, 0.3, 0.9, 1, 2)]
    assert rates == pytest.approx([0.01, 0.5, 0.5, 0.5 / 7, 0, 0], abs=1e-6)


def textbook_update(model, x, y, clip_norm=None):
    """One step of gradient descent at rate 1 on the smoothed loss, with dense targets."""
    with tf.GradientTape() as tape:
        losses = tf.nn.softmax_cross_entropy_with_logits(0.9 * np.eye(12)[y] + 0.1 / 12, model(x))
        loss = tf.reduce_mean(losses[y != 0])
    gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_weights)]
    if clip_norm:
        gradients, norm = tf.clip_by_global_norm(gradients, clip_norm)
        assert norm > clip_norm
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        weight.assign_sub(gradient)
    return float(loss)


def twins(strategy=None, **options):
    reference = small_model(dropout_rate=0.0, **options)
    with (strategy or tf.distribute.get_strategy()).scope():
        model = small_model(dropout_rate=0.0, **options)
    model.set_weights(reference.get_weights())
    return model, reference


class PlainLoss(kt.SmoothedCrossentropy):
    """A subclass does not take the fast path."""


@pytest.mark.parametrize(
    ("loss", "options", "compile_options"),
    [
        (PlainLoss, {}, {}),
        (kt.SmoothedCrossentropy, {"tie_embeddings": "all"}, {"parallel_parts": 2}),
        (kt.SmoothedCrossentropy, {"tie_embeddings": "none", "output_bias": True}, {}),
        (kt.SmoothedCrossentropy, {}, {"accumulation_steps": 11}),
        (kt.SmoothedCrossentropy, {}, {"jit_compile": True}),
        (kt.SmoothedCrossentropy, {}, {"jit_compile": True, "accumulation_steps": 3}),
    ],
)
def test_every_path_makes_the_textbook_update(loss, options, compile_options):
    model, reference = twins(**options)
    logits = reference(X)
    metrics = [kt.TokenAccuracy(), kt.Perplexity()]
    model.compile(keras.optimizers.SGD(1.0), loss(), metrics=metrics, **compile_options)
    history = model.fit(X, Y, verbose=0).history
    assert fused_loss.applies(model) == (loss is not PlainLoss)
    assert history["loss"][0] == pytest.approx(textbook_update(reference, X, Y), 1e-5)
    assert history["accuracy"][0] == pytest.approx((np.argmax(logits, -1) == Y)[Y != 0].mean())
    assert history["perplexity"][0] == pytest.approx(
        float(kt.Perplexity(pad_id=0)(Y, logits)), 1e-4
    )
    assert_same_weights(model, reference)


@pytest.mark.parametrize(
    ("loss", "clip_norm", "options"),
    [
        (PlainLoss, None, {}),
        (kt.SmoothedCrossentropy, 0.1, {"accumulation_steps": 2}),
        (kt.SmoothedCrossentropy, 0.1, {"accumulation_steps": 2, "jit_compile": True}),
    ],
)
@pytest.mark.slow
def test_two_replicas_make_the_update_of_one_device(loss, clip_norm, options, strategy):
    model, reference = twins(strategy)
    with strategy.scope():
        optimizer = keras.optimizers.SGD(1.0, global_clipnorm=clip_norm)
        model.compile(optimizer, loss(), metrics=[kt.TokenAccuracy()], **options)
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)  # the last batch leaves one empty
    history = model.fit(data, shuffle=False, verbose=0).history
    losses = [textbook_update(reference, x, y.numpy(), clip_norm) for x, y in data]
    tokens = [np.count_nonzero(y) for _, y in data]
    assert history["loss"][0] == pytest.approx(np.average(losses, weights=tokens), 1e-5)
    assert_same_weights(model, reference)


def test_a_steps_log_counts_the_tokens_of_all_replicas(strategy):
    model, reference = twins(strategy)
    with strategy.scope():
        model.compile(keras.optimizers.SGD(0.0), kt.SmoothedCrossentropy())
    x, y, logged = tuple(ids[:1] for ids in X), Y[:1], []  # the second replica gets no row
    spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: logged.append(logs))
    model.fit(x, y, callbacks=[spy, kt.Focus(start=1)], verbose=0)
    assert logged[0]["loss"] == pytest.approx(textbook_update(reference, x, y), 1e-5)


def test_a_step_of_ones_own_logs_the_mean_of_its_replicas(strategy):
    class Own(kt.Transformer):
        def train_step(self, data):  # it updates no metric
            rows = tf.cast(tf.shape(data[1])[0], tf.float32)
            return {"loss": rows, "twice": 2 * rows}

    with strategy.scope():
        model = Own(1, 16, 2, 24, 12, 12)
        model.compile("sgd", kt.SmoothedCrossentropy())
    history = model.fit(tuple(ids[:3] for ids in X), Y[:3], verbose=0).history
    assert history == {"loss": [1.5], "twice": [3.0]}


@pytest.mark.parametrize("rates", [(0.5, 0.0), (0.0, 0.5)])
def test_dropout_is_on_in_fit_and_off_in_evaluate(rates):
    model = small_model(dropout_rate=rates[0], attention_dropout_rate=rates[1])
    model.compile(keras.optimizers.SGD(0.0), kt.SmoothedCrossentropy(), run_eagerly=True)
    assert len({float(model.train_on_batch(X, Y)) for _ in range(3)}) == 3
    assert model.evaluate(X, Y, verbose=0) == model.evaluate(X, Y, verbose=0)


def test_evaluate_weighs_tokens_and_not_batches():
    model = small_model()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    expected = -np.take_along_axis(log_softmax(model(X)), Y[..., None], -1)[Y != 0].mean()
    assert model.evaluate(X, Y, batch_size=2, verbose=0) == pytest.approx(expected, 1e-5)


def test_scheduled_sampling_feeds_the_models_own_predictions():
    model, reference = twins()
    predicted = np.argmax(reference(X), -1)[:, :-1]
    mixed = X[1].copy()
    mixed[:, 1:] = np.where((mixed[:, 1:] != 0) & (predicted != 0), predicted, mixed[:, 1:])
    model.compile(
        keras.optimizers.SGD(1.0),
        kt.SmoothedCrossentropy(),
        scheduled_sampling=1.0,
        run_eagerly=True,
    )
    model.fit(X, Y, verbose=0)
    textbook_update(reference, (X[0], mixed), Y)
    assert_same_weights(model, reference)


class TellsPassesApart(kt.FeedForward):
    """Stands in for dropout: it scales the two halves of a batch differently."""

    def call(self, x):
        rows = tf.shape(x)[0]
        return super().call(x) * tf.where(tf.range(rows) < rows // 2, 3.0, -2.0)[:, None, None]


@pytest.mark.parametrize(
    ("loss", "options", "devices", "weights"),
    [
        (PlainLoss, {}, 1, np.arange(len(Y), dtype="float32") % 3),
        (kt.SmoothedCrossentropy, {"accumulation_steps": 2, "parallel_parts": 2}, 1, None),
        (kt.SmoothedCrossentropy, {"jit_compile": True}, 1, None),
        (kt.SmoothedCrossentropy, {}, 2, None),
    ],
)
def test_consistency_pulls_each_pass_towards_the_other(loss, options, devices, weights, strategy):
    strategy = strategy if devices == 2 else tf.distribute.get_strategy()
    model, reference = twins(strategy, feed_forward_cls=TellsPassesApart, output_bias=True)
    with strategy.scope():
        model.compile(keras.optimizers.SGD(1.0), loss(), consistency=1.5, **options)
    reported = model.fit(X, Y, sample_weight=weights, verbose=0).history["loss"][0]
    shares = np.broadcast_to(1.0 if weights is None else weights[:, None], Y.shape)[Y != 0, None]
    shares = shares / (2 * len(shares))
    with tf.GradientTape() as tape:
        passes = tf.split(reference(tuple(np.tile(ids, (2, 1)) for ids in X)), 2)
        first, second = (tf.nn.log_softmax(logits)[Y != 0] for logits in passes)
        labels = 0.9 * np.eye(12)[Y[Y != 0]] + 0.1 / 12
        plain = -tf.reduce_sum((first + second) * labels * shares)
        pull = -tf.reduce_sum((first * np.exp(second) + second * np.exp(first)) * shares)
        total = plain + 1.5 * pull
    assert np.abs(np.exp(first) - np.exp(second)).max() > 0.1
    variables = reference.trainable_weights
    for variable, gradient in zip(variables, tape.gradient(total, variables), strict=True):
        variable.assign_sub(tf.convert_to_tensor(gradient))
    assert reported == pytest.approx(float(plain), 1e-5)
    assert_same_weights(model, reference)


def test_a_sentences_weight_is_that_of_each_of_its_tokens():
    model, count = small_model(), Y.shape[1]  # a square batch would hide a wrong axis
    x, y, weights = tuple(ids[:count] for ids in X), Y[:count], np.arange(count, dtype="float32")
    model.compile(loss=kt.SmoothedCrossentropy(0.0), weighted_metrics=[kt.TokenAccuracy()])
    logits, shares = model(x).numpy(), weights[:, None] * (y != 0)
    losses = -np.take_along_axis(tf.nn.log_softmax(logits).numpy(), y[..., None], -1)[..., 0]
    loss, accuracy = model.evaluate(x, y, sample_weight=weights, verbose=0)
    assert loss == pytest.approx((losses * shares).sum() / (y != 0).sum(), 1e-5)
    assert accuracy == pytest.approx(np.average(logits.argmax(-1) == y, weights=shares))


def test_consistency_refuses_a_summed_loss():
    with pytest.raises(ValueError, match="mean over tokens"):
        small_model().compile("sgd", kt.SmoothedCrossentropy(reduction="sum"), consistency=1)


@pytest.mark.parametrize("clipping", [{}, {"clipvalue": 1.0}, {"clipnorm": 1.0}])
def test_all_replicas_skip_a_step_in_which_the_second_overflows(clipping, strategy):
    with strategy.scope():
        weight = keras.Variable(np.ones(2, "float32"))
        inner = keras.optimizers.SGD(1.0, **clipping)
        optimizer = keras.optimizers.LossScaleOptimizer(inner, initial_scale=8.0)
        optimizer.build([weight])

    def update(gradients):
        own = gradients[tf.distribute.get_replica_context().replica_id_in_sync_group]
        optimizer.apply(replicas.as_one(optimizer, [own]), [weight])

    run = tf.function(lambda gradients: strategy.run(update, (gradients,)), autograph=False)
    run(tf.constant([[1.0, 1.0], [1.0, np.inf]]))
    assert weight.numpy().tolist() == [1, 1] and float(optimizer.dynamic_scale.numpy()) == 4
    run(tf.constant([[1.0, 0.0], [1.0, 1.0]]))
    assert weight.numpy().tolist() == [0.5, 0.75]


@pytest.mark.parametrize("cls", [kt.FusedAdam, kt.BatchedMuon])
@pytest.mark.slow
def test_the_optimisers_in_float64(cls):
    models = [small_model(dropout_rate=0.0, dtype=dtype) for dtype in ("float32", "float64")]
    models[1].set_weights(models[0].get_weights())
    losses = []
    for model in models:
        model.compile(cls(0.01), kt.SmoothedCrossentropy(), run_eagerly=True)
        losses.append(model.fit(X, Y, epochs=3, verbose=0).history["loss"])
    assert losses[1] == pytest.approx(losses[0], 1e-3) and losses[1][2] < losses[1][0]


@pytest.mark.parametrize("shape", [(64, 192), (192, 64), (64, 64)])
@pytest.mark.parametrize(("method", "most"), [(orthogonalize, 1.3), (orthogonalize_quickly, 1.35)])
def test_muon_stays_bounded_in_tf32(shape, method, most, monkeypatch):
    def rounded(x):  # to TF32's ten bits
        return ((np.asarray(x).view("uint32") + 0x1000) & 0xFFFFE000).view("float32")

    matmul = tf.matmul
    monkeypatch.setattr(tf, "matmul", lambda a, b, **how: matmul(rounded(a), rounded(b), **how))
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=(8, *shape)), full_matrices=False)
    steep = ((u * np.geomspace(1, 1e-20, 64)) @ vt).astype("float32")
    assert np.linalg.svd(method(steep), compute_uv=False).max() < most


@given(st.sampled_from([(16, 16), (16, 40), (40, 16)]), st.integers(-8, 4), st.integers(0, 100))
def test_quick_muon_keeps_the_directions_and_evens_their_sizes(shape, power, seed):
    rng = np.random.default_rng(seed)
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    sizes = 10.0**power * np.geomspace(1, 0.01, 16)
    result, zero = orthogonalize_quickly(np.float32([(u * sizes) @ vt, np.zeros(shape)])).numpy()
    found = u.T @ result @ vt.T
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=0.01)
    assert np.diag(found).min() > 0.5 and np.diag(found).max() < 1.3 and not zero.any()


def test_quick_muon_is_saved_and_used():
    optimizer = kt.BatchedMuon.from_config(kt.BatchedMuon(0.4, quick=True).get_config())
    kernel = keras.Variable(np.zeros((8, 8), "float32"), name="kernel")
    gradient = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")
    optimizer.apply([tf.constant(gradient)], [kernel])
    np.testing.assert_allclose(kernel.numpy(), -orthogonalize_quickly(gradient[None])[0], atol=1e-3)


def test_fused_adam_equals_keras_adam():
    rng, results = np.random.default_rng(0), []
    gradients = rng.normal(size=(4, 3, 2)).astype("float32")
    for cls in (kt.FusedAdam, keras.optimizers.Adam):
        variable, optimizer = keras.Variable(np.ones((3, 2), "float32")), cls(0.1, weight_decay=0.1)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [variable])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)


def newton_schulz(matrix):
    """Muon's iteration acts on each singular value alone."""
    u, s, vt = np.linalg.svd(matrix.astype("float64"), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return (u * s) @ vt


@pytest.mark.parametrize("shape", [(8, 8), (6, 20), (20, 6)])
def test_muon_matches_its_definition(shape):
    gradients = np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")
    np.testing.assert_allclose(
        orthogonalize(gradients), [*map(newton_schulz, gradients)], atol=1e-3
    )
    kernel, optimizer = (
        keras.Variable(np.ones(shape, "float32"), name="kernel"),
        kt.BatchedMuon(0.04),
    )
    expected, velocity = np.ones(shape), 0
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient)], [kernel])
        velocity = 0.95 * velocity + gradient
        step = newton_schulz(gradient + 0.95 * velocity) * max(1, shape[1] / shape[0]) ** 0.5
        expected = expected * (1 - 0.1 * 0.03) - 0.1 * step
    np.testing.assert_allclose(kernel.numpy(), expected, atol=1e-3)


def test_a_keras_file_opens_in_a_new_process(tmp_path):
    model = kt.Transformer(1, 16, 2, 24, 12, 12, tie_embeddings="all")
    optimizer = keras.optimizers.Adam(kt.WarmupSchedule(16, 10))
    model.compile(optimizer, kt.SmoothedCrossentropy(), metrics=[kt.TokenAccuracy()])
    model.fit(X, Y, batch_size=3, verbose=0)
    model.save(tmp_path / "model.keras")
    script = """
import json, sys, keras_transformer, keras, numpy as np
sys.modules["tensorflow_text"] = None
model = keras.models.load_model(sys.argv[1])
logits = model((np.array([[4, 5]]), np.array([[2, 6]]))).numpy().tolist()
print(json.dumps([logits, int(model.optimizer.iterations), float(model.optimizer.learning_rate)]))
"""
    logits, step, rate = json.loads(python("-c", script, tmp_path / "model.keras"))
    np.testing.assert_allclose(logits, model((np.array([[4, 5]]), np.array([[2, 6]]))), atol=1e-6)
    assert (step, rate) == (3, float(optimizer.learning_rate))


def test_muon_shrinks_the_embeddings_and_no_other_vector():
    names = ("embeddings", "matrix", "gamma")
    weights = [keras.Variable(np.ones((3, 2), "float32"), name=x) for x in names]
    optimizer = kt.BatchedMuon.from_config(
        kt.BatchedMuon(0.1, embedding_weight_decay=0.5).get_config()
    )
    optimizer.apply([tf.zeros((3, 2))] * 3, weights)
    assert [float(weight[0, 0]) for weight in weights] == pytest.approx([0.95, 0.95, 1])
