"""The tokens that are no ordinary words, and whether a model may read them.

Such a token has a digit, a symbol, a mark between letters, a capital inside, forty letters, or a
character that the model lacks. Its kind is its shape: "$8.40" is "$d.dd", and "config.yaml" is
"aa.aa". A model reads only the kinds that its corpus taught it. All others travel as spans.
"""

from keras_transformer.text.patterns import APOSTROPHES, PUNCTUATION
from keras_transformer.text.strings import PYTHON, Array, Strings

# What the targets do with a kind of token, and so what the check asks of a result.
COPIED = "copied"
NUMBERS_KEPT = "numbers kept"  # as in "1st" and "1."
REWRITTEN = "rewritten"
UNTAUGHT = ""
AFTERNOON = "d pm"  # a shape of its own, since 5 pm is 17:00 in many languages

_RESERVED = r"\x{fdd0}-\x{fdef}"
# These go by Unicode's blocks, since many uses of \pL would outgrow the memory that TensorFlow
# gives a pattern.
_SIGN_BLOCKS = (
    r"\x00-/:-@\[-`{-\xa9\xab-\xb1\xb4\xb6-\xb8\xbb\xbf\xd7\xf7\x{2000}-\x{200b}\x{200e}-\x{206f}"
    r"\x{20a0}-\x{20cf}\x{2100}-\x{214f}\x{2190}-\x{2bff}\x{2e00}-\x{2e7f}\x{fe00}-\x{fe6f}"
    r"\x{ffe0}-\x{ffff}\x{1f000}-\x{1faff}"
)
_UNSPACED_BLOCKS = (
    r"\x{e00}-\x{109f}\x{1780}-\x{17ff}\x{2e80}-\x{9fff}\x{f900}-\x{faff}\x{ff00}-\x{ff0f}"
    r"\x{ff1a}-\x{ff20}\x{ff5b}-\x{ff9f}\x{20000}-\x{3ffff}"
)
_NO_WORD = f"{_SIGN_BLOCKS}{_UNSPACED_BLOCKS}{_RESERVED}{PUNCTUATION}"
_LETTER = rf"[^\d{_NO_WORD}]"
_CODE_SIGN = r"[@#\\_=^|]"
NUMBER_SIGN = r"[%‰°§±+~&\p{Sc}]"
_GLUED = rf"(?:[^{_NO_WORD}]|{_CODE_SIGN}|{NUMBER_SIGN})"
_SYMBOL = rf"[^\pL\pM\pN\pZ\pC{PUNCTUATION}{_RESERVED}]"
_ENDLESS_WORD = r"[A-Za-z\xc0-\x{5ff}]{40,}"  # a key, a gene, or a finger that stayed on a letter
# In a text without a match of this, every token is an ordinary word.
_HINT = rf"[^\pL\pM {PUNCTUATION}]|[.:/][\pL.:/]|\p{{Ll}}\p{{Lu}}|[!?]{{2}}|\(\)|--|\B-[a-z]"
_HINT += f"|[:;]-?[()]|-[A-Z]{{2}}|{_ENDLESS_WORD}"


def _pattern(alphabet: str) -> str:
    """A token runs from the start of its word, over what makes it odd, to the end of the word."""
    start = rf"(?:{_GLUED}[.:/-]?)*"
    goes_on = rf"(?:::|[.:/*])?{_GLUED}|[,{APOSTROPHES}]\d|\(\w*\)|\[\w*\]"
    in_code = rf"{_CODE_SIGN}|{_LETTER}(?:\.|::?){_LETTER}|/\w+/|\p{{Ll}}\p{{Lu}}|[a-z]\d"
    in_code += r"|\w\(\)|\w\[\w*\]|\w\*\w"
    in_code += rf"|[^\PL{_UNSPACED_BLOCKS}{alphabet}]" * bool(alphabet)
    opens_code = r"\B(?:\.\.?/\w|(?:\*?\.|[:/]|--)[a-z]|\.[A-Z]{2})|\b[a-z]{2}-[A-Z]{2}\b"
    opens_number = rf"{NUMBER_SIGN}*(?:\b\d{{1,3}}(?: \d{{3}})+\b|\B(?:[-−–.]|[<>]=?)\p{{Sc}}?\d)"
    # "1 1/2", "10 – 20", "60 km/h" and "5 pm" would be torn apart.
    quantity = r"[．，：]\d| \d+/\d| ?[-–] ?\d| [a-zµ]{1,3}/[A-Za-z]{1,3}\b| p\.?m\b"
    kinds = [
        r"\[[^\s\[\]a-z]{1,40}\]|\B:\w+:\B|\B-[a-z]\b|\B[:;]-?[()]\B",  # [X0X], :smile:, -v, :-)
        r"\b(?:[A-Za-z]\.){2,}\B",  # e.g.
        rf"(?:{opens_code}|{start}(?:{in_code}))(?:{goes_on}|-\w)*",
        # The words of "10-year-old" are to be translated, but "10-4" and "10-B" are whole.
        rf"(?:{opens_number}|{start}(?:[^\PN{_UNSPACED_BLOCKS}]|{NUMBER_SIGN}))"
        rf"(?:{goes_on}|{quantity}|(?:-\w+)*[-–]\w*\d|-[A-Z]+\b)*",
        rf"(?:-*{_SYMBOL})+|\.{{2,}}|[!?]{{2,}}|-{{2,}}",
        _ENDLESS_WORD,
    ]
    if alphabet:
        kinds.append(rf"[^\pZ\pC{alphabet}{APOSTROPHES}{_RESERVED}]")
    return "|".join(kinds)


def shapes(ops: Strings, tokens: Array) -> Array:
    """Each with "d" for a digit, "a" or "A" for a letter, and "aa" or "AA" for several."""
    is_time = ops.has(tokens, r"^[\d:.]+ ?p\.?m$")
    for pattern, rewrite in [
        (r"[^\PL\p{Lu}]|\pM", "a"),
        (r"\p{Lu}", "A"),
        ("[Aa]a+", "aa"),
        ("AA+", "AA"),
        (r"\pN", "d"),
        ("d{5,}", "ddddd"),
    ]:
        tokens = ops.sub(tokens, pattern, rewrite)
    return ops.where(is_time, AFTERNOON, tokens)


class Kinds:
    """Finds the tokens that are no ordinary words, and knows what the corpus does with each.

    Args:
        alphabet: The characters that the model can read. Empty: all.
        taught: Pairs of a shape and what the targets do with it.
        has_reserved_tokens: Without them a span's place is a guess. So the model may first try any
            token whose characters it can read.
    """

    def __init__(
        self, alphabet: str, taught: tuple[tuple[str, str], ...], has_reserved_tokens: bool
    ) -> None:
        self.pattern, self.table = _pattern(alphabet), dict(taught)
        self.any_pattern = _pattern("")  # for a target, whose letters the sources may lack
        self.unreadable = rf"[^ {alphabet}{APOSTROPHES}]" if alphabet else r"[^\s\S]"
        self.hint = f"{_HINT}|{self.unreadable}"
        self._default = UNTAUGHT if has_reserved_tokens else COPIED

    def lacks(self, character: str) -> bool:
        """Whether the model cannot read it."""
        return bool(PYTHON.has(character, self.unreadable))

    def treatment(self, ops: Strings, tokens: Array) -> Array:
        """COPIED, NUMBERS_KEPT, REWRITTEN or UNTAUGHT, for each."""
        found = ops.look_up(shapes(ops, tokens), self.table)
        found = ops.where(found == UNTAUGHT, self._default, found)
        return ops.where(ops.has(tokens, self.unreadable), UNTAUGHT, found)
