"""The routes: LibreTranslate's `/translate` and `/languages`, health, and the page."""

import asyncio
import base64
import contextlib
import hashlib
import importlib.resources
import json
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import http, web
from aiohttp.typedefs import Handler

from keras_transformer.errors import InputError
from keras_transformer.server.languages import Direction, Languages
from keras_transformer.server.query import MOST_ALTERNATIVES, MOST_TEXTS, Limits, Query
from keras_transformer.server.service import Service

UPLOAD_SECONDS = 30


class Api:
    """An aiohttp application, `app`, over a service for each direction."""

    def __init__(self, services: Mapping[Direction, Service], limits: Limits) -> None:
        self._services, self._limits = services, limits
        self._languages = Languages(list(services))
        self._listing = self._languages.describe()
        self._page = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
        self._admitted: list[int] = []  # the size of each request that is being translated
        self._open_requests, self._is_closing = 0, False
        self.app = web.Application(middlewares=[self._guard], client_max_size=limits.body_bytes)
        self.app.add_routes(
            [
                web.get("/", self._show_page),
                web.get("/health", self._health),
                web.get("/languages", self._list_languages),
                web.post("/languages", self._list_languages),
                web.post("/translate", self._translate),
                web.post("/attention", self._attention),
            ]
        )

    async def drain(self) -> None:
        """Refuse further requests, and wait until those that have begun are answered."""
        self._is_closing = True
        while self._open_requests:
            await asyncio.sleep(0.05)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Give every failure LibreTranslate's form."""
        self._open_requests += 1
        try:
            if self._is_closing:
                raise web.HTTPServiceUnavailable(text="The server is shutting down")
            response = await handler(request)
        except InputError as error:
            response = _answer({"error": str(error)}, 400)
        except web.HTTPError as error:
            response = _answer({"error": error.text}, error.status)
            response.headers.extend(
                {x: error.headers[x] for x in ("Allow", "Retry-After") if x in error.headers}
            )
        except Exception:
            logging.getLogger(__name__).exception("A request to %s failed.", request.path)
            response = _answer({"error": "Cannot translate text. See the server's log"}, 500)
        finally:
            self._open_requests -= 1
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    async def _show_page(self, _: web.Request) -> web.Response:
        policy = ["default-src 'none'", "connect-src 'self'", "img-src data:"]
        for tag, code in re.findall(r"(?s)<(script|style)>(.*?)</\1>", self._page):
            digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
            policy.append(f"{tag}-src 'sha256-{digest}'")
        headers = {"Content-Security-Policy": "; ".join(policy)}
        return web.Response(text=self._page, content_type="text/html", headers=headers)

    async def _health(self, _: web.Request) -> web.Response:
        models = [x._asdict() | {"engine": service.engine} for x, service in self._services.items()]
        limits = vars(self._limits) | {"texts": MOST_TEXTS, "alternatives": MOST_ALTERNATIVES}
        return _answer(
            {"status": "ok", "requests": len(self._admitted), "models": models, "limits": limits}
        )

    async def _list_languages(self, _: web.Request) -> web.Response:
        return _answer(self._listing)

    async def _translate(self, request: web.Request) -> web.Response:
        query = Query.of(await self._read_fields(request), self._limits)
        direction = self._languages.choose(query.source, query.target)
        with self._admit(query):
            found = await self._services[direction].translate(query)
        columns: dict[str, list[Any]] = {"translatedText": [x.texts[0] for x in found]}
        if any(x.failed for x in found):
            columns["failedCheck"] = [x.failed for x in found]
        if query.alternatives:
            columns["alternatives"] = [x.texts[1:] for x in found]
        if query.source == "auto":  # nothing is detected: only one model has this target
            guess = {"confidence": 0, "language": direction.source}
            columns["detectedLanguage"] = [guess] * len(found)
        return _answer(columns if query.is_list else {k: v[0] for k, v in columns.items()})

    async def _attention(self, request: web.Request) -> web.Response:
        query = Query.of(await self._read_fields(request), self._limits)
        service = self._services[self._languages.choose(query.source, query.target)]
        with self._admit(query):
            return _answer(await service.attention(query))

    @contextlib.contextmanager
    def _admit(self, query: Query) -> Iterator[None]:
        size, limits = query.characters, self._limits
        is_full = sum(self._admitted) + size > limits.waiting_characters
        if is_full or len(self._admitted) >= limits.requests:
            raise web.HTTPTooManyRequests(
                text="Slowdown: the server is busy. Try again", headers={"Retry-After": "1"}
            )
        self._admitted.append(size)
        try:
            yield
        finally:
            self._admitted.remove(size)

    async def _read_fields(self, request: web.Request) -> dict[str, Any]:
        """Those of a JSON body, or else of a form and of the URL."""
        if (size := request.content_length or 0) > self._limits.body_bytes:
            raise web.HTTPRequestEntityTooLarge(self._limits.body_bytes, size)
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                if request.content_type == "multipart/form-data":
                    return _fields_of([*(await request.post()).items()])
                body = await request.read()
            is_form = request.content_type == "application/x-www-form-urlencoded"
            if body and (not is_form or body.startswith(b"{")):  # `curl -d` calls any body a form
                fields = json.loads(body)
            else:  # aiohttp's own parser would replace what is not UTF-8
                form = body.decode() or request.rel_url.raw_query_string
                fields = {**request.query} | _fields_of(parse_qsl(form, True, errors="strict"))
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"The body took over {UPLOAD_SECONDS} s") from None
        except _UNREADABLE:
            raise InputError("Invalid request: the body is not JSON or a form, in UTF-8") from None
        if not isinstance(fields, dict):
            raise InputError("Invalid JSON format: the body must be an object")
        return fields


def _fields_of(form: list[tuple[str, Any]]) -> dict[str, Any]:
    """In a form, a repeated `q` is a list."""
    texts = [value for name, value in form if name == "q"]
    return dict(form) | ({"q": texts} if len(texts) > 1 else {})


# What Python's and aiohttp's parsers raise at a body that is malformed, or nested without end.
_UNREADABLE = (
    ValueError,
    LookupError,
    RuntimeError,
    AssertionError,
    http.HttpProcessingError,
    web.RequestPayloadError,
)


def _answer(value: Any, status: int = 200) -> web.Response:
    return web.json_response(value, status=status)
