"""What words, spaces and markup look like, in RE2's syntax."""

import itertools
from collections.abc import Iterable

SPACE = r"[\pZ\t\n-\r\x1c-\x1f\x85]"
ODD_SPACE = r"[^\PZ ]|[\t\n-\r\x1c-\x1f\x85]"
# The soft hyphen, spaces of no width and control codes. U+200C and U+200D, which spell, stay.
INVISIBLE = (
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}"
    r"\x{2060}\x{2066}-\x{2069}\x{feff}]"
)

# Scripts that put no spaces between words. Each of their letters counts as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
LETTER = rf"(?:[^\PL{UNSPACED}]|\pN)"  # or digit, of any other script
WORD = rf"{LETTER}(?:_*{LETTER}|[\pM\x{{200c}}\x{{200d}}])*|\pL\pM*"

_IN_URL = rf"[^\pZ\pC<>\"`()\[\]«»“”，。！？、；：「」（）\x{{1f000}}-\x{{1faff}}{UNSPACED}"
_URL_PART = rf"[\x{{200c}}\x{{200d}}]|[/=#_][{UNSPACED}]+|\({_IN_URL}]*\)|\[{_IN_URL}]*\]"
_URL_REST = rf"(?:{_URL_PART}|{_IN_URL}])*(?:{_URL_PART}|{_IN_URL}.,;:!?'’*…])"
_NAME = r"[\p{Latin}\p{Cyrillic}\p{Greek}\pM\d"
_DOMAIN = (
    rf"{_NAME}](?:\.?{_NAME}-])*\.(?:com|org|net|gov|edu|io|co\.[a-z]{{2}})(?:\.[a-z]{{2}})?\b"
)
URL = rf"(?i:\b[a-z][a-z0-9+]{{1,15}}://|\bwww\.|\bmailto:){_URL_REST}|{_DOMAIN}(?:/{_URL_REST}|/)?"
EMAIL = rf"{_NAME}]{_NAME}._%+'-]*@{_NAME}-]+(?:\.{_NAME}-]+)+"
CODE = r"(?s:```.+?```|``.+?``|`[^`]+`|<code\b[^<>]*>.*?</code>)"

_PRINTF = r"[-+0#]?(?:\d+|\*)?(?:\.\d+|\.\*)?(?:hh?|ll?|z)?[sdifuoxXeEgGcpr@]"
# A program fills these in the order in which they stand, so that order must be kept.
UNNUMBERED = rf"%{_PRINTF}|\{{(?:[:!][^{{}}\s]*)?\}}"
PLACEHOLDER = (
    rf"%%|%[A-Za-z_]{{3,}}%|%(?:\d+\$|\(\w+\)){_PRINTF}|{UNNUMBERED}|%\d\b|\$[A-Z_]{{2,}}\b"
    rf"|%<\w+>{_PRINTF}|\$\([^()\s]+\)|\[\[\w+\]\]|&#x?[[:xdigit:]]+;"
    r"|\{\{\{?[^{}]*\}?\}\}|[$%#]?\{ ?[^{}\s]* ?\}"
    r"|\{[\w.]*(?:[:|]|, ?[\w-]+ ?[,:]?)(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"  # with a format
    r"|&(?:amp|lt|gt|nbsp|copy|reg|trade|hellip|[mn]dash|euro|[lr]aquo|times|middot|bull);"
)

_TAG_BODY = r"""(?:[A-Za-z][\w:.-]*(?:\s(?:[^<>"]|"[^"]*")*)?|\d+)"""
_TEMPLATE_TAG = r"\{%[^{}]*%\}|\{\{[#/^][^{}]*\}\}|\{\{else\}\}"
TAG = rf"</?{_TAG_BODY}/?>|(?s:<!--.*?-->)|{_TEMPLATE_TAG}"
INLINE_TAG = r"(?i)^</?(?:[abgisu]|em|strong|span|su[bp]|mark|small|font|\d+)\b"
CLOSING_TAG = r"</\w[\w:-]*>"  # after a full stop, it belongs to the sentence that ends there
OPENING_TAG = r"(?s)^<\w(?:.*[^/])?>$|^\{\{[#^]|^\{%-? *(?:if|for|block|with|trans)"
_PICTURE = (
    r"[\x{1f000}-\x{1faff}\x{2600}-\x{27bf}\x{2b00}-\x{2bff}\x{231a}\x{231b}\x{23e9}-\x{23fa}©®™]"
    r"|[\d#*]\x{fe0f}?\x{20e3}|[\pS\pPℹ]\x{fe0f}"
)
EMOJI = rf"(?:(?:{_PICTURE})[\x{{fe0e}}\x{{fe0f}}\x{{200d}}\x{{e0020}}-\x{{e007f}}]*)+"
NONCHARACTER = r"[\x{fdd0}-\x{fdef}]"  # the reserved tokens are among these
_SPACED_NUMBER = r"\b\d{1,3}(?:[^\PZ ]\d{3})+\b(?:[.,]\d+)?"  # its narrow spaces must stay
PER_CENT = r"\d%[a-z]{2,}"  # "5%ige" has no placeholder
# What is a span whatever the corpus holds. It may have spaces or full stops inside.
MARKUP = "|".join(
    [CODE, TAG, EMAIL, URL, PER_CENT, PLACEHOLDER, EMOJI, _SPACED_NUMBER, NONCHARACTER]
)

QUOTES = '"“”„«»'
APOSTROPHES = "'’‘"
STOPS = ".!?…。！？｡।॥؟۔։።။។"  # what ends a sentence
# The punctuation of prose, as the inside of `[...]`. Any other sign is a symbol.
PUNCTUATION = (
    f"{STOPS.replace('…', '')}{QUOTES}{APOSTROPHES},;:()/¡¿‚‹›–—،؛·・、，；：（）「」『』《》་\\-"
)


def any_of(characters: Iterable[str]) -> str:
    """The inside of a `[...]` that matches these."""
    codes = sorted(set(map(ord, characters)))
    runs = itertools.groupby(enumerate(codes), lambda item: item[1] - item[0])
    ranges = ([code for _, code in run] for _, run in runs)
    return "".join(f"\\x{{{run[0]:x}}}-\\x{{{run[-1]:x}}}" for run in ranges)
