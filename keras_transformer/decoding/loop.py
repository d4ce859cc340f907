"""The loop that all searches share, from which sentences leave as they end."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from keras_transformer.decoding.problem import Constraints, Problem, Result, State

T = TypeVar("T")


class Batch(NamedTuple):
    """The sentences that are still being searched. Their tensors have them on the first axis."""

    rows: tf.Tensor  # their places in the input
    done: tf.Tensor
    constraints: Constraints
    state: State
    live: Any  # the search's own record
    best: Result  # what would be returned now


def run_search(
    problem: Problem, advance: Callable[[tf.Tensor, Batch], Batch], first: Batch, beam_size: int
) -> Result:
    """Call `advance(t, batch)` in a `tf.while_loop` until every sentence is done."""

    def unfinished(t: tf.Tensor, batch: Batch, *_: Result) -> tf.Tensor:
        return ~tf.reduce_all(batch.done)

    def step(t: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, Batch]:
        return t + 1, advance(t, batch)

    start = tf.convert_to_tensor(problem.first_step)
    if problem.fixed_shapes:
        _, last = tf.while_loop(unfinished, step, (start, first))
        return last.best

    def store(batch: Batch, result: Result) -> Result:
        parts = zip(result, batch.best, strict=True)
        return Result(*(tf.tensor_scatter_nd_update(r, batch.rows[:, None], b) for r, b in parts))

    def few_are_done(t: tf.Tensor, batch: Batch) -> tf.Tensor:
        # Dropping sentences copies the whole state, so wait until an eighth of them have ended.
        # A beam search copies most of it at each step anyway, and so waits less.
        return 8 * beam_size * tf.reduce_sum(tf.cast(batch.done, tf.int32)) < tf.size(batch.done)

    def until_a_drop(t: tf.Tensor, batch: Batch, result: Result) -> tuple[tf.Tensor, Batch, Result]:
        # A loop of its own, as a `tf.cond` in each step would pass every tensor through a switch.
        t, batch = tf.while_loop(few_are_done, step, (t, batch), shape_invariants=shapes[:2])
        return t, _without_done(batch, beam_size), store(batch, result)

    variables = (start, first, first.best)
    shapes = tf.nest.map_structure(_any_batch_size, variables)
    return tf.while_loop(unfinished, until_a_drop, variables, shape_invariants=shapes)[2]


def _any_batch_size(tensor: tf.Tensor) -> tf.TensorShape:
    return tf.TensorShape([None, *tensor.shape[1:]] if tensor.shape.rank else [])


def _without_done(batch: Batch, beam_size: int) -> Batch:
    sentences = tf.cast(tf.where(~batch.done)[:, 0], tf.int32)
    if beam_size == 1:
        return take_rows(batch, sentences)
    # A beam search picks its hypotheses' rows at the start of each step.
    kept = take_rows(batch._replace(state=State((), batch.state.per_sentence)), sentences)
    return kept._replace(state=State(batch.state.per_hypothesis, kept.state.per_sentence))


def single_threaded() -> Any:
    """In this block a loop is traced so as not to be inlined, and a graph is run by one thread."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def users_code(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, traced as usual even there. Its own `tf.function` calls would fail or hang."""
    return tf.experimental.function_executor_type("DEFAULT")(function)


def when(condition: Any, function: Callable[[], T], otherwise: T, on_cpu: bool = True) -> T:
    """`tf.cond`. For a CPU it is a loop of one turn or none: one thread cannot run a branch.

    That loop runs whole on the device of the weights that it uses, and oneDNN is not put into it.
    """
    if not on_cpu:
        return tf.cond(condition, function, lambda: otherwise)
    shapes: list[tf.TensorShape] = []

    def turn(*_: Any) -> tuple[bool, T]:
        result = function()
        shapes.extend(tensor.shape for tensor in tf.nest.flatten(result))
        return False, result

    any_size = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), otherwise)
    otherwise = tf.nest.map_structure(tf.compat.v1.placeholder_with_default, otherwise, any_size)
    invariants = tf.TensorShape([]), any_size
    with single_threaded():
        result = tf.while_loop(lambda go, _: go, turn, (condition, otherwise), invariants)[1]
    for tensor, shape in zip(tf.nest.flatten(result), shapes, strict=False):
        tensor.set_shape(shape)  # `otherwise` must fit these too, if it can be the result
    return result


def take_rows(tensors: Any, rows: tf.Tensor) -> Any:
    """Gather `rows` from each tensor of a structure."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)


def write_column(ids: tf.Tensor, column: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """`ids` with `tokens` at index `column` of the last axis."""
    return tf.where(tf.range(tf.shape(ids)[-1]) == column, tokens[..., None], ids)
