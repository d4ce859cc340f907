"""What users bring from Keras and from the tutorial either works or is refused."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, log_softmax, python, random_batch, small_model
from test_fit import PlainLoss, textbook_update, twins

import keras_transformer as kt
from keras_transformer.fitting import model as base

X, Y = random_batch()


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": "sparse_categorical_crossentropy"},
        {"loss": ["categorical_crossentropy"]},
        {"loss": "SparseCategoricalCrossentropy"},
        {"loss": keras.losses.sparse_categorical_crossentropy},
        {"loss": keras.losses.SparseCategoricalCrossentropy()},
        {"loss": keras.losses.CategoricalFocalCrossentropy()},
        {"metrics": ["accuracy", "sparse_categorical_crossentropy"]},
        {"weighted_metrics": [keras.metrics.SparseCategoricalCrossentropy()]},
    ],
)
def test_what_would_read_logits_as_probabilities_is_refused(arguments):
    model = kt.Transformer(1, 8, 2, 8, 12, 12)
    with pytest.raises(ValueError, match="from_logits=True"):
        model.compile("adam", **arguments)
    with pytest.raises(ValueError, match="from_logits=True"):
        model.compile("adam", "sparse_categorical_crossentropy")


def test_a_file_that_was_saved_with_such_a_loss_still_opens(tmp_path, monkeypatch):
    model = small_model()
    with monkeypatch.context() as patch:
        patch.setattr(base, "refuse_probability_readers", lambda *_: None)
        model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    with pytest.warns(UserWarning, match="not compiled.*from_logits=True"):
        assert_same_weights(keras.models.load_model(tmp_path / "model.keras"), model)


@pytest.mark.parametrize(
    "loss",
    [
        kt.SmoothedCrossentropy(sampler=kt.VocabularySampler([1] * 12, 12)),
        PlainLoss(),
        lambda y, logits: keras.losses.categorical_crossentropy(
            tf.one_hot(tf.cast(y, "int32"), 12), logits, True, 0.1
        ),
    ],
)
def test_labels_of_minus_100_are_padding(loss):
    model, reference = twins()
    hidden = np.where(np.arange(Y.shape[1]) == 1, 0, Y)
    accuracy = (np.argmax(reference(X), -1) == Y)[hidden != 0].mean()
    model.compile(keras.optimizers.SGD(1.0), loss, metrics=[kt.TokenAccuracy()])
    history = model.fit(X, np.where(hidden == 0, -100, Y), verbose=0).history
    assert history["loss"][0] == pytest.approx(textbook_update(reference, X, hidden), 1e-5)
    assert history["accuracy"][0] == pytest.approx(accuracy)
    assert_same_weights(model, reference)


def test_keras_own_loss_takes_labels_of_minus_100_too():
    model = small_model()
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = [model.evaluate(X, y, verbose=0) for y in (Y, np.where(Y == 0, -100, Y))]
    assert losses[0] == losses[1]


def test_an_eager_step_on_numpy_labels_counts_no_padding():
    model = small_model(dropout_rate=0.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.0), loss, run_eagerly=True)
    expected = -np.take_along_axis(log_softmax(model(X)), Y[..., None], -1)[Y != 0].mean()
    assert model.train_on_batch(X, np.where(Y == 0, -100, Y)) == pytest.approx(expected, 1e-5)


def test_class_weight_is_refused_and_its_advice_works():
    model, weights = small_model(), np.arange(12, dtype="float32")
    model.compile("sgd", kt.SmoothedCrossentropy(0.0))
    for method in (model.fit, model.train_on_batch):
        with pytest.raises(ValueError, match=r"sample_weight=weights\[labels\]"):
            method(X, Y, class_weight={5: 2.0})
    losses = -np.take_along_axis(log_softmax(model(X)), Y[..., None], -1)[..., 0] * weights[Y]
    found = model.evaluate(X, Y, sample_weight=weights[Y], verbose=0)
    assert found == pytest.approx(losses[Y != 0].mean(), 1e-5)


@pytest.mark.parametrize("pad_id", [0, 11])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_the_tutorials_loop_counts_no_padding(pad_id, wrap):
    model = small_model(pad_id=pad_id)
    source, target_in, labels = (np.where(x == 0, pad_id, x.clip(max=10)) for x in (*X, Y))
    real = labels != pad_id
    assert ((target_in != pad_id) & ~real).any()  # each end token is an input
    loss, accuracy = kt.SmoothedCrossentropy(0.0), kt.TokenAccuracy()

    @wrap
    def step():
        with tf.GradientTape():
            logits = model((tf.constant(source), tf.constant(target_in)), training=False)
            value = loss(labels, logits)
        accuracy.update_state(labels, logits)
        return value, logits

    value, logits = step()
    expected = -np.take_along_axis(log_softmax(logits), labels[..., None], -1)[real].mean()
    assert float(value) == pytest.approx(expected, 1e-5)
    assert float(accuracy.count) == real.sum()


def masked_accuracy(label, pred):
    """One number for the whole batch."""
    real = tf.cast(label != 0, tf.float32)
    right = tf.cast(tf.argmax(pred, 2) == tf.cast(label, tf.int64), tf.float32)
    return tf.reduce_sum(right * real) / tf.reduce_sum(real)


def masked_loss(label, pred):
    real = tf.cast(label != 0, tf.float32)
    losses = keras.losses.sparse_categorical_crossentropy(label, pred, from_logits=True)
    return tf.reduce_sum(losses * real) / tf.reduce_sum(real)


def test_the_tutorials_masked_loss_and_accuracy_are_means_over_all_tokens():
    model = small_model(dropout_rate=0.0)
    model.compile(keras.optimizers.SGD(0.0), masked_loss, metrics=[masked_accuracy])
    logits = model(X).numpy()
    y = np.where((Y != 0) & (Y % 2 == 0), logits.argmax(-1), Y)
    expected = [float(f(y, logits)) for f in (masked_loss, masked_accuracy)]
    assert expected[1] > 0
    assert model.evaluate(X, y, batch_size=4, verbose=0) == pytest.approx(expected, 1e-5)
    history = model.fit(X, y, batch_size=4, verbose=0).history
    assert history["masked_accuracy"][0] == pytest.approx(expected[1], 1e-5)


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_is_named_before_any_work(backend, tmp_path):
    model = small_model()
    model.compile(kt.BatchedMuon(), kt.SmoothedCrossentropy())
    model.save(tmp_path / "model.keras")
    script = """
import keras, keras_transformer as kt
for work in (kt.BatchedMuon, kt.FusedAdam, lambda: kt.train(kt.demo_pairs(9), "run")):
    try:
        work()
    except kt.InputError as error:
        print(error)
print(keras.models.load_model("model.keras").count_params())
"""
    environment = os.environ | {"KERAS_BACKEND": backend}
    *errors, size = python("-c", script, cwd=tmp_path, env=environment).splitlines()
    assert [f"the backend is {backend}" in line for line in errors] == [True] * 3
    assert int(size) == model.count_params() and not (tmp_path / "run").exists()
