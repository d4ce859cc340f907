"""Names that a model has never seen. It would misspell them, so they are protected like spans."""

from collections.abc import Mapping

from keras_transformer.text.reserved import WORDS
from keras_transformer.text.strings import Array, Strings


def find_names(
    ops: Strings, units: Array, forms: Mapping[str, str], taken: Array, spans: Array
) -> tuple[Array, Array]:
    """By unit: the name that starts there or "", and if one covers it.

    A name is a word with a capital that the corpus lacks in any case, or several in a row. The
    capital of a sentence's first word says nothing, unless a name follows.

    Args:
        ops: The operations to use.
        units: The sentence, cut into words and other characters.
        forms: The corpus's words, as in `Spelling`.
        taken: For each unit, whether it belongs to a term of the glossary.
        spans: The number of spans and terms. Names that would leave them no tokens are not taken.
    """
    lower = ops.lower(units)
    new = (units != lower) & (ops.look_up(" " + lower, forms) == "") & ~taken
    joins = ops.has(units, "^[ -]$") & _before(ops, new) & _after(ops, new)
    is_first = ops.running_count(ops.has(units, r"^\pL")) == 1
    covered = joins | (new & (~is_first | _after(ops, joins)))
    starts = covered & ~_before(ops, covered)
    has_room = spans + ops.count(starts) <= len(WORDS.tokens)
    numbers = ops.running_count(starts)
    names = ops.join_by(ops.where(covered, units, ""), numbers, ops.size(units) + 1)
    return ops.where(starts & has_room, ops.take(names, numbers), ""), covered & has_room


def _before(ops: Strings, flags: Array) -> Array:
    return ops.concat([[False], flags])[:-1]


def _after(ops: Strings, flags: Array) -> Array:
    return ops.concat([flags, [False]])[1:]
