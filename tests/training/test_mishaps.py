"""What goes wrong around a run: few cores, little memory, a damaged checkpoint, a ruinous rate."""

import dataclasses
import json
import os
import subprocess
import sys

import loky
import numpy as np
import pytest
import tensorflow as tf
from helpers import MODEL, SMALL, python, snapshot, write_parallel

import keras_transformer as kt
from keras_transformer import runtime
from keras_transformer.errors import TrainingError
from keras_transformer.training import memory, models, parts, validation
from keras_transformer.training.budget import RunState
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.run_folder import Record, RunFolder

PAIRS = kt.demo_pairs(100)
QUICK = SMALL | {"optimizer": "adam", "aligned_start": False, "made_pairs": 0}


@pytest.fixture
def unscored(monkeypatch):
    scores = {"bleu": 0, "chrf": 0, "accuracy": 0, "perplexity": 2, "translations": []}
    monkeypatch.setattr(validation, "evaluate", lambda *_, **__: scores)


@pytest.fixture(scope="module")
def model(translator):
    recipe = dataclasses.replace(kt.PRESETS["tiny"], **SMALL)
    model = models.new_model(recipe, translator.tokenizer.vocab_size)
    parts.compile_model(model, dataclasses.replace(recipe, sampled_pieces=0), None)
    return model


def steps_in(folder):
    return [int(path.stem[-10:]) for path in sorted(folder.glob("checkpoint-*"))]


@pytest.mark.parametrize(("threads", "expected"), [(None, "2 1 2"), (1, "1 1 1"), (6, "6 6 6")])
def test_tensorflows_threads_follow_the_quota_or_the_flag(threads, expected):
    script = f"""
import os, loky
loky.cpu_count = lambda: 2
from keras_transformer.runtime import configure_cpu, usable_cores
configure_cpu("training", {threads})
print(usable_cores(), os.environ["TF_NUM_INTRAOP_THREADS"], os.environ["TF_NUM_INTEROP_THREADS"])
"""
    environment = {name: value for name, value in os.environ.items() if "TF_" not in name}
    assert python("-c", script, env=environment).strip() == expected


def test_the_parts_follow_the_cores_and_the_flag_ends_with_its_command(cli, monkeypatch):
    seen = []

    def train(*_, **__):
        seen.append((Devices().parts(4096), Devices().parts(600), Devices().describe()))

    monkeypatch.setattr("keras_transformer.training.run.train", train)
    for threads in (1, 3, 64):
        assert cli("train", "--output", "none", "--threads", threads)[0] == 0
    assert seen == [
        (1, 1, "1 (CPU, 1 core)"),
        (3, 2, "1 (CPU, 3 cores)"),
        (4, 2, "1 (CPU, 64 cores)"),
    ]
    assert runtime.usable_cores() == loky.cpu_count()


def test_a_gpu_that_tensorflow_does_not_see_gets_the_install_line(monkeypatch):
    devices = Devices()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr("shutil.which", lambda name: name == "nvidia-smi" and sys.executable)
    assert "CPU" in devices.describe() and "tensorflow[and-cuda]" in devices.describe()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("task", ["evaluator", "ps"])
def test_a_task_that_is_no_worker_is_refused(refused, tmp_path, monkeypatch, task, workers):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"][:workers], task: ["127.0.0.1:3"]}
    config = {"cluster": cluster, "task": {"type": task, "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert f"of type {task}" in refused("train", "--output", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "text"])
def test_the_checkpoint_before_a_damaged_one_is_used(model, tmp_path, capfd, damage):
    checkpoints, weight = Checkpoints(tmp_path, 1), model.weights[0]
    for step in (1, 2, 3):
        weight.assign(np.full(weight.shape, step))
        checkpoints.save(model, RunState(step, sound_step=step - 1))
    earlier, latest = checkpoints.paths()
    data, middle = latest.read_bytes(), latest.read_bytes().index(np.float32([3] * 9).tobytes())
    flipped = data[:middle] + b"\x01" + data[middle + 1 :]
    latest.write_bytes({"empty": b"", "cut": data[:-99], "flipped": flipped, "text": b"x"}[damage])

    checkpoints = Checkpoints(tmp_path, 2)
    assert checkpoints.restore(model).step == 2 and (weight.numpy() == 2).all()
    assert f"{latest} is damaged" in capfd.readouterr().err
    assert checkpoints.average(model)[1] == 1
    earlier.write_bytes(b"")
    before = snapshot(tmp_path)
    with pytest.raises(kt.InputError, match="damaged, and there is no other checkpoint"):
        Checkpoints(tmp_path, 1).restore(model)
    assert snapshot(tmp_path) == before
    checkpoints.save(model, RunState(4))
    assert steps_in(tmp_path) == [2, 4] and (tmp_path / f"damaged-{latest.name}").exists()


def test_the_last_sound_checkpoint_outlives_ruined_ones(model, tmp_path):
    checkpoints = Checkpoints(tmp_path, 1)
    for step in range(10, 70, 10):
        checkpoints.save(model, state := RunState(step, sound_step=min(step - 1, 25)))
    assert steps_in(tmp_path) == [20, 50, 60]
    assert "from step 20," in str(checkpoints.after_divergence(state, "NaN", writes=True))
    assert steps_in(tmp_path) == [20] and len(list(tmp_path.glob("diverged-*"))) == 2


@pytest.mark.slow
def test_the_advice_after_divergence_works(tmp_path, unscored, capfd):
    options = QUICK | {"steps": 3}
    with pytest.raises(TrainingError, match="diverged.*lower --learning-rate.*from step 0"):
        kt.train(PAIRS, tmp_path, learning_rate=100, **options)
    tuned = kt.train(PAIRS, tmp_path, learning_rate=1e-3, **options)
    assert "training starts from step 0" in capfd.readouterr().err
    assert tuned.metadata["step"] == 3
    assert max(np.abs(weight).max() for weight in tuned.model.get_weights()) < 2


def test_a_run_that_cannot_fit_in_memory_is_refused_beforehand(cli, tmp_path):
    status, _, error = cli(
        "train", *write_parallel(tmp_path, PAIRS), "--output", tmp_path / "run", "--d-model=1000000"
    )
    assert status == 1 and "GB of memory" in error.splitlines()[-1] and "smaller model" in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("tie", ["none", "target", "inputs", "all"])
def test_the_estimate_of_memory_counts_each_table(tie):
    recipe = dataclasses.replace(kt.PRESETS["tiny"], tie_embeddings=tie)
    model = kt.Transformer(4, 128, 4, 384, 9000, 9000, num_decoder_layers=2, tie_embeddings=tie)
    model.build()
    weights, _ = memory.bytes_needed(recipe, 9000, [(1, 1)])
    assert weights == pytest.approx(6 * 4 * model.count_params(), 0.02)


def test_the_estimate_of_memory(model, monkeypatch, capfd):
    recipe = dataclasses.replace(kt.PRESETS["tiny"], **SMALL)
    weights, _ = memory.bytes_needed(recipe, model.output_projection.vocab_size, [(1, 1)])
    assert weights == pytest.approx(6 * 4 * model.count_params(), 0.1)
    whole = dataclasses.replace(kt.PRESETS["base"], accumulation_steps=1)
    monkeypatch.setattr(memory, "_memory", lambda: (8e9, 3e9))
    with pytest.raises(TrainingError, match="--accumulation-steps.*--batch-tokens"):
        memory.check(*memory.bytes_needed(whole, 37_000, [(1000, 25)]))
    memory.check(*memory.bytes_needed(kt.PRESETS["base"], 37_000, [(1000, 25)]))
    assert "3.0 GB are free" in capfd.readouterr().err


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "")])
def test_running_out_of_memory_names_the_flags(tmp_path, monkeypatch, error):
    def run_out(*_):
        raise error

    monkeypatch.setattr("keras_transformer.training.run.prepare_run", run_out)
    with pytest.raises(TrainingError, match="memory.*--accumulation-steps.*--batch-tokens"):
        kt.train(PAIRS, tmp_path)


def test_the_batch_may_shrink_until_there_is_a_checkpoint(tmp_path, translator):
    folder = RunFolder(tmp_path)
    folder.training.mkdir()
    folder.begin(Record({"batch_tokens": 256}, {}, 2), translator.tokenizer, kt.Preparation())
    folder.check(folder.record("tiny", None).identity, {"batch_tokens": 64})
    folder.begin(Record({"batch_tokens": 64}, {}, 2), translator.tokenizer, kt.Preparation())
    (folder.training / "checkpoint-0000000001.npz").touch()
    with pytest.raises(kt.InputError, match="--batch-tokens was 64, not 32"):
        folder.check(folder.record("tiny", None).identity, {"batch_tokens": 32})


@pytest.mark.slow
def test_a_quantised_model_is_not_fine_tuned(tmp_path):
    quantised = kt.Translator.load(MODEL)
    quantised.model.quantize("int8")
    quantised.save(tmp_path / "int8")
    with pytest.raises(kt.InputError, match="quantised"):
        kt.train(PAIRS, tmp_path / "run", init=tmp_path / "int8")


@pytest.mark.slow
def test_batches_that_are_left_unfinished_log_no_errors(tmp_path):
    script = f"""
import gc, sys
import keras_transformer as kt

pairs = kt.demo_pairs(300)
tokenizer = kt.Tokenizer.train([text for pair in pairs for text in pair])
cycle = [iter(kt.make_dataset(pairs, tokenizer, batch_tokens=64))]  # as a stopped `fit` leaves it
cycle.append(cycle)
next(cycle[0])
del cycle
gc.collect()

gc.disable()  # so that what `train` leaves behind is still there when Python exits
kt.train(pairs, sys.argv[1], steps=2, **{QUICK})
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "run"],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "GeneratorDataset" not in done.stderr and "Traceback" not in done.stderr
