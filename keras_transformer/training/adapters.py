"""Fine-tuning with Keras' LoRA: each kernel stays as it is, and a product of low rank is added."""

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import all_layers
from keras_transformer.model import Transformer
from keras_transformer.serialization.paths import parts_by_path


def add_adapters(model: Transformer, rank: int) -> None:
    """Give an adapter to each dense layer that is not frozen, and train nothing else."""
    dense = [x for x in all_layers(model) if isinstance(x, keras.layers.Dense)]
    layers = [layer for layer in dense if layer.trainable_weights and not layer.lora_enabled]
    if not layers:
        raise InputError("--lora-rank needs a dense layer that is not frozen. The model has none.")
    for weight in model.weights:
        weight.trainable = False
    for layer in layers:
        layer.enable_lora(rank)


def weights_for(
    plain: Transformer, model: Transformer, arrays: list[np.ndarray]
) -> list[np.ndarray]:
    """Turn values for `model.weights` into those of `plain`, its twin without the adapters.

    The sum is made here, and not by the layer, which would round it to the compute dtype.
    """
    values = dict(zip(map(id, model.weights), arrays, strict=True))
    parts, plain_parts = parts_by_path(model), parts_by_path(plain)
    for path, layer in parts.items():
        if getattr(layer, "lora_enabled", False) and not plain_parts[path].lora_enabled:
            kernel = id(parts[f"{path}/kernel"])
            product = values[id(layer.lora_kernel_a)] @ values[id(layer.lora_kernel_b)]
            values[kernel] = values[kernel] + product
    paths = {id(part): path for path, part in plain_parts.items()}
    return [values[id(parts[paths[id(weight)]])] for weight in plain.weights]
