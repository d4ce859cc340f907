"""Runs of `train`: resuming, stopping, keeping the best model, and several workers."""

import csv
import dataclasses
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COMMAND,
    FIXTURES,
    MODEL,
    SMALL,
    SMALL_FLAGS,
    assert_same_weights,
    random_batch,
    snapshot,
    write_parallel,
)

import keras_transformer as kt
from keras_transformer.errors import TrainingError
from keras_transformer.training import models, parts, validation
from keras_transformer.training.budget import Budget, RunState
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.recipe import resolve
from keras_transformer.training.run_folder import RunFolder

PAIRS = kt.demo_pairs(200)


def checkpoint(folder, index=-1):
    with np.load(sorted(Path(folder).glob("training/checkpoint-*.npz"))[index]) as arrays:
        return json.loads(str(arrays["state"])), {k: v for k, v in arrays.items() if k != "state"}


def logged_steps(folder):
    with open(folder / "training" / "log.csv") as file:
        return [int(row["step"]) for row in csv.DictReader(file)]


@pytest.fixture
def scripted(monkeypatch):
    """Replace validation by a list of losses, which runs take from."""
    losses = []

    def evaluate(*_, **__):
        loss = losses.pop(0) if losses else 1.0
        if isinstance(loss, Exception):
            raise loss
        scores = dict.fromkeys(("bleu", "chrf", "accuracy"), 0.0)
        return scores | {"perplexity": np.exp(loss), "translations": []}

    monkeypatch.setattr(validation, "evaluate", evaluate)
    return losses


def stop_after_new_checkpoint(command, folder, signal_number):
    seen = set(folder.glob("training/checkpoint-*"))
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        while not set(folder.glob("training/checkpoint-*")) - seen:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        # Each step saves, so the next save is never far off.
        while signal_number == signal.SIGKILL and not list(folder.glob("training/.unfinished*")):
            assert process.poll() is None
            time.sleep(0.0005)
        process.send_signal(signal_number)
        return process.communicate()[1], process.returncode


@pytest.mark.slow
def test_a_killed_run_ends_with_the_unbroken_runs_weights(tmp_path, cli):
    flags = [
        "train",
        *write_parallel(tmp_path, PAIRS),
        *SMALL_FLAGS,
        "--steps=60",
        "--checkpoint-steps=1",
        "--swaps=0.5",
        "--focus=0.9",
        "--rare-words=8",
        "--sampled-pieces=50",
        "--embedding-decay=0.1",
    ]
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    command = [*COMMAND, *flags, "--output", broken]
    stop_after_new_checkpoint(command, broken, signal.SIGKILL)
    error, status = stop_after_new_checkpoint(command, broken, signal.SIGTERM)
    step = checkpoint(broken)[0]["step"]
    assert status == 128 + signal.SIGTERM and f"saved at step {step}" in error and step < 60
    assert f"Resuming from step {step}" in cli(*flags, "--output", broken)[2]
    assert cli(*flags, "--output", unbroken)[0] == 0

    np.testing.assert_equal(checkpoint(broken)[1], checkpoint(unbroken)[1])
    assert_same_weights(*(kt.Translator.load(run).model for run in (broken, unbroken)), atol=0)
    assert logged_steps(broken) == logged_steps(unbroken) == [12, 24, 36, 48, 50, 60]
    assert not list(broken.rglob(".unfinished*"))
    before = snapshot(broken)
    assert "already complete" in cli(*flags, "--output", broken)[2]
    assert snapshot(broken) == before


@pytest.mark.slow
def test_a_run_with_tables_of_its_own_starts_aligned_and_resumes_exactly(tmp_path):
    options = SMALL | {"tie_embeddings": "none", "schedule": "paper", "dropout_rate": 0.1}
    whole = kt.train(kt.demo_pairs(100), tmp_path / "whole", steps=4, **options).model
    source, output = whole.encoder.embedding.embeddings.numpy(), whole.output_matrix.numpy()
    assert 0 < np.abs(source - output).max() < 0.02
    for steps in (2, 4):
        kt.train(kt.demo_pairs(100), tmp_path / "parts", steps=steps, **options)
    first, second = (checkpoint(tmp_path / name)[1] for name in ("whole", "parts"))
    assert sum(array.dtype == "float32" for array in first.values()) > len(whole.weights)
    np.testing.assert_equal(first, second)


@pytest.mark.slow
def test_the_best_model_survives_a_crash_a_full_disk_and_divergence(
    tmp_path, scripted, monkeypatch
):
    def train(pairs=PAIRS, **options):
        return kt.train(pairs, tmp_path, **SMALL | {"optimizer": "adam", "steps": 50} | options)

    scripted += [2.0, RuntimeError("crash")]
    with pytest.raises(RuntimeError, match="crash"):
        train()
    kept = snapshot(tmp_path)
    seconds = checkpoint(tmp_path)[0]["seconds"]

    with pytest.raises(kt.InputError, match="the training corpus has changed"):
        train(PAIRS[1:])
    with pytest.raises(kt.InputError, match="--d-model was 16, not 32"):
        train(d_model=32)
    with RunFolder(tmp_path).locked(), pytest.raises(kt.InputError, match="Another run"):
        train()
    with pytest.raises(TrainingError, match="diverged"):
        train(learning_rate=1e30)

    def fill_the_disk(path, **_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="disk is full"):
        patch.setattr(np, "savez", fill_the_disk)
        train(checkpoint_steps=1)
    assert snapshot(tmp_path) == kept

    scripted += [2.4, 2.2]
    assert train(patience=2).metadata["step"] == 10
    assert (tmp_path / "model.keras").read_bytes() == kept[tmp_path / "model.keras"]
    state = checkpoint(tmp_path)[0]
    assert state["step"] == 30 and state["seconds"] > seconds  # it stopped early


@pytest.mark.slow
def test_a_run_may_be_shortened_and_lengthened(tmp_path, scripted):
    options = SMALL | {"optimizer": "adam", "checkpoint_steps": 3}
    scripted += [RuntimeError("crash")]
    with pytest.raises(RuntimeError):
        kt.train(PAIRS, tmp_path, steps=50, **options)
    assert kt.train(PAIRS, tmp_path, steps=5, **options).metadata["step"] == 9
    kt.train(PAIRS, tmp_path, steps=20, **options)
    assert logged_steps(tmp_path) == [12, 16, 20]


@pytest.mark.slow
def test_averaging_mixed_precision_and_ctrl_c(tmp_path, scripted, cli, monkeypatch):
    flags = ["train", "--output", tmp_path, *SMALL_FLAGS, "--steps=10", "--average-last=3"]
    flags += ["--precision=mixed_float16", "--accumulation-steps=2", "--optimizer=adam"]
    rate = Budget.learning_rate

    def press_ctrl_c(budget, state):
        if state.step == 2:
            signal.raise_signal(signal.SIGINT)
        return rate(budget, state)

    monkeypatch.setattr(Budget, "learning_rate", press_ctrl_c)
    status, _, error = cli(*flags)
    assert status == 130 and "saved at step 3" in error
    scripted += [0.9, 0.8, 0.7, 0.6, 0.5]
    assert cli(*flags)[0] == 0
    model = kt.Translator.load(tmp_path).model
    last = [
        checkpoint(tmp_path, index)[1]["model/decoder/embedding/embeddings"] for index in range(3)
    ]
    assert np.abs(last[0] - last[2]).max() > 1e-4 and model.compute_dtype == "float32"
    np.testing.assert_allclose(model.weights[0].numpy(), np.mean(last, axis=0), atol=1e-6)


@pytest.mark.slow
def test_fine_tuning_learns_the_new_pairs(tmp_path, translator):
    pairs = [(source, target.replace("。", "？")) for source, target in kt.demo_pairs(600, seed=4)]
    tuned = kt.train(
        pairs[50:],
        tmp_path,
        valid_pairs=pairs[:50],
        init=MODEL,
        steps=40,
        batch_tokens=400,
    )
    sides = list(zip(*pairs[:50], strict=True))
    assert sum(tuned.score(*sides)) > sum(translator.score(*sides)) + 50
    assert tuned.tokenizer.vocabulary == translator.tokenizer.vocabulary
    assert logged_steps(tmp_path)[-1] == 40


@pytest.mark.slow
def test_two_replicas_and_two_workers_make_the_update_of_one_device(tmp_path, strategy):
    options = SMALL | {"dropout_rate": 0.0, "optimizer": "adam", "clip_norm": 0.5, "steps": 5}
    kt.train(PAIRS, tmp_path / "one", **options)
    kt.train(PAIRS, tmp_path / "two", strategy=strategy, **options)

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [*COMMAND, "train", *write_parallel(tmp_path, PAIRS), *flags]

    def run_workers(*more):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
        workers = [
            subprocess.Popen(
                [*command, "--output", tmp_path / "workers", *more],
                env=os.environ
                | {
                    "TF_CONFIG": json.dumps(
                        {"cluster": cluster, "task": {"type": "worker", "index": i}}
                    )
                },
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
            for i in range(2)
        ]
        try:
            outputs = [worker.communicate(timeout=300)[0] for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
        assert [worker.returncode for worker in workers] == [0, 0], outputs
        return outputs

    chief, other = run_workers()
    assert "validation BLEU" in chief and "validation BLEU" not in other
    expected = checkpoint(tmp_path / "one")[1]
    for name in ("two", "workers"):
        actual = checkpoint(tmp_path / name)[1]
        # The gradient of a key's bias is rounding noise, which Adam scales up.
        for key in (k for k in expected if k.startswith("model/") and "wk/bias" not in k):
            if "seed" not in key:
                np.testing.assert_allclose(actual[key], expected[key], atol=1e-4)

    assert all("Resuming from step 5" in output for output in run_workers("--steps=7"))
    assert checkpoint(tmp_path / "workers")[0]["step"] == 7


@pytest.mark.slow
def test_a_checkpoint_of_format_1_resumes(tmp_path, cli):
    folder = shutil.copytree(FIXTURES / "v1" / "run", tmp_path / "run")
    step = checkpoint(folder)[0]["step"]
    flags = (FIXTURES / "v1" / "flags.txt").read_text().split()
    status, _, error = cli("train", "--output", folder, *flags, f"--steps={step + 1}")
    assert status == 0 and f"Resuming from step {step}" in error
    with open(folder / "training" / "log.csv") as file:
        *_, before, after = csv.DictReader(file)
    assert float(after["val_loss"]) == pytest.approx(float(before["val_loss"]), abs=0.01)


@pytest.mark.slow
def test_a_run_with_mixed_lengths_goes_on_without_them(tmp_path, scripted):
    kt.train(PAIRS, tmp_path, steps=1, **SMALL)
    path = tmp_path / "training" / "run.json"
    record = json.loads(path.read_text()) | {"keras_transformer_run": 2}
    for part in ("identity", "chosen"):
        record[part] |= {"mixed_lengths": True}
    for name in ("prepare", "model_cls", "transforms", "tokenizer"):
        del record["identity"][name]
    path.write_text(json.dumps(record))
    kt.train(PAIRS, tmp_path, steps=2, **SMALL)
    assert logged_steps(tmp_path) == [1, 2]


@pytest.mark.slow
def test_a_checkpoint_does_not_depend_on_the_order_of_the_variables(tmp_path, translator):
    recipe = dataclasses.replace(kt.PRESETS["tiny"], sampled_pieces=0, **SMALL)
    first, second = (models.new_model(recipe, translator.tokenizer.vocab_size) for _ in "ab")
    for layer in second._flatten_layers():
        layer._layers.reverse()
    for model in (first, second):
        parts.compile_model(model, recipe, None)
    first.train_on_batch(*random_batch())
    Checkpoints(tmp_path, 1).save(first, RunState(step=1))
    assert Checkpoints(tmp_path, 1).restore(second).step == 1
    for _ in range(2):  # the second loss shows the optimiser's state
        losses = [model.train_on_batch(*random_batch()) for model in (first, second)]
        first.reset_metrics(), second.reset_metrics()
    assert losses[0] == pytest.approx(losses[1], 1e-4)


def test_the_rate_follows_the_clock():
    budget = Budget(resolve("tiny", {"minutes": 10, "decay_from": 0.3}), 100)
    peak, warmup = budget.recipe.learning_rate, budget.recipe.warmup_steps
    rates = [
        budget.learning_rate(RunState(*at)) for at in [(0, 0), (500, 180), (900, 390), (999, 600)]
    ]
    assert rates == pytest.approx([peak / warmup, peak, peak / 2, 0])

    paper = Budget(kt.PRESETS["base"], 100)
    for step in (1, 4000, 90_000):
        assert paper.learning_rate(RunState(step - 1)) == pytest.approx(
            float(kt.WarmupSchedule(512)(step))
        )
    hurried = Budget(resolve("base", {"minutes": 10}), 100)
    assert hurried.learning_rate(RunState(30, 120)) == pytest.approx(6.988e-4, 1e-3)


@pytest.mark.parametrize("name", kt.PRESETS)
def test_each_preset_builds_and_compiles(name, translator):
    recipe = dataclasses.replace(
        kt.PRESETS[name], num_layers=1, num_decoder_layers=1, dff=8, sampled_pieces=0
    )
    model = models.new_model(recipe, translator.tokenizer.vocab_size)
    parts.compile_model(model, recipe, None)
    assert isinstance(model.optimizer, kt.BatchedMuon) == (name in ("tiny", "small"))
    assert (model.decoder.final_norm is None) == (name in ("classic", "base", "big"))
    assert model.consistency == (2 if name == "small" else 0)
