"""Which layers of a model are quantised. Keras saves that only for those of a Functional one."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_transformer.serialization.overrides import is_ours
from keras_transformer.serialization.paths import parts_by_path


def quantized_parts(model: keras.layers.Layer) -> dict[str, str]:
    """The mode, such as "int8", of each quantised layer in `model`, by its path."""
    parts = parts_by_path(model).items()
    return {path: mode for path, x in parts if (mode := getattr(x, "quantization_mode", None))}


class Quantizable(keras.layers.Layer):
    """Keras' `quantize` would stop at a language model's cross-attention, which is never built."""

    def quantize(self, *args: Any, **kwargs: Any) -> Any:
        if not self.built:
            raise NotImplementedError(f"{self.name} is not built, so has no weights to quantise.")
        return super().quantize(*args, **kwargs)


class QuantizableDense(Quantizable, keras.layers.Dense):
    """Keras passes over a subclass of `Dense`, which might compute something else. Ours do not."""

    def quantize(self, mode: str | None = None, type_check: bool = True, **options: Any) -> None:
        super().quantize(mode, type_check=type_check and not is_ours(type(self)), **options)


def quantize_parts(model: keras.layers.Layer, modes: dict[str, str]) -> None:
    """Quantise the layers at these paths, so that they can take stored weights."""
    parts = parts_by_path(model) if modes else {}
    with quick_collections() if modes else contextlib.nullcontext():
        for path, mode in modes.items():
            if parts[path].quantization_mode is None:
                parts[path].quantize(mode)


@contextlib.contextmanager
def quick_collections() -> Iterator[None]:
    """Keras collects garbage after each layer that it quantises: 0.4 s for TensorFlow's objects."""
    is_free = not gc.get_freeze_count()  # else the program has set them aside already
    if is_free:
        gc.freeze()
    try:
        yield
    finally:
        if is_free:
            gc.unfreeze()


def float_kernel(layer: keras.layers.Dense) -> np.ndarray:
    """The float32 matrix that `layer` multiplies by, with any adapter merged and int8 undone."""
    stored: dict[str, keras.Variable] = {}
    layer.save_own_variables(stored)  # the kernel, any bias, and any scale
    kernel, *rest = (keras.ops.convert_to_numpy(x).astype("float32") for x in stored.values())
    return kernel / rest[-1] if layer.quantization_mode == "int8" else kernel
