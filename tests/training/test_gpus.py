"""Training on GPUs, with none at hand: from a given speed, logical CPUs and the kernel registry."""

import dataclasses
import json
import math
import time
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from gpu_kernels import on_gpu
from helpers import SMALL, random_batch, small_model
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.fitting.step import build_in_scope
from keras_transformer.keras_internals import is_compiling_with_xla
from keras_transformer.training import distribution, gpu_speed, memory, models, parts, tailoring
from keras_transformer.training.callbacks import TrainingCallback
from keras_transformer.training.recipe import resolve
from keras_transformer.training.tailoring import Facts, GpuSpeed

SLOW, FAST = GpuSpeed(6e11, 0.06), GpuSpeed(5e12, 0.04)
PAIRS = kt.demo_pairs(200)


def facts(pairs, gpus, cores=4):
    return Facts.of([("source", "x" * 70)], pairs, cores)._replace(gpus=gpus)


def outcome(pairs, gpus, minutes):
    """The recipe, and the updates that it makes on as many GPUs as it then uses."""
    recipe = resolve("tiny", {"minutes": minutes}, facts(pairs, gpus))
    arithmetic = recipe.batch_tokens * tailoring.work(recipe) / gpus.work_a_second
    seconds = max(gpus.least_seconds, arithmetic / gpus.kept_busy(recipe))
    return recipe, 60 * minutes / seconds


@pytest.mark.parametrize("number", [1, 8])
def test_ten_minutes_on_a_small_corpus_buy_width_256_with_r_drop(number):
    found = facts(30_000, FAST._replace(number=number))
    recipe = resolve("tiny", {}, found)
    assert (recipe.d_model, recipe.num_layers, recipe.num_decoder_layers) == (256, 6, 2)
    assert (recipe.consistency, recipe.dropout_rate, recipe.batch_tokens) == (2, 0.25, 4096)
    assert (recipe.vocab_size, recipe.sampled_pieces) == (5120, 0)
    assert found.gpus.kept_busy(recipe) == 1


def test_there_is_no_r_drop_without_dropout():
    assert resolve("tiny", {"dropout_rate": 0.0}, facts(30_000, FAST)).consistency == 0


def test_the_size_follows_the_speed():
    widths = [outcome(30_000, GpuSpeed(x, 0.04), 10)[0].d_model for x in (2e10, 2e11, 2e12)]
    assert widths == [128, 160, 256]
    assert outcome(30_000, FAST._replace(least_seconds=1), 10)[0].d_model == 128  # too few steps
    assert outcome(1000, FAST, 0.5)[0].d_model == 128
    for gpu in (SLOW, FAST):
        recipe, _ = outcome(4_500_000, gpu, 480)
        assert recipe.d_model == 512 and recipe.dropout_rate <= 0.1 and not recipe.consistency


@settings(max_examples=300)
@given(st.floats(3, 7), st.floats(-0.5, 3.5), st.floats(11, 13), st.sampled_from([2, 4, 8]))
def test_more_gpus_give_a_larger_model_or_at_least_as_many_updates(pairs, minutes, speed, number):
    (one, few), (several, many) = (
        outcome(round(10**pairs), GpuSpeed(10**speed, 0.04, x), 10**minutes) for x in (1, number)
    )
    assert tailoring.work(several) >= tailoring.work(one)
    assert several.batch_tokens >= one.batch_tokens or several.d_model > one.d_model
    if tailoring.work(several) == tailoring.work(one):
        assert many >= 0.7 * few  # their number is rounded to a power of two
        assert many * several.batch_tokens >= few * one.batch_tokens


@pytest.mark.parametrize("length", [{"steps": 9000}, {"epochs": 60}])
def test_a_run_that_is_not_timed_gets_one_recipe_on_any_gpus(length):
    speeds = SLOW, FAST._replace(number=8), GpuSpeed(math.inf, 0.0)
    assert len({resolve("tiny", length, facts(30_000, x)) for x in speeds}) == 1


def test_more_workers_make_no_fewer_updates():
    batches = {resolve("tiny", {"epochs": 9}, facts(30_000, None, x)).batch_tokens for x in (4, 64)}
    assert batches == {2048}


def test_accumulation_is_only_as_memory_needs():
    def pieces(gpus, gigabytes):
        batches = [(1000, 25), (97, 256)]
        return memory.least_accumulation(kt.PRESETS["base"], 37_000, batches, gpus, gigabytes * 1e9)

    assert [pieces(1, x) for x in (80, 24, 12, 1)] == [1, 3, 5, 64]
    assert [pieces(x, 12) for x in (2, 8)] == [3, 1]


@pytest.mark.parametrize("most_tokens", [math.inf, 4096])
def test_the_measurement_finds_both_limits_of_a_step(most_tokens, monkeypatch):
    def seconds_for(tokens):
        if tokens > most_tokens:
            raise tf.errors.ResourceExhaustedError(None, None, "")
        return max(0.03, tokens / 1e5)

    monkeypatch.setattr(gpu_speed, "_timer", lambda precision: seconds_for)
    speed = gpu_speed.measure("float32")
    assert speed == pytest.approx((1e5 * tailoring.work(gpu_speed._TIMED), 0.03, 1))


@pytest.fixture
def two_gpus(monkeypatch, strategy):
    """The two logical CPUs stand in for them. Gives the list of speeds that will be measured."""
    speeds, names = [], list(strategy.extended.worker_devices)
    monkeypatch.setattr(distribution, "local_gpus", lambda: names)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: names)
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda x: x == names and strategy)
    monkeypatch.setattr(gpu_speed, "measure", lambda precision: speeds.pop(0))
    return speeds


@pytest.mark.slow
def test_a_resumed_run_keeps_its_recipe_and_fits_its_new_devices(
    two_gpus, tmp_path, capfd, monkeypatch
):
    def train(minutes):
        shape = {name: value for name, value in SMALL.items() if name != "batch_tokens"}
        kt.train(PAIRS, tmp_path, minutes=minutes, **shape)
        return capfd.readouterr().err, json.loads((tmp_path / "training/run.json").read_text())

    two_gpus += [GpuSpeed(1e12, 0.001), GpuSpeed(1e6, 0.001)]
    told, first = train(0.01)
    assert "Using 1 of the 2 GPUs" in told and "devices: 1 (GPU)" in told
    assert "accumulation" not in told and "VocabularySampler" not in told
    assert first["chosen"]["dropout_rate"] > 0.2  # at the second speed it would be 0

    monkeypatch.setattr(distribution.Devices, "gpu_memory", lambda _: 3e6)
    told, second = train(0.1)
    assert "Resuming" in told and "devices: 2 (GPU)" in told and "--accumulation-steps" in told
    assert second == first and f"--dropout-rate {first['chosen']['dropout_rate']}" in told


@pytest.mark.slow
def test_a_run_in_a_strategys_scope_times_one_gpu_and_uses_all(
    two_gpus, strategy, tmp_path, capfd, monkeypatch
):
    in_scope = []
    monkeypatch.setattr(
        gpu_speed, "measure", lambda _: in_scope.append(tf.distribute.has_strategy()) or FAST
    )
    with strategy.scope():
        kt.train(PAIRS, tmp_path, minutes=0.001, **SMALL)
    told = capfd.readouterr().err
    assert in_scope == [False] and "devices: 2 (GPU)" in told


@pytest.mark.slow
def test_real_steps_are_timed(monkeypatch):
    monkeypatch.setattr(gpu_speed, "_TIMED", dataclasses.replace(gpu_speed._TIMED, **SMALL))
    monkeypatch.setattr(gpu_speed, "_MOST_TOKENS", 512)
    start = time.perf_counter()
    speed = gpu_speed.measure("mixed_bfloat16")
    assert 0 < speed.least_seconds < (time.perf_counter() - start) / 7
    assert 0 < speed.work_a_second <= 512 * tailoring.work(gpu_speed._TIMED) / speed.least_seconds


@pytest.mark.slow
def test_xla_with_accumulation_replicas_and_rare_words(tmp_path, strategy, capfd, monkeypatch):
    end_step, clock, shapes = TrainingCallback.on_train_batch_end, [], []

    def watched(control, batch, logs):
        shapes.append(control.coming[0][1])
        end_step(control, batch, logs)
        clock.append(control.state.tokens)

    monkeypatch.setattr(TrainingCallback, "on_train_batch_end", watched)
    options = SMALL | {"steps": 8, "max_seq_len": 15, "rare_words": 8, "optimizer": "adam"}
    options |= {"dropout_rate": 0.0, "focus": 0.0, "xla": True, "vocab_size": 700}
    kt.train(PAIRS, tmp_path / "cut", strategy=strategy, accumulation_steps=2, **options)
    assert "RareWords" in capfd.readouterr().err and 1 < len(set(shapes)) <= 3
    assert np.count_nonzero(np.diff([0, *clock])) == 8 - len(set(shapes))  # compiling is untimed
    kt.train(PAIRS, tmp_path / "alone", accumulation_steps=3, **options)
    cut, alone = (
        np.load(tmp_path / name / "training/checkpoint-0000000008.npz") for name in ("cut", "alone")
    )
    key = "model/decoder/embedding/embeddings"
    np.testing.assert_allclose(cut[key], alone[key], atol=1e-4)


@pytest.mark.slow
def test_compiled_pieces_draw_new_dropout_and_are_saved_as_such():
    compiled = []

    class Watched(kt.FeedForward):
        def call(self, x):
            compiled.append(is_compiling_with_xla())
            return super().call(x)

    model = small_model(dropout_rate=0.5, feed_forward_cls=Watched)
    model.compile(
        keras.optimizers.SGD(0.0), kt.SmoothedCrossentropy(), jit_compile=True, accumulation_steps=3
    )
    x, y = random_batch()
    assert len(set(model.fit(x, y, epochs=3, shuffle=False, verbose=0).history["loss"])) == 3
    assert compiled[-1]
    model.compile_from_config(model.get_compile_config())
    assert model.compiles_pieces


@pytest.mark.parametrize(
    ("preset", "precision", "flags"),
    [
        ("tiny", "float32", {"consistency": 2.0}),
        pytest.param("base", "mixed_bfloat16", {"clip_norm": 1.0}, marks=pytest.mark.slow),
    ],
)
def test_a_step_stays_on_the_gpu(preset, precision, flags, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0"])
    recipe = resolve(preset, SMALL | flags | {"attention_dropout_rate": 0.1}, facts(30_000, FAST))
    model = models.new_model(recipe, 12, dtype=precision)
    parts.compile_model(model, recipe, types.SimpleNamespace(target_counts=np.ones(12)))
    build_in_scope(model, keras.tree.map_structure(tf.constant, random_batch()))
    ids = tf.TensorSpec([None, None], tf.int32)
    step = tf.function(model.train_step, autograph=False).get_concrete_function(((ids, ids), ids))

    found = on_gpu(step)
    assert not found.without_kernel
    # Keras' `take` wraps negative ids round on the GPU, and its gradient reads their number.
    assert len(found.copies_to_host) == 2 and all("/embedding" in x for x in found.copies_to_host)


def test_the_registry_shows_what_would_leave_the_gpu():
    def function(x):
        rows = tf.where(x[:, 0] > 0)[:, 0]
        return tf.strings.as_string(x), tf.zeros([tf.reduce_prod(tf.shape(x)) + 1]), rows

    found = on_gpu(tf.function(function).get_concrete_function(tf.TensorSpec([None, None])))
    assert found.without_kernel == ["AsString (AsString)"]
    assert sorted(found.copies_to_host) == [
        "Prod (Prod) -> AddV2",
        "Where (Where) -> its size",
        "x (Placeholder) -> AsString",
    ]
