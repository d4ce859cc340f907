"""The access key of a label, as in `E&xit` or `_Open`."""

import re

from keras_transformer.documents.messages import FILES, SHORTCUT

Key = tuple[str, str, int]  # the mark, the letter, and how often that letter stands before it

_ACCESS_KEY = re.compile(r"(?<!&)&(?=[^\W_])(?!\w+;)|(?<![\w/.-])_(?=[^\W_]+(?![\w/]))")
_NO_LABEL = r"[A-Z]&[A-Z]|://|[\n`<{]|%\(|[^\W_]_\b"


def take_access_key(text: str) -> tuple[str, Key | None]:
    """The label without its mark, and what `put_access_key` needs."""
    found = list(_ACCESS_KEY.finditer(text)) if len(text) <= 60 else []
    if len(found) != 1 or re.search(_NO_LABEL, text):
        return text, None
    place, letter = found[0].start(), text[found[0].end()]
    earlier = sum(x.lower() == letter.lower() for x in _letters(text[:place]).values())
    return text[:place] + text[place + 1 :], (found[0][0], letter, earlier)


def put_access_key(text: str, key: Key | None) -> str:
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
    found = re.finditer(rf"[%$~]\S+|{SHORTCUT}|{FILES}|[^\W_]", text)
    return {x.start(): x[0] for x in found if len(x[0]) == 1}
