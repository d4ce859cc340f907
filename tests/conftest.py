import functools
import gc
import os
import socket

# Two test processes share two cores. This must precede the import of TensorFlow.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import keras
import pytest
import tensorflow as tf
from helpers import MODEL
from hypothesis import HealthCheck, settings
from tensorflow.python.util import tf_stack

import keras_transformer as kt
from keras_transformer.cli import main
from keras_transformer.generation import compiled

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
compiled.MOST_COMPILED = 0  # it would slow the tests that follow. test_compiled.py turns it on
# Tracing makes millions of objects, and each full collection would walk all of TensorFlow's too.
gc.freeze()
gc.set_threshold(50_000, 20, 20)
# Each traced operation records its Python stack, only for error messages. Pytest's is deep.
tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """A fixture that tests share must not depend on which test ran before it."""
    if fixturedef.scope != "function":
        keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, request):
    """Fail a test that looks up any host but this one, unless it is for a pretrained model."""
    if request.node.get_closest_marker("hub"):
        return
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"The test tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def translator():
    """A tiny model, trained on the generated demo corpus."""
    return kt.Translator.load(MODEL)


@pytest.fixture(scope="session")
def strategy():
    """Two logical CPUs. A second such strategy would reuse the first one's collective keys."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def cli(capfd):
    """Run the command line in this process. Gives the status, stdout and stderr."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must fail with one line, and give that line."""

    def run(*arguments):
        status, _, error = cli(*arguments)
        assert status != 0
        assert error.startswith("Error: ") and error.count("\n") == 1, error
        return error

    return run
