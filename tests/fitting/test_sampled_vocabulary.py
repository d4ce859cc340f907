"""Training against a sample of the vocabulary."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, log_softmax, random_batch, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt

X, Y = random_batch()  # its ids are below 12
SAMPLE = kt.VocabularySampler(np.arange(60) ** 2, 20)


def model_with_a_sample(**compile_options):
    model = small_model(60, dropout_rate=0.0, output_bias=True)
    loss = kt.SmoothedCrossentropy(0.1, sampler=SAMPLE)
    model.compile(keras.optimizers.SGD(1.0), loss, **compile_options)
    return model


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=40), st.integers(1, 50))
def test_the_chances_add_up_to_the_size_and_follow_the_counts(counts, size):
    chances = kt.VocabularySampler(np.sort(counts), size).chances
    assert chances.sum() == pytest.approx(min(size, len(counts)))
    assert chances[0] > 0 and chances[-1] <= 1 and (np.diff(chances) >= 0).all()


def test_each_piece_counts_once_on_average():
    totals = np.zeros(60)
    draw = tf.function(lambda step: SAMPLE.draw(X[0], Y, step))
    for step in range(1500):
        drawn = draw(tf.constant(step))
        totals[drawn.ids] += drawn.stands_for.numpy()
    np.testing.assert_array_equal(totals[np.union1d(X[0], Y)], 1500)
    np.testing.assert_allclose(totals[12:] / 1500, 1, atol=0.2)


@pytest.mark.parametrize("options", [{}, {"parallel_parts": 2, "accumulation_steps": 2}])
def test_a_step_is_the_textbook_one_on_the_weighted_sample(options):
    model, reference = model_with_a_sample(**options), model_with_a_sample()
    model.set_weights(reference.get_weights())
    ids, stands_for, _ = SAMPLE.draw(X, Y, 0, pad_id=0)
    assert 12 < len(ids) < 45
    weights = tf.scatter_nd(ids[:, None], stands_for, [60])
    with tf.GradientTape() as tape:
        logits = reference(X)
        logs = logits - tf.math.log(tf.reduce_sum(weights * tf.exp(logits), -1, keepdims=True))
        wanted = 0.9 * tf.one_hot(Y, 60) + 0.1 * weights / tf.reduce_sum(weights)
        loss = tf.reduce_mean(-tf.reduce_sum(wanted * logs, -1)[Y != 0])
    gradients = tape.gradient(loss, reference.trainable_weights)
    for weight, gradient in zip(reference.trainable_weights, gradients, strict=True):
        weight.assign_sub(tf.convert_to_tensor(gradient))
    assert model.fit(X, Y, verbose=0).history["loss"][0] == pytest.approx(float(loss), 1e-5)
    assert_same_weights(model, reference)


def test_a_model_file_keeps_the_sampler(tmp_path):
    model_with_a_sample().save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras").loss.sampler
    np.testing.assert_array_equal(loaded.chances, SAMPLE.chances)


def test_the_counts_must_be_of_the_models_vocabulary():
    model = small_model(50)
    model.compile("sgd", kt.SmoothedCrossentropy(sampler=SAMPLE))
    with pytest.raises(ValueError, match="each of the 50 ids. Received: 60"):
        model.fit(X, Y, verbose=0)


def test_evaluate_scores_the_whole_vocabulary():
    model = model_with_a_sample()
    losses = -((0.9 * np.eye(60)[Y] + 0.1 / 60) * log_softmax(model(X))).sum(-1)
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(losses[Y != 0].mean(), 1e-5)


@pytest.mark.slow
def test_two_replicas_draw_the_sample_of_one_device(strategy):
    with strategy.scope():
        model = model_with_a_sample()
    reference = model_with_a_sample()
    model.set_weights(reference.get_weights())
    x, y = random_batch(4, vocab=60)
    for each in (model, reference):
        each.fit(tf.data.Dataset.from_tensors((x, y)), shuffle=False, verbose=0)
    assert_same_weights(model, reference)
