"""PO and POT files. Blank messages are filled and marked as fuzzy; no other line changes."""

import itertools
import re
import warnings
from collections.abc import Iterator

from keras_transformer.corpora import po
from keras_transformer.corpora.lines import read_text
from keras_transformer.documents.access_keys import put_access_key, take_access_key
from keras_transformer.documents.document import TextDocument
from keras_transformer.documents.messages import Syntax
from keras_transformer.documents.placeholders import formats_of
from keras_transformer.documents.segments import Code, Parts, Segment, joined
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_CONTENT_TYPE = "text/plain; charset=UTF-8"
_PLURALS = "nplurals=2; plural=(n != 1);"
_END = Code("cut", "\ud800")  # of the singular or the plural. No decoded text has a surrogate


class Po(TextDocument):
    """A catalogue of messages."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path, read_text(path, encoding, po.charset_of))
        self.mark = ""  # gettext takes none
        entries = po.parse(path, self.text)
        if not entries or not entries[-1].translations:
            raise InputError(
                f"{path} has no messages, or one without its msgstr. Try msgfmt on it."
            )
        header = po.header_of(entries)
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
            if all(entry.translations.values()):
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
        """One segment for the singular and the plural, so that both are written or neither."""
        self.check_length(entry.line, entry.singular + entry.plural)
        sources, given = self._sources(entry), entry.translations
        wanted = list(dict.fromkeys(text for name, text in sources.items() if not given.get(name)))
        if not wanted:  # what is blank is a form beyond those of the language
            self.kept += 1
            return
        texts, keys = zip(*map(take_access_key, wanted), strict=True)
        syntaxes = [Syntax(text, formats_of(entry.flags)) for text in texts]
        parts = [x for s, text in zip(syntaxes, texts, strict=True) for x in (*s.parts(text), _END)]

        def spellings(translation: Parts) -> Iterator[str]:
            first = translation.index(_END)
            forms = translation[:first], translation[first + 1 : -1]
            for spelled in itertools.product(*map(Syntax.spellings, syntaxes, forms)):
                yield _END.original.join(map(put_access_key, map(joined, spelled), keys))

        def structure(typed: str) -> object:
            return list(map(Syntax.structure, syntaxes, typed.split(_END.original)))

        def put(written: str | None) -> None:
            if written is not None:
                found = dict(zip(wanted, written.split(_END.original), strict=True))
                self._write(entry, {x: given.get(x) or found[y] for x, y in sources.items()})

        source = _END.original.join(wanted)
        self.segments.append(Segment(entry.line, source, parts, spellings, structure, put))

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
