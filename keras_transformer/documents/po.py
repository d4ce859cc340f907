"""PO and POT files. Blank messages are filled and marked as fuzzy; no other line changes."""

import collections
import functools
import re
import warnings
from typing import Any

import polib

from keras_transformer.corpora import po
from keras_transformer.documents import messages
from keras_transformer.documents.segments import Parts, Segment, TextDocument, joined
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_STRINGS = rf"\s+{po.STRING}(?:\s*{po.STRING})*"
_ENTRY = re.compile(
    rf"(?m)^(?P<previous>(?:[ \t]*#\|.*\n)*+)[ \t]*(?P<context>msgctxt{_STRINGS}\s*)?"
    rf"msgid(?P<id>{_STRINGS})\s*(?:msgid_plural{_STRINGS}\s*)?"
    rf"(?P<forms>msgstr(?:\[\d\])?{_STRINGS}(?:\s*msgstr\[\d\]{_STRINGS})*)"
)
_CONTENT_TYPE = "text/plain; charset=UTF-8"
_PLURALS = "nplurals=2; plural=(n != 1);"


class Po(TextDocument):
    """A catalogue of messages."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(po.read_text(path, encoding))
        self.mark = ""  # gettext takes none
        catalogue = po.parse(path, self.text)
        self.language = catalogue.metadata.get("X-Source-Language", "")
        self.target_language = catalogue.metadata.get("Language", "")
        entries = [entry for entry in catalogue if not entry.obsolete]
        places = list(_ENTRY.finditer(self.text))
        header = next((x for x in places if not x["context"] and _is_blank(x["id"])), None)
        if len(places) - bool(header) != len(entries) or not places:
            raise InputError(
                f"{path} has no messages, or one without its msgstr. Try msgfmt on it."
            )

        fields = {}
        if "charset=utf-8" not in catalogue.metadata.get("Content-Type", "").lower():
            fields["Content-Type"] = _CONTENT_TYPE
        if target_language and not catalogue.metadata.get("Language"):
            fields["Language"] = target_language.replace("-", "_")
        self._rule = po.plural_rule(catalogue)
        if self._rule is None and any(entry.msgid_plural for entry in entries):
            warnings.warn(
                f"{path} has no Plural-Forms, so English's are written. For the target language's, "
                "first run msginit on it.",
                stacklevel=2,
            )
            fields["Plural-Forms"] = _PLURALS
        self._set_header(header, fields)

        line, done, seen, repeated = 1, 0, set(), []
        in_order = iter(entries)
        for place in places:
            line += self.text.count("\n", done, place.start())
            entry = polib.POEntry() if place is header else next(in_order)
            if (entry.msgctxt, entry.msgid) in seen:
                repeated.append(line)
            seen.add((entry.msgctxt, entry.msgid))
            if entry.msgstr or (entry.msgstr_plural and all(entry.msgstr_plural.values())):
                self.kept += 1
            elif entry.msgid:
                self._add(entry, place, done, line)
            line, done = line + place[0].count("\n"), place.end()
        if repeated:
            warnings.warn(
                f"{path}, line {repeated[0]}: this message repeats an earlier one ({len(repeated)} "
                "do in all), which msgfmt refuses. msguniq merges them.",
                stacklevel=2,
            )

    def _add(self, entry: Any, place: re.Match[str], comments: int, line: int) -> None:
        sources = self._sources(entry)
        given = {f"msgstr[{index}]": text for index, text in entry.msgstr_plural.items() if text}
        wanted = dict.fromkeys(text for name, text in sources.items() if name not in given)
        found: dict[str, str] = {}

        def put(source: str, key: Any, parts: Parts) -> None:
            found[source] = messages.put_access_key(joined(parts), key)
            if found.keys() < wanted.keys():
                return
            forms = (_field(name, given.get(name) or found[text]) for name, text in sources.items())
            self.replace(*place.span("forms"), "\n".join(forms))
            flags = re.compile("(?m)^[ \t]*#,").search(self.text, comments, place.start())
            if flags is None:
                self.replace(place.start(), place.start(), "#, fuzzy\n")
            elif not entry.fuzzy:
                self.replace(flags.end(), flags.end(), " fuzzy,")

        for source in wanted:
            text, key = messages.take_access_key(source)
            parts = messages.message_parts(text, messages.has_choices(text))
            self.segments.append(Segment(line, parts, functools.partial(put, source, key)))

    def _sources(self, entry: Any) -> dict[str, str]:
        """For each `msgstr` of the entry, the text that it translates."""
        if not entry.msgid_plural:
            return {"msgstr": entry.msgid}
        count, form = self._rule or (2, lambda number: int(number != 1))
        # Where the form for 1 also serves 21, it needs the number that "One file" leaves out.
        is_shared = any(form(number) == form(1) for number in (2, 21, 101))
        slots = [
            collections.Counter(re.findall("[%{]", x)) for x in (entry.msgid, entry.msgid_plural)
        ]
        singular = None if count == 1 or (is_shared and slots[0] != slots[1]) else form(1)
        return {
            f"msgstr[{index}]": entry.msgid if index == singular else entry.msgid_plural
            for index in range(count)
        }

    def _set_header(self, header: re.Match[str] | None, fields: dict[str, str]) -> None:
        if not fields:
            return
        strings = re.findall(po.STRING, header["forms"]) if header else []
        lines = polib.unescape("".join(string[1:-1] for string in strings)).splitlines()
        names = [line.partition(":")[0] for line in lines]
        lines = [
            f"{x}: {fields[x]}" if x in fields else old for x, old in zip(names, lines, strict=True)
        ]
        lines += [f"{name}: {value}" for name, value in fields.items() if name not in names]
        text = _field("msgstr", "".join(f"{line}\n" for line in lines))
        if header:
            self.replace(*header.span("forms"), text)
        else:
            self.mark = f'msgid ""\n{text}\n\n'


def _is_blank(strings: str) -> bool:
    return all(string == '""' for string in re.findall(po.STRING, strings))


def _field(name: str, text: str) -> str:
    """A keyword and its string, which goes on in a new line after each `\\n`."""
    lines = re.findall("[^\n]*\n|[^\n]+", text)
    strings = lines if len(lines) == 1 else ["", *lines]
    # polib leaves a numeric escape, such as the \\033 of a colour, as it was written.
    escaped = (re.sub(r"\\\\(?=0[0-7]{2}|x1[bB])", r"\\", polib.escape(x)) for x in strings)
    return f"{name} " + "\n".join(f'"{string}"' for string in escaped)
