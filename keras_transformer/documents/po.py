"""PO and POT files. Blank messages are filled and marked as fuzzy; no other line changes."""

import re
import warnings
from collections.abc import Iterator

from keras_transformer.corpora import po
from keras_transformer.documents.access_keys import put_access_key, take_access_key
from keras_transformer.documents.document import TextDocument
from keras_transformer.documents.messages import Syntax
from keras_transformer.documents.placeholders import formats_of
from keras_transformer.documents.segments import Parts, Segment, joined
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_CONTENT_TYPE = "text/plain; charset=UTF-8"
_PLURALS = "nplurals=2; plural=(n != 1);"


class Po(TextDocument):
    """A catalogue of messages."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path, po.read_text(path, encoding))
        self.mark = ""  # gettext takes none
        entries = po.parse(path, self.text)
        if not entries or not entries[-1].translations:
            raise InputError(
                f"{path} has no messages, or one without its msgstr. Try msgfmt on it."
            )
        header = po.header_of(entries)
        self.language = header.get("X-Source-Language", "")
        self.target_language = header.get("Language", "")

        fields = {}
        if "charset=utf-8" not in header.get("Content-Type", "").lower():
            fields["Content-Type"] = _CONTENT_TYPE
        if target_language and not header.get("Language"):
            fields["Language"] = target_language.replace("-", "_")
        plurals = po.plurals_of(header)
        self._plurals = plurals or po.ENGLISH_PLURALS
        if plurals is None and any(entry.plural for entry in entries):
            warnings.warn(
                f"{path} has no Plural-Forms, so English's are written. For the target language's, "
                "first run msginit on it.",
                stacklevel=2,
            )
            fields["Plural-Forms"] = _PLURALS
        self._set_header(next((entry for entry in entries if entry.is_header), None), fields)

        seen, repeated = set(), []
        for entry in entries:
            if (key := (entry.fields.get("msgctxt"), entry.singular)) in seen:
                repeated.append(entry.line)
            seen.add(key)
            if entry.translations.get("msgstr") or all(entry.translations.values()):
                self.kept += not entry.is_header
            elif entry.singular:
                self._add(entry)
        if repeated:
            warnings.warn(
                f"{path}, line {repeated[0]}: this message repeats an earlier one ({len(repeated)} "
                "do in all), which msgfmt refuses. msguniq merges them.",
                stacklevel=2,
            )

    def _add(self, entry: po.Entry) -> None:
        """A segment for the singular and one for the plural. The entry is written if both are."""
        self.check_length(entry.line, entry.singular + entry.plural)
        sources, given = self._sources(entry), entry.translations
        wanted = dict.fromkeys(text for name, text in sources.items() if not given.get(name))
        found: dict[str, str] = {}

        def add(source: str) -> None:
            text, key = take_access_key(source)
            syntax = Syntax(text, formats_of(entry.flags))

            def spellings(parts: Parts) -> Iterator[str]:
                return (put_access_key(joined(x), key) for x in syntax.spellings(parts))

            def put(written: str | None) -> None:
                found[source] = written or ""
                if len(found) == len(wanted) and all(found.values()):
                    self._write(entry, {x: given.get(x) or found[y] for x, y in sources.items()})

            parts = syntax.parts(text)
            self.segments.append(
                Segment(entry.line, source, parts, spellings, syntax.structure, put)
            )

        for source in wanted:
            add(source)

    def _write(self, entry: po.Entry, translations: dict[str, str]) -> None:
        self.replace(*entry.span, "\n".join(_field(*item) for item in translations.items()))
        last = entry.flag_lines[-1] if entry.flag_lines else None  # msgfmt reads no other
        if last is None:
            self.replace(entry.start, entry.start, "#, fuzzy\n")
        elif "fuzzy" not in po.flags_in(last[0]):
            self.replace(last.start() + 2, last.start() + 2, " fuzzy,")

    def _sources(self, entry: po.Entry) -> dict[str, str]:
        """For each `msgstr` of the entry, the text that it translates."""
        if not entry.plural:
            return dict.fromkeys(entry.translations, entry.singular)
        count, forms = self._plurals
        has_singular = count > 1 and _singular_fits(
            entry, is_only_for_one=forms.count(forms[1]) == 1
        )
        return {
            f"msgstr[{form}]": entry.singular if has_singular and form == forms[1] else entry.plural
            for form in range(count)
        }

    def _set_header(self, header: po.Entry | None, fields: dict[str, str]) -> None:
        if not fields:
            return
        lines = header.translations.get("msgstr", "").splitlines() if header else []
        names = [line.partition(":")[0] for line in lines]
        lines = [
            f"{x}: {fields[x]}" if x in fields else old for x, old in zip(names, lines, strict=True)
        ]
        lines += [f"{name}: {value}" for name, value in fields.items() if name not in names]
        text = _field("msgstr", "".join(f"{line}\n" for line in lines))
        if header:
            self.replace(*header.span, text)
        else:
            self.mark = f'msgid ""\n{text}\n\n'


def _singular_fits(entry: po.Entry, is_only_for_one: bool) -> bool:
    """Whether the form for 1 can come from the singular, though a program fills it as the plural.

    Where that form also serves 0 or 21, it needs the number that "One file" leaves out.
    """
    if not all(x.may_stand_for(entry.singular, entry.plural) for x in formats_of(entry.flags)):
        return False
    counts = [len(re.findall("[%{$~]", text)) for text in (entry.singular, entry.plural)]
    return is_only_for_one or counts[0] == counts[1]


def _field(name: str, text: str) -> str:
    """A keyword and its string, which goes on in a new line after each `\\n`."""
    lines = re.findall("[^\n]*\n|[^\n]+", text)
    strings = lines if len(lines) == 1 else ["", *lines]
    return f"{name} " + "\n".join(f'"{po.escape(string)}"' for string in strings)
