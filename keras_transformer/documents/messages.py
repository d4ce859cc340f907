"""What a program's messages hold beside their words, in PO and in XLIFF alike."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from keras_transformer.documents import segments
from keras_transformer.documents.placeholders import APPLE_VARIABLE, Format, is_positional
from keras_transformer.documents.segments import Code, Parts
from keras_transformer.text import patterns

# Placeholders of any message, with those that `text/patterns.py` leaves alone in prose.
_NAMED = r"%(?!(?:hh|ll)[diuxX]\b)[A-Za-z_]{3,}+%?"  # as in Windows and in Drupal
_PRINTF = (
    rf"{APPLE_VARIABLE}|(?!{_NAMED}|%L[\dn])%(?:\d+\$|\(\w+\))?[-+0#']*+\d*+(?:\.\d+)?"
    r"(?:<PRI\w+>|(?:hh?|ll?|[jqztL](?=[diuxXofeEgG]))?[A-Za-z@])"
)
_PLACEHOLDER = (
    rf"%L(?:\d+|n)\b|%\d+%(?![\w@])|{_NAMED}|{_PRINTF}|%\d+|{patterns.PLACEHOLDER}"
    r"|(?<![\w$])\$[a-z]\w*|&\w+;"
)
_SIGNS = ("%", "{}", "<", "`*|")
_OPTION = r"(?<![^\s\[(|'\"“‘])--?[A-Za-z][\w-]*(?:=[A-Z_]+)?"
SHORTCUT = r"\b(?:(?:Ctrl|Alt|Shift|Cmd|Meta|Super)[+-]){1,5}(?:\w+|[^\s%{$~])"
FILES = (  # paths, and filters such as (*.png *.jpg);;
    r"""(?<![^\s\[('"“‘])(?:[A-Za-z]:\\|(?:~|\.\.?)?/[\w.-]+/|[~.]/)(?:[\w./\\-]*[\w/\\])?"""
    r"|\(\*[^()%{\n]*\)(?:;;)?|\*\.\w+"
)
_COLOUR = r"\x1b\[[\d;]*m"
_TAG = r"""</?(?:[A-Za-z][\w:.-]*+(?:\s(?:[^<>"]|"[^"<]*")*+)?|\d+)/?>|\{%[^{}]*%\}"""
_MAY_STAY_OPEN = r"(?i)</|<(?:\w\d?|[dhlo]\w|\w?br|div|img|html|qt)\b|.*(?:=|/>|%\})"

# reStructuredText, which counts as markup only between spaces or punctuation, and Markdown.
_WIDE = r"(?![\0-\x7f])[\p{Pd}\p{Po}\p{Pi}\p{Pf}"
_BEFORE = rf"""(?<=^|[\s\-:/'"<(\[{{]|{_WIDE}\p{{Ps}}])"""
_AFTER = rf"""(?=$|[\s\-.,:;!?\\/'")\]}}>]|{_WIDE}\p{{Pe}}])"""
_TITLE = r"(?P<inner>[^`<\s](?:[^`<]*[^`<\s])?)"
_ENCLOSURE = (
    rf"{_BEFORE}(?:(?P<open>:(?:ref|doc|term|numref|download):`){_TITLE}(?P<close>\s*<[^`<>]+>`)"
    rf"|(?P<open>`){_TITLE}(?P<close>\s+<[^`<>]+>`__?)"
    rf"|(?P<open>\*{{1,3}})(?P<inner>[^*\s.](?:[^*]*[^*\s])?)(?P<close>(?P=open))){_AFTER}"
    r"|(?P<open>[!^]?\[)(?P<inner>[^\[\]]+)(?P<close>\]\((?:[^()\s]+|inflect: \w+)\))"
)
_LITERAL = (
    rf"{_BEFORE}(?:``(?:[^`]|`(?!`))++`{{2,}}|(?::[\w:+.-]{{1,40}}:|\{{[\w:-]+\}})?`[^`]++`_{{0,2}}"
    rf"|\|\w[\w .-]*+\|_{{0,2}}|\[[#*\w.-]+\]_|[^\W_][\w.-]{{0,60}}[^\W_]__?){_AFTER}"
)
_LOOSE_LITERAL = r"`(?:[^`'\n]|'(?!\W))++`"  # and not from `one' to `another'

# A line goes on in the next unless it ends a sentence, or the next is blank, indented or an item.
_CUT = (
    r"(?<=[.!?:;。！？：])[ \t]*\r?\n\s*|(?<!\s)[ \t]*\r?\n(?:\s+|(?=[-*•]|\d+[.)] ))"
    r"|(?<!\s)\s*\t\s*|(?<![.!?\s]) {2,}(?=\S)| {3,}|::$"
    r"|[\0-\x08\v\f\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)|(?:\\n)+(?![a-z])"
)
_BREAK = r"(?<![ \t])[ \t]*\r?\n"
_ICU_START = r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,(?:\s*offset:\d+)?\s*=?\w+\s*\{"
# After `}}` comes a further choice of an outer frame, or else a word and an argument.
_ICU_NEXT = (
    r"\s*(?:(?:=\d+|zero|one|two|few|many|other|(?:fe)?male)\s*\{|\w+\s*\{(?!\s*\w+\s*[,}]))"
)
_ICU = rf"{_ICU_START}|\}}\s*=?\w+\s*\{{|\}}(?:\s*\}})+(?:{_ICU_NEXT})?"


class Syntax:
    """How one message is read and written.

    Args:
        source: The message.
        formats: Those that its flags name. Without any, it is taken for printf's if it looks so.
    """

    def __init__(self, source: str, formats: Sequence[Format] = ()) -> None:
        if not formats and "%" in source and "%" not in regex.sub(f"%%|{_PRINTF}", "", source):
            formats = [Format(_PRINTF, "%")]
        self.formats, self._source = tuple(formats), source
        self._pattern = _pattern(self.formats, bool(regex.search(_ICU_START, source)))
        # Beside markup that is made of a sign, a stray one would change how the message is read.
        markup = "".join(match[0] for match in self._markup(source))
        self._signs = "".join(signs for signs in _SIGNS if set(signs) & set(markup))

    def parts(self, text: str) -> Parts:
        """`text`, with codes for its layout, its markup and its placeholders."""
        return segments.cut_out(text, self._pattern, self._read)

    def spellings(self, parts: Parts) -> Iterator[Parts]:
        """`parts` with their text escaped, and then also with spaces round the markup."""
        if any(regex.search(x.untranslatable, self._source) for x in self.formats):
            return
        escapes = {ord(sign): 2 * sign for format in self.formats for sign in format.doubled}
        parts = segments.rewritten(parts, lambda text: text.translate(escapes))
        yield parts
        yield list(_set_apart(parts))

    def structure(self, text: str) -> object:
        """What a program would take for markup and placeholders in `text`."""
        found = list(self._markup(text))
        rest = self._pattern.sub("", text)
        return (
            [format.directives(text) for format in self.formats],
            [match[0] for match in found if match["placeholder"] and is_positional(match[0])],
            sorted(_summary(match) for match in found),
            [rest.count(sign) for sign in self._signs],
            (text.startswith("\n"), text.endswith("\n")),  # msgfmt compares these
        )

    def _markup(self, text: str) -> Iterator[Any]:
        for match in self._pattern.finditer(text):
            if not any(match[name] for name in ("escape", "text", "verbatim", "layout", "break")):
                yield match
                yield from self._markup(match["inner"] or "")

    def _read(self, match: Any) -> Parts:
        typed = match[0]
        if match["escape"] or match["text"]:
            return [typed[0] if match["escape"] else typed]
        if match["inner"]:
            inner = self.parts(match["inner"])
            return [Code("open", match["open"]), *inner, Code("close", match["close"])]
        if match["break"]:
            return [Code("break", typed)]
        if match["layout"] or match["choice"] or regex.fullmatch(r"~.*[^\w/]", typed):
            return [Code("cut", typed)]  # the last: a directive of Lisp that prints no argument
        if match["tag"] and not self._is_argument(typed):
            return [segments.tag_code(typed)]
        inside = [typed, *(x for format in self.formats for x in format.directives(typed))]
        return [Code("slot" if any(map(is_positional, inside)) else "word", typed)]

    def _is_argument(self, tag: str) -> bool:
        """As in `git add <file>`."""
        name = regex.match(r"\W*([\w:.-]*)", tag)[1]
        return not regex.match(_MAY_STAY_OPEN, tag) and f"</{name}>" not in self._source


@functools.cache
def _pattern(formats: tuple[Format, ...], with_choices: bool) -> Any:
    """Matches all that is no plain text. The name of the group says what it is."""
    groups = {
        "escape": [format.escape for format in formats],
        "choice": [rf"{_ICU}|'(?=[{{}}#])"] * with_choices,
        "tag": [_TAG],
        "enclosure": [_ENCLOSURE],
        "literal": [_LITERAL],
        "directive": [format.directive for format in formats],
        "text": [patterns.PER_CENT] * (not formats),
        "placeholder": [r"#|\{\{[^{}]*\}\}|\{\w+(?:,[^{}]*)?\}"] * with_choices + [_PLACEHOLDER],
        "code": [_LOOSE_LITERAL],
        "verbatim": [_OPTION, SHORTCUT, FILES, _COLOUR],
        "layout": [_CUT],
        "break": [_BREAK],
    }
    return regex.compile("|".join(f"(?P<{k}>{'|'.join(v) or '(?!)'})" for k, v in groups.items()))


def _summary(match: Any) -> tuple[str, str, int]:
    """A piece of markup without its words. In reStructuredText, none may move into another."""
    if match["inner"]:
        return match["open"], match["close"], match["inner"].count("`") + match["inner"].count("|")
    return "literal" * bool(match["literal"]), match[0], 0


def _set_apart(parts: Parts) -> Iterator[str | Code]:
    """With a space wherever a neighbour would become part of a placeholder, or hide markup."""

    def needs_space(part: str | Code, inner_side: str) -> bool:
        if isinstance(part, str) or part.kind in (inner_side, "cut", "break"):
            return False
        return bool(regex.search(r"[`*|]|[\d_]$|^\$\w", part.original))

    yield from parts[:1]
    for left, right in itertools.pairwise(parts):
        end, start = segments.joined([left])[-1:], segments.joined([right])[:1]
        is_inside = getattr(left, "kind", "") == "open" or getattr(right, "kind", "") == "close"
        if not is_inside and (
            (needs_space(left, "open") and not regex.match(_AFTER, start) and end != " ")
            or (needs_space(right, "close") and not regex.search(f"{_BEFORE}$", end))
        ):
            yield " "
        yield right
