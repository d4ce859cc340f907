"""gettext's PO files."""

import collections
import gettext
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polib

from keras_transformer.corpora.languages import is_reversed, tag_of
from keras_transformer.corpora.lines import decode_whole, read_whole
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_LINE = re.compile(rf"\s*(?:#.*|(?:msg[a-z_]+(?:\[\d\])?\s+)?{STRING})?\s*")


class _Lines(str):
    """polib would also end a line at a form feed or U+2028 inside a message."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def read_text(path: PathLike, encoding: str) -> str:
    """The file, in the charset that it declares unless `encoding` names another than UTF-8."""
    content = read_whole(path)
    if encoding == "utf-8":
        encoding = polib.detect_encoding(content[: 1 << 16].decode("latin-1"))
    return decode_whole(path, content, encoding)


def parse(path: PathLike, text: str) -> Any:
    """The entries of `text`, whose lines end in LF."""
    for number, line in enumerate(text.split("\n"), start=1):
        if not _LINE.fullmatch(line):  # polib would cut a string that is not closed
            raise InputError(f"{path}, line {number}: not a line of a PO file. Check its quotes.")
    # polib knows a comment only by the space after its mark.
    text = re.sub(r"(?m)^[ \t]*(#[.,:]|#(?![~|]))", r"\1 ", text)
    try:
        return polib.pofile(_Lines(text + "\n"), encoding="utf-8")
    except OSError as error:
        number = re.findall(r"\(line (\d+)\)", str(error))[-1]
        raise InputError(f"{path}, line {number}: out of place in a PO file.") from None


def plural_rule(catalogue: Any) -> tuple[int, Callable[[int], int]] | None:
    """The number of plural forms and the form for a count, if the header gives them."""
    found = re.search(
        r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)",
        catalogue.metadata.get("Plural-Forms", ""),
    )
    try:
        forms = [gettext.c2py(found[2].strip()) for found in [found] if found]
        return (int(found[1]), forms[0]) if found and forms[0](1) < int(found[1]) else None
    except (ValueError, ZeroDivisionError):
        return None


class Catalogue:
    """The finished translations of a PO file."""

    def __init__(self, path: PathLike, encoding: str, wanted: Sequence[str] | None) -> None:
        text = read_text(path, encoding).removeprefix("\ufeff")
        catalogue = parse(path, re.sub("\r+\n?", "\n", text))
        header = catalogue.metadata
        source = tag_of(header.get("X-Source-Language", ""))
        target = tag_of((header.get("Language") or header.get("X-Language", "")).partition("@")[0])
        step = -1 if is_reversed(path, wanted, source, target) else 1
        self.sides = [source or "msgid", target or "msgstr"][::step]
        self.notes = [f"PO, from {self.sides[0]} to {self.sides[1]}"]
        self.dropped: collections.Counter[str] = collections.Counter()
        self._pairs = [pair[::step] for pair in self._finished(catalogue)]
        if not self._pairs:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise InputError(
                f"{path} is a PO file with no translations ({counts or 'no entries'})."
            )

    def pairs(self) -> Iterator[Pair]:
        """Yield each message, and for one with plurals also the plural with its form for three."""
        return ((source, target) for source, target in self._pairs)

    def _finished(self, catalogue: Any) -> Iterator[Pair]:
        _, form = plural_rule(catalogue) or (2, lambda count: int(count != 1))
        for entry in catalogue:
            if entry.obsolete or not entry.msgid:
                continue
            found = [(entry.msgid, entry.msgstr)]
            if entry.msgid_plural:  # where one form serves both, it is the plural's
                sources = {form(1): entry.msgid, form(3): entry.msgid_plural}
                found = [(text, entry.msgstr_plural.get(i, "")) for i, text in sources.items()]
            for source, target in found:
                if not target or entry.fuzzy:
                    self.dropped["fuzzy" if target else "untranslated"] += 1
                else:
                    yield source, target
