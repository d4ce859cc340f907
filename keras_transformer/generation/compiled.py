"""Moving single sentences to a search that XLA has compiled, while no caller waits.

For one sentence, starting the operations takes longer than their arithmetic. A compiled search is
about twice as fast, but takes seconds to make, for each length and each set of options.
"""

import collections
import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.problem import Result
from keras_transformer.generation import graphs
from keras_transformer.generation.search import Search
from keras_transformer.protocols import DecoderModel
from keras_transformer.serialization.quantized import quantized_parts

CALLS_BEFORE_COMPILING = 16  # with the same options. A short script does not pay for it
MOST_COMPILED = 6  # for one model. Each takes tens of megabytes, which TensorFlow never frees
_LENGTHS = 16, 32, 64  # of a padded source. Beyond those, a cache of fixed size costs too much
_MOST_TOKENS = 2 * _LENGTHS[-1]


def lengths_of(model: DecoderModel) -> list[int]:
    """The lengths that a single sentence is padded to."""
    return sorted({min(length, model.decoder.embedding.max_seq_len) for length in _LENGTHS})


class CompiledSearches:
    """Those of one model, and the thread that compiles more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._traced: graphs.TracedGraphs | None = None  # is replaced when the model changes
        self._calls: collections.Counter[Search] = collections.Counter()
        self._graphs: dict[tuple[Search, int], Any] = {}  # None until it is ready, or if it failed
        self._jobs: collections.deque[Callable[[], None]] = collections.deque()
        self._count = 0
        self.thread: threading.Thread | None = None

    @classmethod
    def of(cls, model: DecoderModel) -> "CompiledSearches":
        """They are kept where `graphs_of` keeps its own."""
        return vars(model).setdefault("_compiled_searches", cls())

    def run(self, model: DecoderModel, search: Search, source: np.ndarray) -> Result:
        """`graphs.run` for the ids `[1, length]`, with a compiled graph if one is ready."""
        length = next((n for n in lengths_of(model) if n >= source.shape[1]), None)
        if length is not None and _suits_xla(search):
            widths = [(0, 0), (0, length - source.shape[1])]
            padded = np.pad(source, widths, constant_values=model.decoder.embedding.filler_id)
            if graph := self._find(model, search, source, padded):
                return graph(tf.constant(padded))
        return graphs.run(model, search, {"source": source})

    def _find(self, model: DecoderModel, search: Search, source: Any, padded: np.ndarray) -> Any:
        traced, key = graphs.graphs_of(model), (search, padded.shape[1])
        if traced.has_classes:  # a user's code must not run at a time that the user did not choose
            return None
        with self._lock:
            if self._traced is not traced:
                self._traced, self._graphs = traced, {}
            if key in self._graphs or self._count >= MOST_COMPILED:
                return self._graphs.get(key)
            if len(self._calls) > 1000:
                self._calls.clear()
            self._calls[search] += 1
            if self._calls[search] < CALLS_BEFORE_COMPILING:
                return None
            ready, self._graphs[key], self._count = self._graphs, None, self._count + 1
        usual = graphs.bind(model, search, {"source": source})
        self._later(lambda: ready.update({key: _compile(model, search, padded, usual)}))
        return None

    def _later(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            if self.thread is None:  # no daemon: a process crashes if it ends while XLA compiles
                self.thread = threading.Thread(target=self._work, name="compiling", daemon=False)
                self.thread.start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs or not threading.main_thread().is_alive():
                    self.thread = None
                    return
                job = self._jobs.popleft()
            job()


def _suits_xla(search: Search) -> bool:
    options = search.options
    is_short = max(options.min_length, options.max_length or 0) <= _MOST_TOKENS
    is_fixed = search.mode == "cached" and not options.sample and options.logits_processor is None
    return options.jit_compile is None and options.n_best == 1 and is_short and is_fixed


def _compile(
    model: DecoderModel, search: Search, padded: np.ndarray, usual: Callable[[], Result]
) -> Any:
    """The compiled graph, if there can be one and it gives the `usual` result."""
    if model.compute_dtype != "float32" or quantized_parts(model):
        return None  # XLA rounds otherwise, and with so few bits that would change some texts
    fixed = dataclasses.replace(search, fixed_shapes=True)
    try:
        graph = graphs.trace(model, fixed, {"source": padded})
        found, wanted = graph(tf.constant(padded)), usual()
    except tf.errors.OpError:  # this build of TensorFlow has no XLA for the device
        return None
    same_ids = np.array_equal(found.ids[:, :, : wanted.ids.shape[2]], wanted.ids)
    return graph if same_ids and np.allclose(found.scores, wanted.scores, atol=0.01) else None
