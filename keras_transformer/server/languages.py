"""Which model translates between which languages."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_transformer.errors import InputError, import_extra

UNNAMED = "source", "target"  # the codes of a lone model whose languages nobody has given


class Direction(NamedTuple):
    """The codes of a model's two languages."""

    source: str
    target: str


class Languages:
    """The direction of each model, and the choice among them for a request."""

    def __init__(self, directions: Sequence[Direction]) -> None:
        self.directions = list(directions)
        for code in (code for direction in directions for code in direction):
            if not re.fullmatch(r"[A-Za-z]{2,8}([-_][A-Za-z0-9]{1,8})*", code) or code == "auto":
                raise InputError(f"{code!r} is no language code, such as en, pt-BR or zh-Hant.")
        tags = [(_tag(source), _tag(target)) for source, target in directions]
        for source, target in tags:
            if tags.count((source, target)) > 1:
                raise InputError(f"Two models translate from {source} to {target}. Keep one.")

    def describe(self) -> list[dict[str, Any]]:
        """The answer of `/languages`."""
        codes = dict.fromkeys(code for direction in self.directions for code in direction)
        return [
            {
                "code": code,
                "name": _name(code),
                "targets": [target for source, target in self.directions if source == code],
            }
            for code in codes
        ]

    def choose(self, source: str, target: str) -> Direction:
        """The direction for a request's codes. One without a region stands for all regions."""
        if self.directions == [UNNAMED]:
            return self.directions[0]
        fits = {
            direction: _fit(target, direction.target)
            * (1 if source == "auto" else _fit(source, direction.source))
            for direction in self.directions
        }
        best = [direction for direction, fit in fits.items() if fit == max(fits.values()) > 0]
        if len(best) == 1:
            return best[0]
        offered = ", ".join(f"{a} to {b}" for a, b in best or self.directions)
        if best:
            raise InputError(f"Name the languages exactly, as none is detected. Offered: {offered}")
        raise InputError(f"{source[:40]} to {target[:40]} is not supported. Offered: {offered}")


def _tag(code: str) -> str:
    return code.lower().replace("_", "-")


def _fit(asked: str, offered: str) -> int:
    """2 for the same code, 1 if one only adds a region or script to the other, or else 0."""
    shorter, longer = sorted(map(_tag, (asked, offered)), key=len)
    return 2 if shorter == longer else int(longer.startswith(f"{shorter}-"))


def _name(code: str) -> str:
    babel = import_extra("babel", "serve")
    try:
        return babel.Locale.parse(code.replace("-", "_")).get_display_name("en")
    except (ValueError, babel.UnknownLocaleError):
        return babel.Locale("en").languages.get(code, code)
