"""Ending a run with a mean of its weights."""

import json
import math
import types

import numpy as np
import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.fitting import running_mean
from keras_transformer.training import callbacks, validation
from keras_transformer.training.checkpoints import Checkpoints

PAIRS = kt.demo_pairs(200)
TABLE = "model/decoder/embedding/embeddings"


def weighted_mean(values):
    """The k-th of them counts k (k + 1) … (k + 4) times."""
    return np.average(values, axis=0, weights=[math.comb(5 + i, 5) for i in range(len(values))])


@given(st.lists(st.floats(-10, 10, width=32), min_size=1, max_size=80))
def test_a_step_counts_as_about_the_fifth_power_of_its_number(values):
    callback = kt.RunningMean()
    for value in values:
        weights = [np.full(2, value, "float32"), np.full((1, 3), 0.1, "float32")]
        callback.set_model(types.SimpleNamespace(get_weights=weights.copy))
        for batch in range(running_mean.EVERY):
            callback.on_train_batch_end(batch)
    mean = callback.weights
    np.testing.assert_allclose(mean[0], weighted_mean(values), atol=1e-4)
    assert mean[0].dtype == "float32"
    assert (mean[1] == np.float32(0.1)).all()  # as a frozen weight must


@pytest.fixture
def train(monkeypatch):
    """Short runs, in which the mean takes every second step and gets the given loss."""
    monkeypatch.setattr(running_mean, "EVERY", 2)
    monkeypatch.setattr(callbacks, "_STEPS_FOR_A_MEAN", 10)

    def train(folder, steps, loss_of_the_mean=0.5, **options):
        def evaluate(translator, *_, **__):
            table = translator.model.decoder.embedding.embeddings.numpy()
            is_mean = np.array_equal(table, last_checkpoint(folder).get(f"running_mean/{TABLE}"))
            loss = loss_of_the_mean if is_mean else 1.0
            scores = dict.fromkeys(("bleu", "chrf", "accuracy"), 0.0)
            return scores | {"perplexity": np.exp(loss), "translations": []}

        monkeypatch.setattr(validation, "evaluate", evaluate)
        options = SMALL | {"schedule": "paper", "checkpoint_steps": 2} | options
        model = kt.train(PAIRS, folder, steps=steps, **options).model
        return model.decoder.embedding.embeddings.numpy()

    return train


def last_checkpoint(folder):
    paths = Checkpoints(folder / "training", keep=1).paths()
    if not paths:
        return {}
    with np.load(paths[-1]) as arrays:
        return {name: array for name, array in arrays.items() if name != "state"}


@pytest.mark.slow
def test_a_run_keeps_the_mean_of_its_steps_also_when_it_is_resumed(tmp_path, train, monkeypatch):
    tables, save = {}, Checkpoints.save

    def spy(self, model, state):
        tables[state.step] = model.decoder.embedding.embeddings.numpy()
        save(self, model, state)

    monkeypatch.setattr(Checkpoints, "save", spy)
    whole = train(tmp_path / "whole", 12)
    expected = weighted_mean([tables[step] for step in range(2, 13, 2)])
    assert np.abs(expected - tables[12]).max() > 1e-4
    np.testing.assert_allclose(whole, expected, atol=1e-6)

    np.testing.assert_array_equal(train(tmp_path / "parts", 5), tables[5])  # too short for a mean
    np.testing.assert_array_equal(train(tmp_path / "parts", 12), whole)
    np.testing.assert_equal(*(last_checkpoint(tmp_path / name) for name in ("whole", "parts")))


@pytest.mark.slow
def test_a_mean_that_validates_worse_is_not_kept(tmp_path, train, capsys):
    kept = train(tmp_path, 12, loss_of_the_mean=2.0)
    assert "Running mean: validation" in capsys.readouterr().err
    np.testing.assert_array_equal(kept, last_checkpoint(tmp_path)[TABLE])


@pytest.mark.slow
def test_a_run_with_no_record_of_a_mean_goes_on_without_one(tmp_path, train):
    train(tmp_path, 4, running_mean=False)
    path = tmp_path / "training" / "run.json"
    record = json.loads(path.read_text())
    del record["identity"]["running_mean"]
    path.write_text(json.dumps(record | {"keras_transformer_run": 2}))
    with pytest.raises(kt.InputError, match="--running-mean was False, not True"):
        train(tmp_path, 12, running_mean=True)
    train(tmp_path, 12)
    assert {name.split("/")[0] for name in last_checkpoint(tmp_path)} == {"model", "optimizer"}
