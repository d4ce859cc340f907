"""Process-wide settings for speed on a CPU. Importing the library changes none of them."""

import ctypes
import os
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes.
_MALLOC_OPTIONS = {-1: 1 << 30, -2: 1 << 27, -3: 1 << 25}


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def configure_cpu(task: str) -> None:
    """Set this process up for "training" or for "decoding", as the command line does.

    Call it before TensorFlow is imported. What the environment already sets is left alone.
    """
    if task not in ("training", "decoding"):
        raise ValueError(f"`task` is 'training' or 'decoding'. Received: {task!r}")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # oneDNN plans each product's shape once: good in training, bad in a loop of growing shapes.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1" if task == "training" else "0")
    if usable_cores() <= 2:
        # Two parts of a batch, or two batches, run side by side. Each needs a core to itself.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        # glibc hands each large tensor's pages back to the kernel, which must then zero them again.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
