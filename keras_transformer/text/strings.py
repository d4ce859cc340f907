"""The few operations that preparing text is written in, for Python.

`graph_strings` has the same for a TensorFlow graph, so each rule is written once and the live model
and the SavedModel cannot drift apart. Both use RE2's patterns, which take linear time on any input.
An argument is one string or an array of them, unless its name says which. What many texts yield
comes as one flat array, with the `rows` of the texts that its items belong to.
"""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
import re2

Array: TypeAlias = Any  # of NumPy or of TensorFlow; or a single value
T = TypeVar("T")
WORD_BREAK = r"""[ .,;:!?"'’“”()/-]"""  # the usual ones
# A word, a bracket, or one character of the scripts that put no spaces between words.
_ALONE = '()"„“\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff'
ROUGH_WORD = f"[^ ,.{_ALONE}]+|[{_ALONE}]"
_rough_words = re.compile(ROUGH_WORD).findall


@functools.lru_cache(256)
def compiled(pattern: str) -> Any:
    """`pattern` for RE2, or `re2.error`."""
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 64 << 20  # the default makes long patterns slow
    return re2.compile(pattern, options)


class _Memory(dict[str, Any]):
    """A function's results. The rules ask the same of each word, so it keeps the short texts'."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self.function = function

    def __missing__(self, text: str) -> Any:
        result = self.function(text)
        if len(text) < 20:
            if len(self) > 8192:
                self.clear()
            self[text] = result
        return result


# On bytes, RE2's binding need not count characters, which takes most of its time.


@functools.lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], np.bool_]:
    search = compiled(pattern).search
    return _Memory(lambda text: np.True_ if search(text.encode()) else np.False_).__getitem__


@functools.lru_cache(256)
def _replacer(pattern: str, rewrite: str) -> Callable[[str], str]:
    sub, new = compiled(pattern).sub, rewrite.encode()
    return _Memory(lambda text: sub(new, text.encode()).decode()).__getitem__


@functools.lru_cache(8)
def _finder(pattern: str) -> Callable[[str], list[str]]:
    return _Memory(lambda text: _parts(text, pattern)[1::2]).__getitem__


def _parts(text: str, pattern: str) -> list[str]:
    if len(text) < 2 and not _matcher(pattern)(text):
        return [text]
    data, cuts = text.encode(), [0]
    for match in compiled(pattern).finditer(data):
        cuts += match.span()
    return [data[a:b].decode() for a, b in itertools.pairwise([*cuts, len(data)])]


def _each(function: Callable[[str], Any], x: Array, dtype: type = object) -> Array:
    return function(x) if isinstance(x, str) else np.fromiter(map(function, x), dtype, len(x))


def _rows(lists: list[list[str]]) -> Array:
    return np.repeat(np.arange(len(lists)), [len(items) for items in lists])


class Strings:
    """Operations on strings, and on arrays of strings, numbers or truth values."""

    def array(self, strings: list[str]) -> Array:
        return np.array(strings, object)

    def sub(self, x: Array, pattern: str, rewrite: str) -> Array:
        """Replace each match. `rewrite` may hold `\\1` and so on."""
        return _each(_replacer(pattern, rewrite), x)

    def has(self, x: Array, pattern: str) -> Array:
        """Whether there is a match anywhere."""
        return _each(_matcher(pattern), x, bool)

    def split(self, text: Array, pattern: str) -> Array:
        """The parts of `text`. The matches are at the odd places, and the others may be empty."""
        return self.array(_parts(text, pattern))

    def units(self, text: Array, pattern: str) -> Array:
        """The matches of a `pattern` that takes each space by itself."""
        found = map(_finder(pattern), re.split("( )", text))
        return self.array(list(itertools.chain.from_iterable(found)))

    def split_each(self, texts: Array, pattern: str) -> tuple[Array, Array, Array]:
        """The parts that `split` gives for all `texts`, their rows, and which are matches."""
        lists = [_parts(text, pattern) for text in texts]
        odd = np.array([i % 2 for parts in lists for i in range(len(parts))], bool)
        return self.array([part for parts in lists for part in parts]), _rows(lists), odd

    def rough_words(self, texts: Array) -> tuple[Array, Array]:
        """For each match of `ROUGH_WORD` a value by which to compare it, and its row."""
        lists = list(map(_rough_words, texts))
        return np.fromiter(map(hash, itertools.chain.from_iterable(lists)), int), _rows(lists)

    def join(self, parts: Array) -> Array:
        return "".join(parts)

    def runs(self, parts: Array, count: int) -> Array:
        """Each `count` neighbours, joined. There are `count - 1` fewer of these than parts."""
        return self.array(["".join(parts[i : i + count]) for i in range(len(parts) - count + 1)])

    def join_by(self, parts: Array, groups: Array, count: Array) -> Array:
        """For each group from 0 to `count - 1`, its parts joined. So for each column of a table."""
        if parts.ndim > 1:
            return np.stack([self.join_by(column, groups, count) for column in parts.T], 1)
        members: list[list[str]] = [[] for _ in range(count)]
        for part, group in zip(parts, groups, strict=True):
            members[group].append(part)
        return self.array(list(map("".join, members)))

    def nfc(self, x: Array) -> Array:
        return _each(functools.partial(unicodedata.normalize, "NFC"), x)

    def lower(self, x: Array) -> Array:
        return _each(str.lower, x)

    def upper(self, x: Array) -> Array:
        return _each(str.upper, x)

    def length(self, texts: Array) -> Array:
        """In bytes of UTF-8, as floats."""
        return np.fromiter(map(len, map(str.encode, texts)), np.float32, len(texts))

    def look_up(self, x: Array, table: Mapping[str, str]) -> Array:
        """The values in `table`, and "" for what it lacks."""
        return _each(lambda key: table.get(key, ""), x)

    def occurrences(self, keys: Array, rows: Array, among: Array, their_rows: Array) -> Array:
        """How often each of `keys` is `among` those of its own row."""
        counts = collections.Counter(zip(among, their_rows.tolist(), strict=True))
        return np.array([counts[key] for key in zip(keys, rows.tolist(), strict=True)], int)

    def has_new_capital(self, texts: Array, table: Mapping[str, str]) -> Array:
        """Whether, past a text's first character, a word with a capital may be new to `table`.

        That has a space before each word, and all in lower case.
        """

        def has(text: str) -> bool:
            words = [] if text[1:].islower() else re.split(WORD_BREAK, text[1:])
            return any(x != x.lower() and f" {x.lower()}" not in table for x in words)

        return _each(has, texts, bool)

    # Control flow

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not getattr(condition, "ndim", 0):
            return a if condition else b
        if type(a) is str and type(b) is str:
            a = np.array(a, object)
        return np.where(condition, a, b)

    def when(self, condition: Array, function: Callable[[], T], otherwise: T) -> T:
        """`function()`, which is computed only if `condition` holds, or else `otherwise`."""
        return function() if condition else otherwise

    def repeat(self, condition: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        """Replace `state`, a tuple of arrays, by `step(state)` while `condition(state)` holds."""
        while condition(state):
            state = step(state)
        return state

    def for_each(self, places: Array, function: Callable[[Array], tuple], others: tuple) -> tuple:
        """The arrays `others`, with the values that `function(place)` gives at each of `places`."""
        columns = tuple(array.copy() for array in others)
        for place in places.tolist():
            for column, value in zip(columns, function(place), strict=True):
                column[place] = value
        return columns

    def cached(self, function: Callable[[Array], T]) -> Callable[[Array], T]:
        """`function`, remembering its results where that is possible."""
        return functools.cache(function)

    # Arrays

    def places(self, x: Array) -> Array:
        """0, 1, 2, … for the items of `x`."""
        return np.arange(len(x))

    def size(self, x: Array) -> Array:
        return len(x)

    def full(self, shape: list[Array], value: Any) -> Array:
        """An array of one string, number or truth value."""
        return np.full(shape, value, object if type(value) is str else type(value))

    def reshape(self, x: Array, shape: list[Array]) -> Array:
        return x.reshape(shape)

    def floats(self, x: Array) -> Array:
        return np.float32(x)

    def take(self, x: Array, places: Array) -> Array:
        return x[places]

    def put(self, x: Array, places: Array, values: Array) -> Array:
        """A copy of `x` with `values` at `places`."""
        x = x.copy()
        x[places] = values
        return x

    def find(self, flags: Array) -> Array:
        """The places of the true values."""
        return flags.nonzero()[0]

    def select(self, x: Array, wanted: Array) -> Array:
        return x[wanted]

    def concat(self, arrays: list[Array]) -> Array:
        return np.concatenate(arrays)

    def count(self, x: Array, axis: int | None = None) -> Array:
        """The sum of integers, or the number of true values."""
        return x.sum(axis)

    def sum_by(self, x: Array, groups: Array, count: Array) -> Array:
        """For each group from 0 to `count - 1`, the sum of its numbers."""
        sums = np.zeros((count, *x.shape[1:]), x.dtype)
        np.add.at(sums, groups, x)
        return sums

    def min_by(self, x: Array, groups: Array, count: Array) -> Array:
        """Likewise the least of its floats. No group may be empty."""
        least = np.full((count, *x.shape[1:]), np.inf)
        np.minimum.at(least, groups, x)
        return least

    def running_count(self, x: Array) -> Array:
        """`count` of each row with those before it."""
        return x.cumsum(0)

    def running_max(self, x: Array) -> Array:
        return np.maximum.accumulate(x)

    # These are made of the others, and so serve a graph too.

    def matches(self, texts: Array, pattern: str) -> tuple[Array, Array]:
        """The matches in all `texts`, and their rows."""
        parts, rows, is_match = self.split_each(texts, pattern)
        return self.select(parts, is_match), self.select(rows, is_match)

    def any_by(self, flags: Array, groups: Array, count: Array) -> Array:
        """For each group from 0 to `count - 1`, whether one of its flags is true."""
        return self.sum_by(self.where(flags, 1, 0), groups, count) > 0

    def among(self, wanted: Array, function: Callable[[Array], Array]) -> Array:
        """The flags that `function` gives for the places that are `wanted`, and false elsewhere."""
        places = self.find(wanted)
        return self.when(
            self.size(places) > 0, lambda: self.put(wanted, places, function(places)), wanted
        )

    def before(self, x: Array, first: Any) -> Array:
        """The item before each of `x`, and `first` for the first."""
        return self.concat([self.full([1], first), x])[:-1]

    def after(self, x: Array, last: Any) -> Array:
        """The item after each of `x`, and `last` for the last."""
        return self.concat([x, self.full([1], last)])[1:]


PYTHON = Strings()
