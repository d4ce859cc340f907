"""Choosing a `tf.distribute` strategy, sharing out batches, and keeping workers in step."""

import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data.batching import Batch, as_dataset
from keras_transformer.errors import InputError
from keras_transformer.runtime import usable_cores
from keras_transformer.training.tailoring import USEFUL_CORES

_SMALL_GPU = 8e9  # bytes, for one that does not tell
_MOST_PARTS = 4  # each has its own copy of the graph, to trace and to keep
_LEAST_TOKENS_IN_A_PART = 256


class Devices:
    """The replicas of a run.

    By default they are the workers of `TF_CONFIG`, or else one device until `use_gpus` adds more.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or _default_strategy()
        self.several_workers, self.is_chief = _role(self.strategy.cluster_resolver)
        self._gpus = local_gpus()
        self.are_gpus = bool(self._gpus)
        is_given = strategy or tf.distribute.has_strategy()
        self.may_choose = len(self._gpus) > 1 and not (is_given or self.several_workers)
        self.available = len(self._gpus) if self.may_choose else self.replicas

    @property
    def replicas(self) -> int:
        """The number of devices in use, over all workers."""
        return self.strategy.num_replicas_in_sync

    def use_gpus(self, count: int) -> None:
        """Share each batch between the first `count` of this machine's GPUs."""
        if count > 1:
            self.strategy = tf.distribute.MirroredStrategy(self._gpus[:count])

    def gpu_memory(self) -> float:
        """The bytes that TensorFlow may take of the smallest GPU in use. Only a session tells."""
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            gpus = [x for x in session.list_devices() if x.device_type == "GPU"]
        return min((x.memory_limit_bytes for x in gpus[: self.replicas]), default=0) or _SMALL_GPU

    def dataset(self, batches: Callable[[], Iterator[Batch]], pad_id: int, pieces: int) -> Any:
        """Give each replica its own rows of every batch, as many as make `pieces` equal pieces.

        A worker makes only its replicas' rows.
        """
        if self.replicas * pieces == 1:
            return as_dataset(batches).prefetch(2)

        def share(replica: int, ids: np.ndarray) -> np.ndarray:
            missing = -len(ids) % (self.replicas * pieces)
            ids = np.pad(ids, [(0, missing), (0, 0)], constant_values=pad_id)
            return ids[replica :: self.replicas]

        def worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = self.replicas // context.num_input_pipelines
            first = count * context.input_pipeline_id

            def shares() -> Iterator[Batch]:
                for batch in batches():
                    for replica in range(first, first + count):
                        yield tf.nest.map_structure(functools.partial(share, replica), batch)

            return as_dataset(shares).prefetch(2 * count)

        return self.strategy.distribute_datasets_from_function(worker_dataset)

    def cores(self) -> float:
        """How many processor cores can train. All workers get the same answer."""
        return self.highest(min(usable_cores(), USEFUL_CORES))[0] * (
            self.replicas if self.several_workers else 1
        )

    def parts(self, tokens: int) -> int:
        """Into how many parts to cut that many tokens, for the cores to compute side by side."""
        return min(usable_cores(), _MOST_PARTS, max(2, tokens // _LEAST_TOKENS_IN_A_PART))

    def describe(self) -> str:
        """Their number and kind."""
        if self.are_gpus:
            return f"{self.replicas} (GPU)"
        cores = usable_cores()
        text = f"{self.replicas} (CPU, {cores} core{'s' * (cores > 1)})"
        if shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
            advice = 'run: pip install "tensorflow[and-cuda]"'
            if sys.platform == "win32":  # there is no such build for Windows itself
                advice = "train in WSL2"
            text += f". TensorFlow sees no GPU; for one, {advice}"
        return text

    def highest(self, *values: float) -> list[float]:
        """The greatest of each value over the workers, who must all call this at the same point."""
        if not self.several_workers:
            return list(values)
        return self._gather(tf.constant([values], tf.float64)).numpy().max(axis=0).tolist()

    def require_agreement(self, *marks: int) -> None:
        """Refuse to go on unless all workers have the same `marks` of their data and their step."""
        if self.highest(*marks) != [-x for x in self.highest(*(-mark for mark in marks))]:
            raise InputError(
                "The workers see different corpora or checkpoints. Give them the same files, and "
                "an --output that they can all read."
            )

    @functools.cached_property
    def _gather(self) -> Callable[[tf.Tensor], tf.Tensor]:
        strategy = self.strategy
        return tf.function(
            lambda row: strategy.gather(strategy.run(tf.identity, (row,)), axis=0),
            input_signature=[tf.TensorSpec([1, None], tf.float64)],
            autograph=False,
        )


def local_gpus() -> list[str]:
    """The names of this machine's."""
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def _role(resolver: Any) -> tuple[bool, bool]:
    """Whether there are several workers, and whether this process is their chief."""
    cluster = resolver.cluster_spec().as_dict() if resolver else {}
    _refuse_other_tasks(getattr(resolver, "task_type", None))
    if _count_workers(cluster) < 2:
        return False, True
    chief = "chief" if "chief" in cluster else "worker"
    return True, (resolver.task_type, resolver.task_id) == (chief, 0)


def _refuse_other_tasks(task: str | None) -> None:
    """Such a task would take itself for the chief, and write to the same folder."""
    if task not in (None, "", "chief", "worker"):
        raise InputError(
            f"This task of TF_CONFIG is of type {task}, and `train` runs only a chief and workers. "
            "Leave it out: the chief validates."
        )


def _count_workers(cluster: dict[str, Any]) -> int:
    return sum(len(cluster.get(job, ())) for job in ("chief", "worker"))


def _default_strategy() -> tf.distribute.Strategy:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        _refuse_other_tasks(config.get("task", {}).get("type"))
        if _count_workers(config.get("cluster", {})) > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except InputError:
        raise
    except (ValueError, AttributeError, KeyError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error
    return tf.distribute.get_strategy()
