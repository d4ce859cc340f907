"""Choosing a `tf.distribute` strategy, sharing out batches, and keeping workers in step."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.runtime import usable_cores
from keras_transformer.text.batching import Batch, as_dataset

_CORES_IN_A_GPU = 30  # a guess


class Devices:
    """The replicas of a run.

    By default they are the workers of `TF_CONFIG`, or else all local GPUs, or else one device.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or _default_strategy()
        self.replicas = self.strategy.num_replicas_in_sync
        self.several_workers, self.is_chief = _role(self.strategy.cluster_resolver)

    def dataset(self, batches: Callable[[], Iterator[Batch]], pad_id: int) -> Any:
        """Give each replica its own rows of every batch. A worker makes only its replicas' rows."""
        if self.replicas == 1:
            return as_dataset(batches).prefetch(2)

        def worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = self.replicas // context.num_input_pipelines
            first = count * context.input_pipeline_id

            def shares() -> Iterator[Batch]:
                for batch in batches():
                    for replica in range(first, first + count):
                        share = functools.partial(_share, replica, self.replicas, pad_id)
                        yield tf.nest.map_structure(share, batch)

            return as_dataset(shares).prefetch(2 * count)

        return self.strategy.distribute_datasets_from_function(worker_dataset)

    def cores(self) -> float:
        """About how many processor cores would train as fast. All workers get the same answer."""
        if tf.config.list_logical_devices("GPU"):
            return _CORES_IN_A_GPU * self.replicas
        # A small model gains little from further cores.
        return self.highest(min(usable_cores(), 4))[0] * (
            self.replicas if self.several_workers else 1
        )

    def highest(self, *values: float) -> list[float]:
        """The greatest of each value over the workers, who must all call this at the same point."""
        if not self.several_workers:
            return list(values)
        return self._gather(tf.constant([values], tf.float64)).numpy().max(axis=0).tolist()

    @functools.cached_property
    def _gather(self) -> Callable[[tf.Tensor], tf.Tensor]:
        strategy = self.strategy
        return tf.function(
            lambda row: strategy.gather(strategy.run(tf.identity, (row,)), axis=0),
            input_signature=[tf.TensorSpec([1, None], tf.float64)],
            autograph=False,
        )


def _role(resolver: Any) -> tuple[bool, bool]:
    """Whether there are several workers, and whether this process is their chief."""
    cluster = resolver.cluster_spec().as_dict() if resolver else {}
    if _count_workers(cluster) < 2:
        return False, True
    chief = "chief" if "chief" in cluster else "worker"
    return True, (resolver.task_type, resolver.task_id) == (chief, 0)


def _count_workers(cluster: dict[str, Any]) -> int:
    return sum(len(cluster.get(job, ())) for job in ("chief", "worker"))


def _share(replica: int, replicas: int, pad_id: int, ids: np.ndarray) -> np.ndarray:
    """Every `replicas`-th row, with a row of padding where needed to make the shares equal."""
    return np.pad(ids, [(0, -len(ids) % replicas), (0, 0)], constant_values=pad_id)[
        replica::replicas
    ]


def _default_strategy() -> tf.distribute.Strategy:
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if _count_workers(cluster) > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, AttributeError, KeyError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()
