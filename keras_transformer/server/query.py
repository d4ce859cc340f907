"""What a request to `/translate` asks for, in LibreTranslate's terms, and its limits."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self

from keras_transformer.errors import InputError

MOST_ALTERNATIVES = 10
MOST_TEXTS = 1000  # in one list


@dataclasses.dataclass(frozen=True)
class Limits:
    """What the server takes on.

    Attributes:
        characters: The most in one request.
        requests: The most that are translated or wait at once.
    """

    characters: int = 20_000
    requests: int = 256

    @property
    def body_bytes(self) -> int:
        """The largest body. An escaped character takes up to 12 bytes, in JSON as in a form."""
        return 12 * self.characters + 100 * MOST_TEXTS

    @property
    def waiting_characters(self) -> int:
        """The most of all requests together. No single one can fill the queue."""
        return 10 * self.characters


@dataclasses.dataclass(frozen=True)
class Query:
    """The checked fields of a request. `is_list` says whether `q` was one."""

    texts: list[str]
    is_list: bool
    source: str
    target: str
    format: str
    alternatives: int

    @classmethod
    def of(cls, fields: Mapping[str, Any], limits: Limits) -> Self:
        """Check `fields`. Those that mean nothing here, such as `api_key`, are ignored."""
        texts = texts_of(fields, limits)
        source, target = (_strings(name, fields.get(name))[0] for name in ("source", "target"))
        format = fields.get("format") or "text"
        if format not in ("text", "html"):
            raise InputError(f"{str(format)[:40]} format is not supported. Give text or html")
        alternatives = _count_alternatives(fields.get("alternatives") or 0)
        return cls(texts, isinstance(fields["q"], list), source, target, format, alternatives)


def texts_of(fields: Mapping[str, Any], limits: Limits) -> list[str]:
    """The one text or the several in `q`."""
    texts = _strings("q", fields.get("q"))
    for size, limit, unit in (
        (len(texts), MOST_TEXTS, "texts"),
        (sum(map(len, texts)), limits.characters, "characters"),
    ):
        if size > limit:
            raise InputError(
                f"Invalid request: request ({size}) exceeds text limit ({limit}), in {unit}"
            )
    return texts


def _strings(name: str, value: Any) -> list[str]:
    if not value:
        raise InputError(f"Invalid request: missing {name} parameter")
    values = value if name == "q" and isinstance(value, list) else [value]
    if not all(isinstance(x, str) and not re.search("[\ud800-\udfff]", x) for x in values):
        raise InputError(f"Invalid request: {name} parameter is not Unicode text")
    return values


def _count_alternatives(value: Any) -> int:
    try:
        count = max(0, int(value))
    except (ValueError, TypeError, OverflowError):
        raise InputError("Invalid request: alternatives parameter is not a number") from None
    if count > MOST_ALTERNATIVES:
        raise InputError(f"Invalid request: alternatives parameter must be <= {MOST_ALTERNATIVES}")
    return count
