"""gettext's PO files."""

import codecs
import collections
import contextlib
import dataclasses
import gettext
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_transformer.corpora.languages import is_reversed, tag_of
from keras_transformer.corpora.lines import read_text
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

_STRING = r'"((?:[^"\\\n]++|\\.)*+)"'
_TOKEN = re.compile(
    r"#.*|(?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d+\s*\])?|domain)"
    rf"(?P<strings>(?:\s*{_STRING})+)|\S"
)
# The keywords that each one may follow. A comment, too, stands only between entries.
_ENDS = ("", "msgstr", "msgstr[]")
_FOLLOWS = {
    "msgid": (*_ENDS, "msgctxt"),
    "msgid_plural": ("msgid",),
    "msgstr": ("msgid", "msgid_plural"),
    "msgstr[]": ("msgid", "msgid_plural", "msgstr[]"),
}
_ESCAPES = dict(zip('\\"\a\b\f\n\r\t\v', '\\"abfnrtv', strict=True))
_UNESCAPES = {letter: character for character, letter in _ESCAPES.items()}


@dataclasses.dataclass
class Entry:
    """A message, and where its parts stand in the file, which no library for PO tells.

    Attributes:
        line: Of its first keyword, from 1.
        start: The place after its comments, but before those that give its previous text.
        flag_lines: Its `#,` comments.
        fields: The string of each keyword, such as `msgid` or `msgstr[0]`.
        span: The places of its first `msgstr` and after its last.
    """

    line: int
    start: int
    flag_lines: list[re.Match[str]]
    fields: dict[str, str] = dataclasses.field(default_factory=dict)
    span: tuple[int, int] = (0, 0)

    @property
    def singular(self) -> str:
        """Its `msgid`."""
        return self.fields.get("msgid", "")

    @property
    def plural(self) -> str:
        """Its `msgid_plural`, if it has one."""
        return self.fields.get("msgid_plural", "")

    @property
    def translations(self) -> dict[str, str]:
        """The fields that are a `msgstr`."""
        return {name: text for name, text in self.fields.items() if name.startswith("msgstr")}

    @property
    def flags(self) -> list[str]:
        """Such as `fuzzy` and `c-format`."""
        return [flag for line in self.flag_lines for flag in flags_in(line[0])]

    @property
    def is_header(self) -> bool:
        """Whether it is the one that describes the file."""
        return not self.singular and "msgctxt" not in self.fields


class Plurals(NamedTuple):
    """The number of plural forms, and the form for each count from 0 to 200."""

    number: int
    forms: list[int]


ENGLISH_PLURALS = Plurals(2, [int(count != 1) for count in range(201)])


def charset_of(head: str) -> str | None:
    """The encoding that the header names."""
    found = re.search(r"(?a)Content-Type:[^\n]{0,80}charset=([\w.:-]+)", head)
    with contextlib.suppress(LookupError):  # a template says CHARSET
        return codecs.lookup(found[1]).name if found else None
    return None


def parse(path: PathLike, text: str) -> list[Entry]:
    """The entries of `text`, whose lines end in LF, but for the obsolete ones."""
    entries: list[Entry] = []
    comments: list[re.Match[str]] = []
    line, done, previous = 1, 0, ""
    for token in _TOKEN.finditer(text):
        line, done = line + text.count("\n", done, token.start()), token.start()
        keyword = "".join((token["keyword"] or "").split())
        kind = re.sub(r"\d", "", keyword)
        if not keyword and not token[0].startswith("#"):
            raise InputError(f"{path}, line {line}: not a line of a PO file. Check its quotes.")
        if previous not in _FOLLOWS.get(kind, _ENDS):
            raise InputError(f"{path}, line {line}: out of place in a PO file.")
        if not kind.startswith("msg"):
            is_obsolete = token[0].startswith("#~") and not token[0].startswith("#~|")
            comments.append(token)
            if is_obsolete or kind == "domain":
                comments.clear()
            previous = ""
            continue
        if kind in ("msgctxt", "msgid") and previous in _ENDS:
            start = next((x for x in comments if x[0].startswith("#|")), token).start()
            entries.append(Entry(line, start, [x for x in comments if x[0][:2] in ("#,", "#!")]))
            comments.clear()
        entry, previous = entries[-1], kind
        if kind.startswith("msgstr"):
            entry.span = entry.span[0] or token.start(), token.end()
        entry.fields[keyword] = _unescape(re.findall(_STRING, token["strings"]))
    return entries


def flags_in(comment: str) -> list[str]:
    """Those of one `#,` line."""
    return re.findall(r"[^\s,]+", comment[2:])


def escape(text: str) -> str:
    """`text` as it stands between quotes."""
    return re.sub(
        '[\\\\"\0-\x1f]', lambda x: "\\" + (_ESCAPES.get(x[0]) or f"{ord(x[0]):03o}"), text
    )


def _unescape(strings: list[str]) -> str:
    """A number after a backslash is one byte of the text."""

    def byte(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, letter = (group and group.decode("latin-1") for group in match.groups())
        if letter:
            return _UNESCAPES[letter].encode() if letter in _UNESCAPES else match[0]
        return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) % 256])

    pattern = rb"\\(?:([0-7]{1,3})|x([\da-fA-F]+)|(.))"
    return b"".join(re.sub(pattern, byte, x.encode()) for x in strings).decode(errors="replace")


def header_of(entries: Sequence[Entry]) -> dict[str, str]:
    """The fields of the header, such as `Language`."""
    text = next((entry.fields.get("msgstr", "") for entry in entries if entry.is_header), "")
    fields = (line.partition(":") for line in text.split("\n"))
    return {name.strip(): value.strip() for name, _, value in fields}


def plurals_of(header: dict[str, str]) -> Plurals | None:
    """What `Plural-Forms` says, if it is there and sound."""
    found = re.search(
        r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", header.get("Plural-Forms", "")
    )
    if found is None:
        return None
    try:
        forms = list(map(gettext.c2py(found[2].strip()), range(len(ENGLISH_PLURALS.forms))))
    except (ValueError, ZeroDivisionError):
        return None
    return Plurals(int(found[1]), forms) if forms[1] < int(found[1]) else None


class Catalogue:
    """The finished translations of a PO file."""

    def __init__(self, path: PathLike, encoding: str, wanted: Sequence[str] | None) -> None:
        text = read_text(path, encoding, charset_of).removeprefix("\ufeff")
        entries = parse(path, re.sub("\r+\n?", "\n", text))
        header = header_of(entries)
        source = tag_of(header.get("X-Source-Language", ""))
        target = tag_of((header.get("Language") or header.get("X-Language", "")).partition("@")[0])
        step = -1 if is_reversed(path, wanted, source, target) else 1
        self.sides = [source or "msgid", target or "msgstr"][::step]
        self.notes = [f"PO, from {self.sides[0]} to {self.sides[1]}"]
        self.dropped: collections.Counter[str] = collections.Counter()
        self._pairs = [pair[::step] for pair in self._finished(entries, header)]
        if not self._pairs:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise InputError(
                f"{path} is a PO file with no translations ({counts or 'no entries'})."
            )

    def pairs(self) -> Iterator[Pair]:
        """Yield each message, and for one with plurals also the plural with its form for three."""
        return ((source, target) for source, target in self._pairs)

    def _finished(self, entries: list[Entry], header: dict[str, str]) -> Iterator[Pair]:
        forms = (plurals_of(header) or ENGLISH_PLURALS).forms
        for entry in entries:
            sources = {"msgstr": entry.singular} if entry.singular else {}
            if entry.plural:  # where one form serves both, it is the plural's
                sources = {f"msgstr[{forms[1]}]": entry.singular}
                sources[f"msgstr[{forms[3]}]"] = entry.plural
            for name, source in sources.items():
                target = entry.fields.get(name)
                if not target or "fuzzy" in entry.flags:
                    self.dropped["fuzzy" if target else "untranslated"] += 1
                else:
                    yield source, target
