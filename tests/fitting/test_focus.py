"""Ending a run on the tokens that the model can predict."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, assert_same_weights, random_batch, small_model

import keras_transformer as kt
from keras_transformer.fitting.focus import Focus
from keras_transformer.training.budget import Budget, RunState

X, Y = random_batch()


def focused_model(on=True, **compile_options):
    model = small_model(dropout_rate=0.0)
    model.compile(keras.optimizers.SGD(1.0), kt.SmoothedCrossentropy(0.1), **compile_options)
    model.focus = Focus(model)
    model.focus.switch(on)
    return model


@pytest.mark.parametrize(
    ("on", "options"),
    [(False, {}), (True, {}), (True, {"accumulation_steps": 2}), (True, {"consistency": 1.0})],
)
def test_the_update_is_that_of_the_weighted_formula_and_the_log_is_not(on, options):
    model, plain = focused_model(on, **options), focused_model()
    plain.set_weights(model.get_weights())
    labels = tf.one_hot(Y, model.output_projection.vocab_size)
    with tf.GradientTape() as tape:
        logits = plain(X)
        losses = keras.losses.categorical_crossentropy(labels, logits, True, 0.1)[Y != 0]
        p = (tf.nn.softmax(logits) * labels).numpy().sum(-1)[Y != 0]
        loss = tf.reduce_mean(losses * (np.maximum(2 * p / (1 + p), 0.2) if on else 1))
    assert p.min() < 0.1 < 0.15 < p.max()  # on both sides of the floor
    plain.optimizer.apply(tape.gradient(loss, plain.trainable_weights), plain.trainable_weights)

    assert model.train_on_batch(X, Y) == pytest.approx(np.mean(losses), rel=1e-5)
    assert_same_weights(model, plain)


def test_both_passes_over_a_token_get_one_weight():
    focus, losses = Focus(small_model()), tf.Variable([1.0, 1.0, 1.0, 1.0])
    focus.switch(True)
    with tf.GradientTape() as tape:
        weighted = focus(losses, tf.math.log([0.2, 1.0, 0.8, 1.0]), twice=True)
    np.testing.assert_allclose(tape.gradient(weighted, losses), [2 / 3, 1, 2 / 3, 1], rtol=1e-6)


@pytest.mark.parametrize(("rate", "lowered"), [(0.3, 0.2), (0.05, 0.0)])
def test_dropout_falls_without_a_new_trace_and_keeps_its_mean(rate, lowered):
    model = small_model(dropout_rate=rate)
    focus, dropout = Focus(model), model.decoder.dropout
    drop = tf.function(lambda: dropout(tf.ones([400, 500]), training=True))
    for on, expected in ((False, rate), (True, lowered), (False, rate)):
        focus.switch(on)
        values = drop().numpy()
        assert (values == 0).mean() == pytest.approx(expected, rel=0.05)
        assert values.max() == pytest.approx(1 / (1 - expected))
    assert model.get_config()["dropout_rate"] == rate


@pytest.mark.parametrize(("share", "steps"), [(0.0, 0), (0.35, 3), (1.0, 10)])
def test_it_takes_its_share_at_the_end_of_the_run(share, steps):
    budget = Budget(dataclasses.replace(kt.PRESETS["tiny"], focus=share, steps=10), 5)
    focuses = [budget.focuses(RunState(step)) for step in range(10)]
    assert focuses == [False] * (10 - steps) + [True] * steps


@pytest.mark.slow
def test_a_run_focuses_unless_it_is_judged_by_its_loss(tmp_path):
    def run(name, **options):
        translator = kt.train(kt.demo_pairs(200), tmp_path / name, **SMALL, epochs=4, **options)
        record = json.loads((tmp_path / name / "training/run.json").read_text())
        return record["identity"]["focus"], translator.model.decoder.embedding.embeddings.numpy()

    assert run("default")[0] == 0.4
    (share, plain), (_, focused) = (run(f"{x}", keep_best="loss", focus=x) for x in (None, 0.4))
    assert share == 0 and np.abs(plain - focused).max() > 1e-4
