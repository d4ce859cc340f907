"""Starting TensorFlow quietly, and importing a user's classes."""

import contextlib
import gc
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.runtime import configure_cpu


def start_tensorflow(task: str, code: Sequence[str] = ()) -> None:
    """Set the process up for `task`, import TensorFlow, and then the user's Python files."""
    if "tensorflow" not in sys.modules:
        configure_cpu(task)
        # Importing and tracing make millions of objects that last. Do not look them over so often.
        gc.set_threshold(50_000, 20, 20)
        os.environ["KERAS_BACKEND"] = "tensorflow"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or it takes the whole card
        with quiet():
            import tensorflow as tf

            tf.config.list_physical_devices()
        if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0":
            tf.get_logger().setLevel(logging.ERROR)
            logging.getLogger("absl").setLevel(logging.ERROR)
    for path in code:
        _import_file(Path(path))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hide what native code prints whatever its log level. TF_CPP_MIN_LOG_LEVEL=0 shows it."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


def _import_file(path: Path) -> None:
    """Run a user's file, and register the layer classes in it by name."""
    import keras

    name = path.stem if path.stem not in sys.modules else f"user_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"--code takes a Python file, and {path} is not one.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # it may import its neighbours
    spec.loader.exec_module(module)
    for value in vars(module).values():
        if isinstance(value, type) and issubclass(value, keras.layers.Layer):
            keras.saving.get_custom_objects()[value.__name__] = value


def find_class(option: str, name: str) -> Any:
    """The class `name` of a file that `--code` named."""
    import keras

    cls = keras.saving.get_custom_objects().get(name)
    if cls is None:
        raise InputError(f"{option}: no layer class {name} is defined. Name its file with --code.")
    return cls
