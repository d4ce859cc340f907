"""What a program's messages hold beside their words, in PO and in XLIFF alike."""

import re

from keras_transformer.corpora.inline_codes import is_placeholder
from keras_transformer.documents.segments import Code, Parts, cut_out

# Placeholders that `text/patterns.py` leaves alone, since in prose they may be something else.
_PLACEHOLDER = (
    r"\\(?:0[0-7]{2}|x1[bB])(?:\[[\d;]*m)?"
    r"|%L(?:\d+|n)\b|(?<![\w%/=])%(?!%|[A-Za-z_]{3,}%)(?:\d+\$|\(\w+\))?[-+0#']*\d*(?:\.\d+)?"
    r"(?:<PRI\w+>|(?:hh?|ll?|[jztL])?[A-Za-z])(?:[-:/.]?%[A-Za-z])*|(?<![\w$])\$[a-z]\w*"
)
_OPTION = r"(?<![^\s\[(|'\"“‘])--?[A-Za-z][\w-]*(?:=[A-Z_]+)?"
_SHORTCUT = r"\b(?:(?:Ctrl|Alt|Shift|Cmd|Meta|Super)[+-])+(?:\w+|\S)"
_FILES = (  # paths, and filters such as (*.png *.jpg);;
    r"""(?<![^\s\[('"“‘])(?:[A-Za-z]:\\|(?:~|\.\.?)?/[\w.-]+/|[~.]/)(?:[\w./\\-]*[\w/\\])?"""
    r"|\(\*[^()%{\n]*\)(?:;;)?|\*\.\w+"
)
# A line goes on in the next unless it ends a sentence, or the next is blank, indented or an item.
_CUT = (
    r"(?<=[.!?:;。！？：])[ \t]*\r?\n\s*|(?<!\s)[ \t]*\r?\n(?:\s+|(?=[-*•]|\d+[.)] ))"
    r"|(?<!\s)\s*\t\s*|(?<![.!?\s]) {2,}(?=\S)| {3,}|[\x01-\x08\v\f\x0e-\x1f]|\r(?!\n)"
)
_BREAK = r"(?<![ \t])[ \t]*\r?\n"
_ICU_START = r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,(?:\s*offset:\d+)?\s*=?\w+\s*\{"
_ICU = rf"{_ICU_START}|\}}\s*=?\w+\s*\{{|\}}\s*\}}"
_ACCESS_KEY = re.compile(r"(?<!&)&(?=[^\W_])(?!\w+;)|(?<![\w/.-])_(?=[^\W_]+(?![\w/]))")


def has_choices(text: str) -> bool:
    """Whether `text` has a `plural` or a `select` of ICU's message format."""
    return bool(re.search(_ICU_START, text))


def message_parts(text: str, with_choices: bool = False) -> Parts:
    """`text`, with codes for its layout, its placeholders and the frame of ICU's choices."""
    words = f"{_PLACEHOLDER}|{_OPTION}|{_SHORTCUT}|{_FILES}"
    words += r"|#|\{\{[^{}]*\}\}|\{\w+\}" if with_choices else ""
    cuts = f"{_ICU}|{_CUT}" if with_choices else _CUT

    # The translator protects these whole, with whatever is inside them.
    whole = r"%%|<[A-Za-z][^<>\n]*>|`[^`\n]+`" + ("" if with_choices else r"|\{[^{}\n]*\}")

    def code(match: re.Match[str]) -> str | Code:
        if match["whole"] or (match[0].startswith("%") and is_placeholder(match[0])):
            return match[0]
        if match["word"]:
            return Code("word", match[0])
        return Code("cut" if match["cut"] else "break", match[0])

    return cut_out(text, f"(?P<whole>{whole})|(?P<cut>{cuts})|(?P<word>{words})|{_BREAK}", code)


def take_access_key(text: str) -> tuple[str, tuple[str, str, int] | None]:
    """A label such as `E&xit` or `_Open` without its mark, and what `put_access_key` needs."""
    found = list(_ACCESS_KEY.finditer(text))
    if len(found) != 1 or len(text) > 60 or re.search(r"[A-Z]&[A-Z]|://|[\n`<{]", text):
        return text, None
    place, letter = found[0].start(), text[found[0].end()]
    earlier = sum(x.lower() == letter.lower() for x in _letters(text[:place]).values())
    return text[:place] + text[place + 1 :], (found[0][0], letter, earlier)


def put_access_key(text: str, key: tuple[str, str, int] | None) -> str:
    """Mark the same letter if `text` has it, else the first. Chinese gets `(&X)`, as is usual."""
    if key is None:
        return text
    mark, letter, earlier = key
    letters = _letters(text)
    same = [place for place, other in letters.items() if other.lower() == letter.lower()]
    places = same[earlier:] or same or [i for i, other in letters.items() if other.isascii()]
    places = places or [i for i, other in letters.items() if other.lower() != other.upper()]
    if not places:
        return re.sub(r"(?=[.…:：\s]*$)", f"({mark}{letter.upper()})", text, count=1)
    return text[: places[0]] + mark + text[places[0] :]


def _letters(text: str) -> dict[int, str]:
    """The letters and digits outside placeholders, shortcuts and paths, by their places."""
    found = re.finditer(rf"[%$]\S+|{_SHORTCUT}|{_FILES}|[^\W_]", text)
    return {x.start(): x[0] for x in found if len(x[0]) == 1}
