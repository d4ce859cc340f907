"""What each release stored must open in this one. The fixtures are never rewritten."""

import json

import keras
import numpy as np
import pytest
from helpers import FIXTURES

import keras_transformer as kt

V1 = FIXTURES / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ["run", "marian"])
def test_model_folders(name):
    scores = kt.Translator.load(V1 / name).score(EXPECTED["sources"], EXPECTED["targets"])
    assert scores == pytest.approx(EXPECTED[name], abs=1e-3)


@pytest.mark.parametrize("name", ["transformer", "language_model"])
def test_keras_files(name):
    model, ids = keras.models.load_model(V1 / f"{name}.keras"), np.array([[2, 5, 6]])
    logits = model((ids, ids) if name == "transformer" else ids)
    np.testing.assert_allclose(logits[0, -1], EXPECTED[name], atol=1e-4)
    assert int(model.optimizer.iterations) == 3
