"""Training without text preparation, and choosing at the end whether the model uses it."""

import pytest
from helpers import SMALL, SMALL_FLAGS, write_parallel

import keras_transformer as kt
from keras_transformer.training import validation

PAIRS = kt.demo_pairs(200)


@pytest.fixture
def outcome(monkeypatch):
    """What validation gives with and without preparation: a chrF, and whether it is exact."""
    outcomes = {True: (0.0, False), False: (0.0, False)}

    def evaluate(translator, _, targets, **__):
        chrf, exact = outcomes[translator.preparation.enabled]
        translations = list(targets) if exact else [""] * len(targets)
        scores = {"bleu": chrf, "chrf": chrf, "accuracy": 0.0, "perplexity": 2.0}
        return scores | {"translations": translations}

    monkeypatch.setattr(validation, "evaluate", evaluate)
    return outcomes


@pytest.mark.slow
def test_the_better_way_becomes_the_default_each_time_that_a_run_ends(tmp_path, outcome, capsys):
    cases = [  # with preparation, without, and whether it is kept
        ((50.0, False), (50.4, False), True),
        ((60.0, False), (70.0, False), False),
        ((80.0, True), (80.0, True), True),
        ((90.0, False), (90.2, True), False),
    ]
    for steps, (outcome[True], outcome[False], enabled) in enumerate(cases, start=1):
        translator = kt.train(PAIRS, tmp_path, steps=steps, optimizer="adam", **SMALL)
        assert translator.preparation.enabled == enabled
        assert translator.metadata["validation"]["chrf"] == outcome[enabled][0]
        assert ("better without text preparation" in capsys.readouterr().err) != enabled
    assert not kt.train(PAIRS, tmp_path, steps=steps, optimizer="adam", **SMALL).preparation.enabled


@pytest.mark.slow
def test_no_prepare_trains_on_the_text_as_it_is(tmp_path, outcome, cli, refused):
    outcome[True] = 99.0, True
    flags = ["train", *write_parallel(tmp_path, PAIRS), *SMALL_FLAGS, "--steps=1"]
    flags += ["--optimizer=adam", "--output", tmp_path / "run"]
    assert "--made-pairs" in refused(*flags, "--no-prepare", "--made-pairs=0.1")
    assert cli(*flags, "--no-prepare")[0] == 0
    translator = kt.Translator.load(tmp_path / "run")
    assert not translator.preparation.enabled and not translator.tokenizer.reserved_ids
    status, _, error = cli(*flags)
    assert status == 1 and "--prepare was False, not True" in error
