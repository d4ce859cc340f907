"""`stream`: the tokens of `generate`, each as soon as it is known."""

import concurrent.futures
import dataclasses
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.generation import graphs, listeners
from keras_transformer.generation.inputs import check_lengths, sampling_inputs, search_inputs
from keras_transformer.generation.planning import plan_search
from keras_transformer.generation.steps import first_source
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import require_tensorflow


def stream(
    model: DecoderModel,
    source_ids: Any,
    bos_id: int | None = None,
    eos_id: int | Sequence[int] | None = None,
    *,
    prefix_ids: Any = None,
    suppress_ids: Sequence[int] = (),
    **options: Any,
) -> Generator[int, None, None]:
    """Yield one by one the ids that `generate` gives for one prompt or source, `[1, length]`.

    The search runs in a thread of its own, and stops when you close the generator or drop it.
    It is greedy or samples: a beam knows its best tokens only at the end.
    """
    require_tensorflow("`stream`")
    chosen = DecodingOptions(eos_id=eos_id, **options)
    if chosen.beam_size * chosen.n_best > 1 or chosen.jit_compile or chosen.shortlist:
        raise InputError("`stream` takes no beam_size, n_best, jit_compile or shortlist.")
    inputs = search_inputs(model, source_ids, prefix_ids, bos_id)
    if (count := first_source(inputs).shape[0]) != 1:
        raise InputError(f"`stream` takes one prompt or source, [1, length]. Received: {count}")
    check_lengths(model, inputs, chosen, bos_id)
    search = plan_search(model, chosen, bos_id, suppress_ids)
    search = dataclasses.replace(search, with_scores=False)
    inputs |= sampling_inputs(chosen, np.zeros(1, "int32"))
    return _tokens(lambda listener: graphs.run(model, search, inputs | {"listener": listener}))


def _tokens(run: Callable[[Any], Any]) -> Generator[int, None, None]:
    tokens: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    closed = threading.Event()

    def hear(step: np.ndarray) -> bool:
        if step[0] >= 0:  # else a logits_processor has left no token
            tokens.put(int(step[0]))
        return closed.is_set() or not threading.main_thread().is_alive()

    with listeners.listening(hear) as number, concurrent.futures.ThreadPoolExecutor(1) as pool:
        search = pool.submit(run, number)
        search.add_done_callback(lambda _: tokens.put(None))
        try:
            yield from iter(tokens.get, None)  # type: ignore[misc]
            search.result()  # raises what the search raised
        finally:
            closed.set()
