"""Ending a run on the tokens that the model can predict."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, assert_same_weights, random_batch, small_model
from test_fit import PlainLoss, TellsPassesApart, twins

import keras_transformer as kt

X, Y = random_batch()


@pytest.mark.parametrize(
    ("loss", "start", "options"),
    [
        (kt.SmoothedCrossentropy, 1, {}),
        (kt.SmoothedCrossentropy, 0, {"accumulation_steps": 2}),
        (PlainLoss, 0, {}),
    ],
)
def test_the_update_is_that_of_the_weighted_formula_and_the_log_is_not(loss, start, options):
    model, plain = twins()
    model.compile(keras.optimizers.SGD(1.0), loss(0.1), **options)
    labels = tf.one_hot(Y, model.output_projection.vocab_size)
    with tf.GradientTape() as tape:
        logits = plain(X)
        losses = keras.losses.categorical_crossentropy(labels, logits, True, 0.1)[Y != 0]
        p = (tf.nn.softmax(logits) * labels).numpy().sum(-1)[Y != 0]
        loss = tf.reduce_mean(losses * (1 if start else np.maximum(2 * p / (1 + p), 0.2)))
    assert p.min() < 0.1 < 0.15 < p.max()  # on both sides of the floor
    weights = plain.trainable_weights
    keras.optimizers.SGD(1.0).apply(tape.gradient(loss, weights), weights)

    history = model.fit(X, Y, callbacks=[kt.Focus(start)], verbose=0).history
    assert history["loss"][0] == pytest.approx(np.mean(losses), rel=1e-5)
    assert_same_weights(model, plain)


def test_with_r_drop_the_fast_path_makes_the_plain_paths_update():
    models = twins(feed_forward_cls=TellsPassesApart, output_bias=True)
    for model, loss in zip(models, (kt.SmoothedCrossentropy, PlainLoss), strict=True):
        model.compile(keras.optimizers.SGD(1.0), loss(focus=True), consistency=1.5)
        model.fit(X, Y, shuffle=False, verbose=0)
    assert_same_weights(*models)


def test_dropout_falls_in_the_middle_of_fit_and_is_as_it_was_after_it():
    model = small_model(dropout_rate=0.1, attention_dropout_rate=0.05)
    model.compile(keras.optimizers.SGD(0.0), kt.SmoothedCrossentropy())
    without = model.evaluate(X, Y, verbose=0)
    history = model.fit(X, Y, epochs=4, callbacks=[kt.Focus(2)], verbose=0).history
    assert [abs(loss - without) < 1e-5 for loss in history["loss"]] == [False, False, True, True]
    assert model.decoder.dropout.rate == 0.1 and not model.loss.focus


def test_another_loss_is_refused():
    model = small_model()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match="needs a `SmoothedCrossentropy`"):
        model.fit(X, Y, callbacks=[kt.Focus(0)], verbose=0)


@pytest.mark.slow
def test_a_run_focuses_for_its_last_share_unless_it_is_judged_by_its_loss(tmp_path):
    def run(name, **options):
        seen = []
        spy = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: seen.append(spy.model.loss.focus)
        )
        kt.train(kt.demo_pairs(30), tmp_path / name, **SMALL, steps=10, callbacks=[spy], **options)
        record = json.loads((tmp_path / name / "training/run.json").read_text())
        return record["identity"]["focus"], seen

    assert run("default") == (0.4, [False] * 6 + [True] * 4)
    assert run("loss", keep_best="loss") == (0, [False] * 10)
