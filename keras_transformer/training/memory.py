"""Estimating the memory of a run: to refuse one that the system would kill, and to fit a GPU."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import psutil

from keras_transformer.errors import TrainingError
from keras_transformer.training.presets import Recipe
from keras_transformer.training.reporting import say

ADVICE = (
    "Raise --accumulation-steps, which keeps the update as it is and resumes the run, or lower "
    "--batch-tokens."
)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SURE = 0.7  # of the estimate. A run is refused only if even this much does not fit
_USABLE = 0.6  # of what the weights leave of a GPU: its memory fragments, and the estimate is rough
_MOST_PIECES = 64


def bytes_needed(
    recipe: Recipe, vocab_size: int, batches: Sequence[tuple[int, int]]
) -> tuple[int, int]:
    """About what the weights take with their optimiser, and what the largest of `batches` takes.

    A batch is given as its number of pairs and their length.
    """
    width, encoders, decoders = recipe.d_model, recipe.num_layers, recipe.num_decoder_layers
    layers, attentions = encoders + decoders, encoders + 2 * decoders
    tables = {"all": 1, "target": 2, "inputs": 2, "none": 3}[recipe.tie_embeddings]
    weights = width * (4 * attentions * width + 2 * layers * recipe.dff + tables * vocab_size)
    # What the backward pass needs of each token.
    kept = (10 * attentions + 4 * layers) * width + 2 * layers * recipe.dff + vocab_size
    floats = max(
        -(-rows // recipe.accumulation_steps)
        * length
        * (kept + 2 * attentions * recipe.num_heads * length)
        for rows, length in batches
    )
    copies = 3 if recipe.lora_rank else 5  # with a gradient, Adam's two means and a best model
    copies += recipe.running_mean
    return 4 * copies * weights, 4 * floats * (2 if recipe.consistency else 1)


def least_accumulation(
    recipe: Recipe, vocab_size: int, batches: Sequence[tuple[int, int]], gpus: int, limit: float
) -> int:
    """The fewest pieces in which each of so many `gpus` of `limit` bytes can compute its share."""
    for pieces in range(1, _MOST_PIECES):
        shared = dataclasses.replace(recipe, accumulation_steps=gpus * pieces)
        for_weights, for_a_batch = bytes_needed(shared, vocab_size, batches)
        if for_a_batch <= _USABLE * (limit - for_weights):
            return pieces
    return _MOST_PIECES


def check(for_weights: int, for_a_batch: int) -> None:
    """Refuse a run that cannot fit in this machine's memory, and warn of one that may not."""
    total, free = _memory()
    needed = for_weights + for_a_batch
    message = f"Training needs about {needed / 1e9:,.1f} GB of memory, and "
    advice = ADVICE
    if _SURE * for_weights > total:
        advice = "Choose a smaller model: no --batch-tokens or --accumulation-steps makes it fit."
    if _SURE * needed > total:
        raise TrainingError(f"{message}there are {total / 1e9:,.1f} GB. {advice}")
    if needed > free:
        say(f"Warning: {message}{free / 1e9:,.1f} GB are free. If it is killed: {advice}")


def _memory() -> tuple[int, int]:
    """The bytes that there are, and those that are free, within a container's limit."""
    memory = psutil.virtual_memory()
    total = memory.total + psutil.swap_memory().total
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no container, or the word "max"
            total = min(total, int(Path(path).read_text()))
    return total, min(total, memory.available)
