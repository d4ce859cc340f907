"""The format strings of gettext's flags: what a directive looks like, and how text is escaped.

A translation passes `msgfmt --check-format` if it has exactly its source's directives, and those
that are filled by position in the same order. So a pattern here only has to find where a directive
ends, not what it means. It must also match each sign that would start a faulty one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import regex

_NOTHING = "(?!)"


class Format(NamedTuple):
    """A language of format strings.

    Attributes:
        directive: Matches one.
        doubled: The signs that text has to write twice.
        omissible: Matches a directive of the plural that msgfmt lets the singular leave out.
        untranslatable: Matches in a message that has to be left to a person.
    """

    directive: str
    doubled: str = ""
    omissible: str = "."
    untranslatable: str = _NOTHING

    def directives(self, text: str) -> list[str]:
        """Those of `text`: in their order if that matters, and else sorted."""
        found = regex.findall(f"{self.escape}|({self.directive})", text)
        found = list(filter(None, found))
        return found if any(map(is_positional, found)) else sorted(found)

    def may_stand_for(self, singular: str, plural: str) -> bool:
        """Whether `singular` has the directives of `plural`, or all but one that it may omit."""
        one, many = self.directives(singular), self.directives(plural)
        has_names = not any(is_positional(x) or regex.match(r"%\d+\$", x) for x in many)
        return one == many or any(
            one == many[:index] + many[index + 1 :]
            for index, directive in enumerate(many)
            if (has_names or index == len(many) - 1) and regex.match(self.omissible, directive)
        )

    @property
    def escape(self) -> str:
        """Matches a doubled sign."""
        return "|".join(regex.escape(2 * sign) for sign in self.doubled) or _NOTHING


def _printf(modifiers: str = _NOTHING, own: str = _NOTHING, omissible: str = ".") -> Format:
    """`%`, flags, numbers and the language's `modifiers`, and then any one character."""
    directive = rf"{own}|%(?:{modifiers}|[-+ #\d$.*])*+(?s:.?)"
    return Format(directive, "%", omissible)


_NAME = r"\((?:[^()]|\([^()]*\))*+\)"
_C = r"[hlLqjzZtI'](?!<)|<(?=PRI)\w+"
APPLE_VARIABLE = r"%(?:\d+\$)?#@\w+@"
_BRACES = Format(r"\{(?:[^{}]|\{[^{}]*\})*+\}|\{", "{}")
_LISP = Format(r"~(?:[-+\d,#vV:@]|'.)*+(?:/[^/]*/|(?s:.?))", "~", omissible=_NOTHING)
_NUMBERED = Format(r"%(?s:.?)", "%")

FORMATS = {
    **dict.fromkeys(["c", "sh-printf"], _printf(_C)),
    "objc": _printf(_C, APPLE_VARIABLE),
    "python": _printf(f"[hlL]|{_NAME}", omissible=r"%\("),
    "java-printf": _printf("[<,(tT]"),
    "javascript": _printf("I"),
    **dict.fromkeys(["awk", "elisp", "modula2"], _printf("'")),
    "lua": _printf(omissible=_NOTHING),
    "librep": _printf(r"\^"),
    "tcl": _printf("[hl]"),
    "ruby": _printf(r"<[^<>]*>|\{[^{}]*", omissible=_NOTHING),
    "perl": _printf(r"I(?:32|64)?|[vhlLqV]"),
    "php": _printf("'.|l"),
    "object-pascal": _printf(":"),
    "gcc-internal": _printf("[qlwzt]", r"%<(?:[^%]|%[^<>])*+%>", omissible=".*[du]"),
    "gfc-internal": _printf("l", omissible=".*[du]"),
    "boost": _printf(r"[hlL'_=T]", r"%\d+%|%\|[^|]*\|"),
    "go": _printf(r"\[\d+\]"),
    "d": _printf(r"[,?:=]"),
    "ocaml": _printf("[lLn](?=[diuxXo])", "@."),
    **dict.fromkeys(["python-brace", "csharp", "c++", "rust"], _BRACES),
    # Apostrophes quote braces. The words of a choice have a syntax of their own.
    "java": Format(
        rf"{_BRACES.directive}|\}}|'(?=[^'{{}}]*[{{}}])[^']*'?",
        "'",
        untranslatable=r",\s*choice\s*,",
    ),
    "perl-brace": Format(r"\{[A-Za-z_]\w*\}"),
    **dict.fromkeys(["lisp", "scheme"], _LISP),
    "sh": Format(r"\$(?:\{[^{}]*\}|[A-Za-z0-9_]*)"),
    **dict.fromkeys(["smalltalk", "ycp"], _NUMBERED),
    "qt": Format(r"%L?\d\d?", omissible=_NOTHING),
    "qt-plural": Format("%L?n"),
    "kde": Format(r"%[1-9]\d*"),
    "kde-kuit": Format(r"%[1-9]\d*|<[^<>]*>|<|\]\]>|&#?[\w.:-]*;"),
}
# Other tools' flags, whose placeholders are among those that any message is searched for.
_COMMON = ("angularjs", "elixir", "es", "icu-message", "laravel", "vue")
_UNKNOWN = Format(_NOTHING, untranslatable=r"[%$@#~^\\{}<>|\[\]]")


def formats_of(flags: Iterable[str]) -> list[Format]:
    """Those that the flags of a PO message name, such as `c-format`."""
    found = (regex.fullmatch("(?!no-|impossible-)(?:possible-)?(.+)-format", x) for x in flags)
    names = sorted({match[1] for match in found if match}.difference(_COMMON))
    return [FORMATS.get(name, _UNKNOWN) for name in names]


def is_positional(placeholder: str) -> bool:
    """Whether a program fills it by its place among the others, and not by a name or a number."""
    named = r"%(?:\d+\$|\(\w+\)|<\w+>\w|\{|L?\d+%?$|L?n$|\w{3,}%$)"
    return bool(regex.match(rf"(?!{named})%|~|\{{[:!}}]", placeholder))
