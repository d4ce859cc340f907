"""Writing words as a model saw them: not in capitals, not in Title Case, no two letters swapped."""

import functools
from collections.abc import Sequence

from keras_transformer.text.strings import Array, Strings

_WORDS_TO_CORRECT = 5000
# No line in capitals or in Title Case has this, and every such line has the next.
LONG_LOWER_CASE_WORD = r"(?:^|[ (])\p{Ll}{5}"
TWO_CAPITALS = r"\p{Lu}.*\p{Lu}"
_NOT_A_CAPITAL = r"[^\P{Ll}ß]|\p{Lo}"


def in_capitals(ops: Strings, text: Array) -> Array:
    """Whether `text` has two letters or more, and all are capitals."""
    return ops.has(text, TWO_CAPITALS) & ~ops.has(text, _NOT_A_CAPITAL)


def words_of_vocabulary(pieces: Sequence[str]) -> list[str]:
    """Where the corpus is gone: the words that have a piece only with a capital, such as names."""
    words = {piece[1:] for piece in pieces if piece.startswith("▁") and piece[1:].isalpha()}
    return sorted(word for word in words if word.lower() not in words)


class Spelling:
    """What is known of how a model's sources were written.

    Args:
        words: As a corpus writes them, the most frequent first, or from `words_of_vocabulary`.
        complete: Whether they are a corpus's, so that any other word is new to the model.
        initial_capital: Whether its sentences start with a capital.
    """

    def __init__(self, words: Sequence[str], complete: bool, initial_capital: bool) -> None:
        self.words, self.complete, self.initial_capital = words, complete, initial_capital
        # A known form gives itself. In lower case, after a space, any word gives its usual form.
        self.forms = {f" {word.lower()}": word for word in reversed(words)}
        self.forms |= {word: word for word in words}

    @functools.cached_property
    def typos(self) -> dict[str, str]:
        """What two swapped neighbours make of each common word, unless that is a word too."""
        common = [word for word in self.words[:_WORDS_TO_CORRECT] if word.islower()]
        swapped = {
            word[:i] + word[i + 1] + word[i] + word[i + 2 :]: word
            for word in reversed(common)
            for i in range(len(word) - 1)
            if len(word) > 3 and word.isalpha()
        }
        return {typo: word for typo, word in swapped.items() if f" {typo}" not in self.forms}

    def in_title_case(self, ops: Strings, units: Array) -> Array:
        """Whether most of the words start with a capital, and all the longer ones do."""
        text, words = ops.join(units), ops.count(ops.has(units, r"^\pL"))
        capitalised = ops.count(ops.has(units, r"^\p{Lu}"))
        enough = (5 * capitalised >= 3 * words) & (capitalised >= (2 if self.complete else 3))
        return enough & ~ops.has(text, rf"{LONG_LOWER_CASE_WORD}|\p{{Lo}}")

    def recased(self, ops: Strings, units: Array, capitals: Array) -> Array:
        """The `units` of a line in `capitals`, or else in Title Case, as in a plain sentence."""
        lower = ops.lower(units)
        usual = ops.look_up(" " + lower, self.forms)
        # In Title Case, a word that is new to the model may well be a name, and so may iPhone.
        stays = (ops.look_up(units, self.forms) != "") | ~ops.has(units, r"^\p{Lu}\P{Lu}*$")
        if self.complete:
            stays = stays | (usual == "")
        words = ops.where(stays & ~capitals, units, ops.where(usual == "", lower, usual))
        if not self.initial_capital:
            return words
        first = (ops.places(units) == 0) & (words == lower)
        initial, rest = ops.sub(units, "^(.).*", r"\1"), ops.sub(lower, "^.(.*)", r"\1")
        return ops.where(first, initial + rest, words)
