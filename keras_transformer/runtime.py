"""The process: its Keras backend, and its settings for speed on a CPU. No import changes them."""

import contextlib
import contextvars
import ctypes
import functools
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any

from keras_transformer.errors import InputError

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes.
_MALLOC_OPTIONS = {-1: 1 << 30, -2: 1 << 27, -3: 1 << 25}
_threads: int | None = None

LEAST_BATCH_TOKENS = 512  # in decoding, a smaller batch costs more than another core gains
MOST_THREADS = 8  # batches that are decoded side by side


def require_tensorflow(what: str) -> None:
    """Refuse `what`, such as "`generate`", on any other Keras backend."""
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"{what} needs Keras' TensorFlow backend, but the backend is {backend}. "
            "Set KERAS_BACKEND=tensorflow; a saved model opens on any backend."
        )


def require_all(x: Any, holds: Callable[[Any], Any], message: str, in_graphs: bool = True) -> None:
    """Raise `message` unless `holds(x)` is all True: now, or when a traced graph runs.

    TensorFlow's XLA drops the check in a graph, and so does `torch.compile`.
    """
    import keras

    def check(values: Any) -> None:
        if not holds(values).all():
            raise ValueError(message)

    if isinstance(x, keras.KerasTensor):
        return
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if (values := tf.get_static_value(tf.convert_to_tensor(x))) is not None:
            check(values)
        elif in_graphs:
            tf.debugging.Assert(tf.reduce_all(holds(x)), [message])
        return
    try:
        check(x)
    except (TypeError, RuntimeError):  # it is being traced
        if in_graphs and keras.backend.backend() == "jax":
            import jax

            jax.debug.callback(check, x)


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    """Give `variable` a value inside the block, for this thread alone."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def set_threads(count: int | None) -> None:
    """Work as if `count` cores were usable, or with None as many as there are.

    TensorFlow's own threads follow only if `configure_cpu` comes after this, and before its import.
    """
    global _threads
    if count is not None and count < 1:
        raise ValueError(f"The number of threads is at least 1. Received: {count}")
    _threads = count


def usable_cores() -> int:
    """What `set_threads` was given, or the cores that affinity and a container's quota allow."""
    return _threads or _allowed_cores()


@functools.cache
def _allowed_cores() -> int:
    import loky

    return loky.cpu_count()


def threads_for_each(workers: int) -> int | None:
    """The cores for an operation when `workers` run at once. None if TensorFlow's own will do."""
    share = max(usable_cores() // workers, 1)
    return None if os.environ.get("TF_NUM_INTRAOP_THREADS") == str(share) else share


def configure_cpu(task: str, threads: int | None = None) -> None:
    """Set this process up for "training" or for "decoding", as the command line does.

    Call it before TensorFlow is imported. What the environment already sets is left alone.
    `threads` is the number of cores to use: by default all, within a container's quota.
    """
    if task not in ("training", "decoding"):
        raise ValueError(f"`task` is 'training' or 'decoding'. Received: {task!r}")
    if threads is not None:
        set_threads(threads)
    if platform.machine().lower() in ("x86_64", "amd64"):
        # oneDNN plans each product's shape once: good in training, bad in a loop of growing shapes.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1" if task == "training" else "0")
    # TensorFlow sizes its pools by the host's cores, whatever the quota. On two cores, two parts of
    # a batch, or two batches, run side by side, and each needs a core to itself.
    cores = usable_cores()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores if cores > 2 else 1))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores))
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        # glibc hands each large tensor's pages back to the kernel, which must then zero them again.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


@functools.cache
def reuse_freed_memory() -> None:
    """Allocate one large block and free it, which sets no option and touches no page.

    glibc gives every block back to the kernel that is larger than any freed so far, up to 32 MB.
    A search's tensors vary in size, and would each be mapped and zeroed anew.
    """
    import numpy as np

    np.empty(31 << 20, "uint8")
