"""Keras still calls the hooks that this package overrides. `make test-oldest` runs these too."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_batch, small_model

import keras_transformer as kt
from keras_transformer import keras_internals
from keras_transformer.fitting import SequenceModel, step

X, Y = random_batch()


@pytest.fixture
def calls(monkeypatch):
    """Count the calls of `owner.name` in a list."""

    def watch(owner, name):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(a) or original(*a, **k))
        return seen

    return watch


def test_fit_and_evaluate_use_our_step_and_trace_it_once(calls):
    made, trained, tested = (calls(step, f) for f in ("step_function", "train_step", "test_step"))
    updated = calls(kt.FusedAdam, "_update_all")
    model = small_model()
    model.compile(kt.FusedAdam(), kt.SmoothedCrossentropy())
    model.fit(X, Y, batch_size=4, validation_data=(X, Y), epochs=2, verbose=0)
    assert [len(seen) for seen in (made, trained, tested, updated)] == [2, 1, 1, 1]


def test_keras_asks_us_to_build_under_a_strategy(calls, strategy):
    built = calls(SequenceModel, "_build_under_strategy")
    with strategy.scope():
        model = kt.Transformer(1, 8, 2, 8, 12, 12)
        model.compile("sgd", kt.SmoothedCrossentropy())
    assert np.isfinite(model.evaluate(X, Y, batch_size=9, verbose=0))  # it splits unevenly
    assert len(built) == 1


def test_the_plain_path_goes_through_the_public_loss_and_metrics():
    class OlderSignature(kt.Transformer):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return 0 * super().compute_loss(x, y, y_pred, sample_weight) + 7

    model = OlderSignature(1, 8, 2, 8, 12, 12)
    model.compile("sgd", kt.SmoothedCrossentropy(), metrics=["accuracy"])
    accuracy = (np.argmax(model(X), -1) == Y)[Y != 0].mean()
    assert model.evaluate(X, Y, verbose=0) == pytest.approx([7, accuracy])


def test_callbacks_know_which_way_our_metrics_improve():
    model = small_model()
    model.compile(
        "sgd", kt.SmoothedCrossentropy(), metrics=[kt.TokenAccuracy("a"), kt.Perplexity()]
    )
    stops = [keras.callbacks.EarlyStopping(name) for name in ("a", "perplexity")]
    model.fit(X, Y, callbacks=stops, verbose=0)
    assert [bool(stop.monitor_op(2, 1)) for stop in stops] == [True, False]


def test_our_masks_are_keras_masks():
    x = keras.layers.Embedding(5, 2, mask_zero=True)(np.array([[1, 0]]))
    assert keras_internals.get_keras_mask(x).numpy().tolist() == [[True, False]]
    x = keras_internals.with_keras_mask(tf.constant([[[1.0], [9.0]]]), tf.constant([[True, False]]))
    assert float(keras.layers.GlobalAveragePooling1D()(x)[0, 0]) == 1


def test_the_private_attributes_that_we_set_exist():
    for owner, name in [
        (keras.Model, "_maybe_symbolic_build"),
        (keras.optimizers.Adam, "_backend_update_step"),
        (keras.metrics.Accuracy(), "_direction"),
    ]:
        assert hasattr(owner, name)
