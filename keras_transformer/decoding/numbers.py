"""The numbers among the decoding options. They are inputs of a graph, so one serves them all."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions

_NO_LIMIT = 2**31 - 1


class Numbers(NamedTuple):
    """Python numbers in an export, and else scalar tensors. The options say which are in use."""

    min_length: Any
    max_length: Any
    top_k: Any
    no_repeat_ngram_size: Any
    length_penalty: Any
    repetition_penalty: Any
    temperature: Any
    top_p: Any

    @classmethod
    def of(cls, options: DecodingOptions) -> Self:
        """Those of `options`. A `max_length` of 0 leaves the limit to the search."""
        return cls._make(getattr(options, name) for name in cls._fields)._replace(
            max_length=options.max_length or 0,
            top_k=options.top_k or _NO_LIMIT,
            top_p=options.top_p or 1.0,
        )

    def as_input(self) -> np.ndarray:
        """All in one vector, which holds the integers exactly."""
        return np.array(self, "float64")

    @classmethod
    def from_input(cls, vector: tf.Tensor) -> Self:
        """Undo `as_input` inside a graph."""
        dtypes = [tf.int32] * 4 + [tf.float32] * 2 + [tf.float64] * 2
        return cls._make(tf.cast(vector[i], dtype) for i, dtype in enumerate(dtypes))


def without_numbers(options: DecodingOptions) -> DecodingOptions:
    """Options that are equal for all who need the same graph: a control is only on or off."""
    return dataclasses.replace(
        options,
        min_length=1,
        max_length=None,
        top_k=None,
        no_repeat_ngram_size=min(options.no_repeat_ngram_size, 1),
        length_penalty=1.0,
        repetition_penalty=1.0 if options.repetition_penalty == 1 else 2.0,
        temperature=1.0,
        top_p=None if options.top_k is None and options.top_p is None else 1.0,
    )
