"""The `base` model's training step on a GPU in bfloat16: Keras on JAX beside nn.Transformer.

It needs CUDA builds of JAX and PyTorch, and no TensorFlow. The batches are random ids of one shape,
so that each compiler runs once.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import training_worker
import turns

import keras_transformer as kt

SENTENCES, LENGTH, STEPS = 392, 64, 40  # the paper's 25,000 tokens in a batch, padding included
System = tuple[training_worker.Fit, Callable[[], float]]  # with its peak of GPU memory in MB


def ours(shape: SimpleNamespace) -> System:
    import jax
    import keras

    sizes = shape.num_layers, shape.d_model, shape.num_heads, shape.dff
    vocabularies = shape.vocab_size, shape.vocab_size
    model = kt.Transformer(*sizes, *vocabularies, tie_embeddings="all", dtype="mixed_bfloat16")
    model.compile(keras.optimizers.Adam(1e-4), kt.SmoothedCrossentropy(0.1))

    def fit(batches: training_worker.Batches) -> None:
        stream = (batch for batch in batches)
        model.fit(stream, steps_per_epoch=len(batches), shuffle=False, verbose=0)

    return fit, lambda: jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20


def pytorch(shape: SimpleNamespace, compiled: bool) -> System:
    import torch

    fit = training_worker.pytorch(shape, device="cuda", compiled=compiled)
    return fit, lambda: torch.cuda.max_memory_allocated() / 2**20


def work(system: str) -> None:
    shape = SimpleNamespace(**vars(kt.PRESETS["base"]))
    rng = np.random.default_rng(0)
    ids = rng.integers(4, shape.vocab_size, (STEPS, 3, SENTENCES, LENGTH), np.int32)
    ids *= np.arange(LENGTH) < rng.integers(LENGTH - 6, LENGTH + 1, (STEPS, 1, SENTENCES, 1))
    batches = [((source, target), labels) for source, target, labels in ids]
    fit, peak = ours(shape) if system == "ours" else pytorch(shape, compiled=system == "compiled")

    def job() -> float:
        fit(batches)
        return float(np.count_nonzero(ids[:, 2]))

    turns.serve({"steps": job}, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments.worker)
    command = sys.executable, Path(__file__), "--worker"
    workers = {
        "keras_transformer on JAX": turns.Worker(
            *command, "ours", KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false"
        ),
        "PyTorch nn.Transformer": turns.Worker(*command, "eager"),
        "The same with torch.compile": turns.Worker(*command, "compiled"),
    }
    turns.compare("`base`: real target tokens a second", "steps", workers, arguments.rounds)
    for worker in workers.values():
        worker.close()


if __name__ == "__main__":
    main()
