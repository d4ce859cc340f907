"""What LibreTranslate's clients read about a server before they use it."""

from typing import Any

from keras_transformer import __version__
from keras_transformer.server.languages import Direction, name_of
from keras_transformer.server.query import MOST_ALTERNATIVES, Limits

_TEXT = {"type": "string", "required": True}
_TEXTS = {"q": _TEXT | {"description": "A text or, in JSON, also a list of texts"}}
_QUERY = _TEXTS | {"source": _TEXT | {"description": "A language code, or auto"}, "target": _TEXT}
_OPTIONS = {
    "format": {"type": "string", "enum": ["text", "html"], "default": "text"},
    "alternatives": {"type": "integer", "maximum": MOST_ALTERNATIVES, "default": 0},
}
_ROUTES: list[tuple[str, str, dict[str, Any], str]] = [
    ("post", "/translate", _QUERY | _OPTIONS, "translatedText, and alternatives if asked for"),
    ("post", "/detect", _TEXTS, "A list of language and confidence, the likeliest first"),
    ("post", "/attention", _QUERY, "The source and target words of a sentence, and their weights"),
    ("get", "/languages", {}, "A list of code, name and targets"),
    ("get", "/frontend/settings", {}, "charLimit, the first pair of languages, and the features"),
    ("get", "/health", {}, "status, requests, models and limits"),
]


def spec() -> dict[str, Any]:
    """The answer of `/spec`, in Swagger 2.0. GNOME Dialect takes a server only with this title."""
    about = "LibreTranslate's API, as keras_transformer serves it. A body is a form or JSON."
    paths = {
        path: {
            method: {
                "parameters": [{"name": x, "in": "formData"} | fields[x] for x in fields],
                "responses": {"200": {"description": answer}, "default": {"description": "error"}},
            }
        }
        for method, path, fields, answer in _ROUTES
    }
    return {
        "swagger": "2.0",
        "info": {"title": "LibreTranslate", "description": about, "version": __version__},
        "consumes": ["application/x-www-form-urlencoded", "multipart/form-data"],
        "produces": ["application/json"],
        "paths": paths,
    }


def settings(first: Direction, limits: Limits) -> dict[str, Any]:
    """The answer of `/frontend/settings`."""
    sides = {side: {"code": x, "name": name_of(x)} for side, x in first._asdict().items()}
    return {
        "charLimit": limits.characters,
        "frontendTimeout": 500,  # milliseconds from a keystroke to a request
        "language": sides,
        "supportedFilesFormat": [],
    } | dict.fromkeys(("apiKeys", "keyRequired", "suggestions", "filesTranslation"), False)
