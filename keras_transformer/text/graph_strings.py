"""The operations of `strings`, in a TensorFlow graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_text

from keras_transformer.text.strings import ROUGH_WORD, WORD_BREAK, Array, Strings, T

_CUT = b"\xff"  # a byte that UTF-8 never has


class GraphStrings(Strings, tf.Module):
    """A module, because a SavedModel must hold the `tables` that `look_up` may be given."""

    def __init__(self, tables: Sequence[Mapping[str, str]]) -> None:
        super().__init__()
        self._places = [id(table) for table in tables if table]
        self.tables = [
            tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(list(table), list(table.values())), ""
            )
            for table in tables
            if table
        ]

    def array(self, strings: list[str]) -> Array:
        return tf.constant(strings, tf.string)

    def sub(self, x: Array, pattern: str, rewrite: str) -> Array:
        return tf.strings.regex_replace(x, pattern, rewrite)

    def has(self, x: Array, pattern: str) -> Array:
        return tf.strings.regex_full_match(x, f"(?s:.*)(?:{pattern})(?s:.*)")

    def split(self, text: Array, pattern: str) -> Array:
        return _cut(text[None], pattern).values

    def units(self, text: Array, pattern: str) -> Array:
        return self.split(text, pattern)[1::2]

    def split_each(self, texts: Array, pattern: str) -> tuple[Array, Array, Array]:
        cut = _cut(texts, pattern)
        rows, places = tf.unstack(tf.cast(cut.indices, tf.int32), axis=1)
        return cut.values, rows, places % 2 == 1

    def rough_words(self, texts: Array) -> tuple[Array, Array]:
        words, rows = self.matches(texts, ROUGH_WORD)
        return tf.strings.to_hash_bucket_fast(words, 2**62), rows

    def join(self, parts: Array) -> Array:
        return tf.strings.reduce_join(parts)

    def runs(self, parts: Array, count: int) -> Array:
        starts = tf.range(tf.maximum(tf.size(parts) - count + 1, 0))
        return tf.strings.reduce_join(tf.gather(parts, starts[:, None] + tf.range(count)), axis=1)

    def join_by(self, parts: Array, groups: Array, count: Array) -> Array:
        return tf.strings.unsorted_segment_join(parts, groups, count)

    def nfc(self, x: Array) -> Array:
        return tensorflow_text.normalize_utf8(x, "NFC")

    def lower(self, x: Array) -> Array:
        return tf.strings.lower(x, "utf-8")

    def upper(self, x: Array) -> Array:
        return tf.strings.upper(x, "utf-8")

    def length(self, texts: Array) -> Array:
        return self.floats(tf.strings.length(texts))

    def look_up(self, x: Array, table: Mapping[str, str]) -> Array:
        if not table:
            return tf.zeros_like(x)
        return self.tables[self._places.index(id(table))].lookup(x)

    def occurrences(self, keys: Array, rows: Array, among: Array, their_rows: Array) -> Array:
        labels = tf.strings.as_string(tf.concat([rows, their_rows], 0))
        different, ids = tf.unique(labels + " " + tf.concat([keys, among], 0))
        theirs = ids[tf.size(keys) :]
        counts = self.sum_by(tf.ones_like(theirs), theirs, tf.size(different))
        return tf.gather(counts, ids[: tf.size(keys)])

    def has_new_capital(self, texts: Array, table: Mapping[str, str]) -> Array:
        def is_new(words: Array) -> Array:
            lower = self.lower(words)
            return (words != lower) & (self.look_up(" " + lower, table) == "")

        rest = self.sub(texts, "(?s)^.(.*)", r"\1")
        words = tf.strings.split(self.sub(rest, WORD_BREAK, " "), " ")
        return tf.reduce_any(tf.ragged.map_flat_values(is_new, words), axis=1)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return tf.where(condition, a, b)

    def when(self, condition: Array, function: Callable[[], T], otherwise: T) -> T:
        return tf.cond(condition, function, lambda: otherwise)

    def repeat(self, condition: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        state = tf.nest.map_structure(tf.convert_to_tensor, state)
        any_size = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), state)
        return tf.while_loop(condition, lambda x: [step(x)], [state], [any_size], 1)[0]

    def for_each(self, places: Array, function: Callable[[Array], tuple], others: tuple) -> tuple:
        def changed() -> tuple:
            specs = tuple(tf.TensorSpec([], x.dtype) for x in others)
            columns = tf.map_fn(function, places, fn_output_signature=specs)
            return tuple(self.put(x, places, new) for x, new in zip(others, columns, strict=True))

        return self.when(tf.size(places) > 0, changed, others)

    def cached(self, function: Callable[[Array], T]) -> Callable[[Array], T]:
        return tf.function(function, [tf.TensorSpec([], tf.int32)], autograph=False)  # one trace

    def places(self, x: Array) -> Array:
        return tf.range(self.size(x))

    def size(self, x: Array) -> Array:
        return tf.shape(x)[0]

    def full(self, shape: list[Array], value: Any) -> Array:
        return tf.fill(shape, value)

    def reshape(self, x: Array, shape: list[Array]) -> Array:
        return tf.reshape(x, shape)

    def floats(self, x: Array) -> Array:
        return tf.cast(x, tf.float32)

    def put(self, x: Array, places: Array, values: Array) -> Array:
        return tf.tensor_scatter_nd_update(x, places[:, None], values)

    def take(self, x: Array, places: Array) -> Array:
        return tf.gather(x, places)

    def find(self, flags: Array) -> Array:
        return tf.cast(tf.reshape(tf.where(flags), [-1]), tf.int32)

    def select(self, x: Array, wanted: Array) -> Array:
        return tf.gather(x, tf.reshape(tf.where(wanted), [-1]))

    def concat(self, arrays: list[Array]) -> Array:
        return tf.concat(arrays, 0)

    def count(self, x: Array, axis: int | None = None) -> Array:
        return tf.reduce_sum(tf.cast(x, tf.int32), axis)

    def sum_by(self, x: Array, groups: Array, count: Array) -> Array:
        return tf.math.unsorted_segment_sum(x, groups, count)

    def min_by(self, x: Array, groups: Array, count: Array) -> Array:
        return tf.math.unsorted_segment_min(x, groups, count)

    def running_count(self, x: Array) -> Array:
        return tf.cumsum(tf.cast(x, tf.int32))

    def running_max(self, x: Array) -> Array:
        return tf.scan(tf.maximum, tf.pad(x, [[1, 0]]))[1:]


def _cut(texts: Array, pattern: str) -> Any:
    marked = tf.strings.regex_replace(texts, pattern, _CUT + b"\\0" + _CUT)
    return tf.raw_ops.StringSplitV2(input=marked, sep=_CUT)
