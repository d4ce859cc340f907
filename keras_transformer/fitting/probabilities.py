"""Refusing the losses and metrics of Keras that would read a model's logits as probabilities."""

import inspect
from typing import Any

import keras

from keras_transformer.errors import InputError


def refuse_probability_readers(losses: Any, metrics: Any) -> None:
    """Each is what `compile` takes: a name, a function or an object, or a structure of those."""
    for module, given in ((keras.losses, losses), (keras.metrics, metrics)):
        for each in keras.tree.flatten(given):
            if _reads_probabilities(module, each):
                raise InputError(
                    f"The model gives logits, which {getattr(each, '__name__', each)!r} would read "
                    f"as probabilities. Use keras.{module.__name__.rpartition('.')[2]}."
                    "SparseCategoricalCrossentropy(from_logits=True), or this package's "
                    "SmoothedCrossentropy and Perplexity."
                )


def _reads_probabilities(module: Any, given: Any) -> bool:
    if isinstance(given, str):
        if given in ("crossentropy", "ce"):  # Keras picks the form by the labels' shape
            return True
        given = getattr(module, given, None) or getattr(keras.losses, given, None)
    if inspect.isfunction(given) or inspect.isclass(given):
        parameter = inspect.signature(given).parameters.get("from_logits")
        return parameter is not None and parameter.default is False
    is_from_keras = type(given).__module__.startswith("keras.")
    return is_from_keras and given.get_config().get("from_logits") is False
