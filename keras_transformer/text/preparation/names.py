"""Words that a model hardly knows. It would misspell such a name, so that travels as a span."""

from collections.abc import Mapping

from keras_transformer.text.reserved import WORDS
from keras_transformer.text.strings import Array, Strings


def find_names(
    ops: Strings, units: Array, forms: Mapping[str, str], candidates: Array, spans: Array
) -> tuple[Array, Array]:
    """By unit: the name that starts there or "", and if one covers it.

    A name is a candidate that is not among the corpus's common words in any case, or several in a
    row. A sentence's first word counts only if a name follows, since its capital says nothing. A
    text that has no other words, such as "Privacy Policy", is a label and has no names.

    Args:
        ops: The operations to use.
        units: The sentence, cut into words and other characters.
        forms: The corpus's words, as in `Spelling`.
        candidates: For each unit, whether it may be a name.
        spans: The number of spans and terms. Names that would leave them no tokens are not taken.
    """
    is_word = ops.has(units, r"^\pL")
    new = candidates & is_word & (ops.look_up(" " + ops.lower(units), forms) == "")
    joins = ((units == " ") | (units == "-")) & ops.before(new, False) & ops.after(new, False)
    is_first = ops.running_count(is_word) == 1
    covered = joins | (new & (~is_first | ops.after(joins, False)))
    starts = covered & ~ops.before(covered, False)
    taken = (spans + ops.count(starts) <= len(WORDS.tokens)) & (ops.count(is_word & ~covered) > 0)
    numbers = ops.running_count(starts)
    names = ops.join_by(ops.where(covered, units, ""), numbers, ops.size(units) + 1)
    return ops.where(starts & taken, ops.take(names, numbers), ""), covered & taken
