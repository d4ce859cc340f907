"""Writing words as a model saw them: not in capitals, and not in Title Case."""

from collections.abc import Sequence

from keras_transformer.text.strings import Array, Strings

# No line in capitals or in Title Case has this, and every such line has the next.
LONG_LOWER_CASE_WORD = r"(?:^|[ (])\p{Ll}{5}"
TWO_CAPITALS = r"\p{Lu}.*\p{Lu}"
_NOT_A_CAPITAL = r"[^\P{Ll}ß]|\p{Lo}"


def in_capitals(ops: Strings, text: Array) -> Array:
    """Whether `text` has two letters or more, and all are capitals."""
    return ops.has(text, TWO_CAPITALS) & ~ops.has(text, _NOT_A_CAPITAL)


def lower(ops: Strings, units: Array, turkish: Array) -> Array:
    """Unicode's own rule gives İ a second dot, and knows no ı."""
    dotless = ops.when(turkish, lambda: ops.sub(units, "I", "ı"), units)
    return ops.lower(ops.sub(dotless, "İ", "i"))


def upper(ops: Strings, text: Array, turkish: Array) -> Array:
    """`text` in capitals."""
    return ops.upper(ops.where(turkish, ops.sub(text, "i", "İ"), text))


class Spelling:
    """What is known of how a model's sources were written.

    Args:
        words: As a corpus writes them, each in its usual case first.
        complete: Whether they are a corpus's, so that the model hardly knows any other word.
        initial_capital: Whether its sentences start with a capital.
    """

    def __init__(self, words: Sequence[str], complete: bool, initial_capital: bool) -> None:
        self.complete, self.initial_capital = complete, initial_capital
        # A known form gives itself. In lower case, after a space, any word gives its usual form.
        self.forms = {f" {word.replace('İ', 'i').lower()}": word for word in reversed(words)}
        self.forms |= {word: word for word in words}

    def in_title_case(self, ops: Strings, units: Array) -> Array:
        """Whether most of the words start with a capital, and all the longer ones do."""
        text, words = ops.join(units), ops.count(ops.has(units, r"^\pL"))
        capitalised = ops.count(ops.has(units, r"^\p{Lu}"))
        enough = (5 * capitalised >= 3 * words) & (capitalised >= (2 if self.complete else 3))
        return enough & ~ops.has(text, rf"{LONG_LOWER_CASE_WORD}|\p{{Lo}}")

    def recased(self, ops: Strings, units: Array, capitals: Array, turkish: Array) -> Array:
        """The `units` of a line in `capitals`, or else in Title Case, as in a plain sentence."""
        small = lower(ops, units, turkish)
        usual = ops.look_up(" " + small, self.forms)
        # In Title Case, a word that is new to the model may well be a name, and so may iPhone.
        stays = (ops.look_up(units, self.forms) != "") | ~ops.has(units, r"^\p{Lu}\P{Lu}*$")
        if self.complete:
            stays = stays | (usual == "")
        words = ops.where(stays & ~capitals, units, ops.where(usual == "", small, usual))
        if not self.initial_capital:
            return words
        first = (ops.places(units) == 0) & (words == small)
        initial, rest = ops.sub(units, "^(.).*", r"\1"), ops.sub(small, "^.(.*)", r"\1")
        return ops.where(first, initial + rest, words)
