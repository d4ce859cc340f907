"""The routes: LibreTranslate's own, health, attention and the page."""

import asyncio
import base64
import contextlib
import dataclasses
import hashlib
import importlib.resources
import json
import logging
import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import http, web
from aiohttp.typedefs import Handler

from keras_transformer.errors import InputError
from keras_transformer.server import descriptions
from keras_transformer.server.languages import Direction, Languages
from keras_transformer.server.origins import Origins
from keras_transformer.server.query import MOST_ALTERNATIVES, MOST_TEXTS, Limits, Query, texts_of
from keras_transformer.server.service import Answer, Service

UPLOAD_SECONDS = 30


class Api:
    """An aiohttp application, `app`, over a service for each direction."""

    def __init__(
        self, services: Mapping[Direction, Service], limits: Limits, origins: Origins
    ) -> None:
        self._services, self.limits, self._origins = services, limits, origins
        self._languages = Languages(list(services))
        languages = _always(self._languages.describe())
        settings = descriptions.settings(self._languages.directions[0], limits)
        self._page = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
        self._admitted: list[int] = []  # the size of each request that is being translated
        self._open_requests, self._is_closing = 0, False
        self.app = web.Application(middlewares=[self._guard], client_max_size=limits.body_bytes)
        self.app.add_routes(
            [
                web.get("/", self._show_page),
                web.get("/health", self._health),
                web.get("/languages", languages),
                web.post("/languages", languages),
                web.get("/frontend/settings", _always(settings)),
                web.get("/spec", _always(descriptions.spec())),
                web.post("/detect", self._detect),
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
        """Refuse foreign pages, and give every failure LibreTranslate's form."""
        self._open_requests += 1
        cors = self._origins.cors_headers(request.headers)
        try:
            if refusal := self._origins.refusal(request.headers):
                raise web.HTTPForbidden(text=refusal.encode(errors="replace").decode())
            if self._is_closing:
                raise web.HTTPServiceUnavailable(text="The server is shutting down")
            is_preflight = cors and request.method == "OPTIONS"
            response = web.Response(status=204) if is_preflight else await handler(request)
        except InputError as error:
            response = error_answer(str(error), 400)
        except web.HTTPError as error:
            response = error_answer(error.text or error.reason, error.status)
            response.headers.extend(
                {x: error.headers[x] for x in ("Allow", "Retry-After") if x in error.headers}
            )
        except Exception as error:  # its message may quote the text, so only its kind is logged
            frames = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger(__name__).error("A request failed:\n%s%r", frames, type(error))
            response = error_answer("Cannot translate text. See the server's log", 500)
        finally:
            self._open_requests -= 1
        response.headers.update(cors | {"Vary": "Origin", "X-Content-Type-Options": "nosniff"})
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
        limits = vars(self.limits) | {"texts": MOST_TEXTS, "alternatives": MOST_ALTERNATIVES}
        return web.json_response(
            {"status": "ok", "requests": len(self._admitted), "models": models, "limits": limits}
        )

    async def _detect(self, request: web.Request) -> web.Response:
        texts = texts_of(await self._read_fields(request), self.limits)
        with self._admit(texts):
            return web.json_response(await asyncio.to_thread(self._languages.detect, texts))

    async def _translate(self, request: web.Request) -> web.Response:
        query = Query.of(await self._read_fields(request), self.limits)
        with self._admit(query.texts):
            directions, detected = await self._choose(query)
            answers: dict[int, Answer] = {}
            for direction in dict.fromkeys(directions):
                rows = [row for row, x in enumerate(directions) if x == direction]
                part = dataclasses.replace(query, texts=[query.texts[row] for row in rows])
                answers.update(
                    zip(rows, await self._services[direction].translate(part), strict=True)
                )
        found = [answers[row] for row in sorted(answers)]
        columns: dict[str, list[Any]] = {"translatedText": [x.texts[0] for x in found]}
        if any(x.failed for x in found):
            columns["failedCheck"] = [x.failed for x in found]
        if query.alternatives:
            columns["alternatives"] = [x.texts[1:] for x in found]
        if detected:
            columns["detectedLanguage"] = detected
        return web.json_response(
            columns if query.is_list else {k: v[0] for k, v in columns.items()}
        )

    async def _attention(self, request: web.Request) -> web.Response:
        query = Query.of(await self._read_fields(request), self.limits)
        with self._admit(query.texts):
            [direction, *_], _ = await self._choose(query)
            return web.json_response(await self._services[direction].attention(query))

    async def _choose(self, query: Query) -> tuple[list[Direction], list[dict[str, Any]]]:
        """The direction for each text and, if the query names no source, what was detected."""
        if query.source != "auto":
            return [self._languages.choose(query.source, query.target)] * len(query.texts), []
        found = await asyncio.to_thread(self._languages.choose_by_texts, query.texts, query.target)
        return [direction for direction, _ in found], [detected for _, detected in found]

    @contextlib.contextmanager
    def _admit(self, texts: list[str]) -> Iterator[None]:
        size, limits = sum(map(len, texts)), self.limits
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
        if (size := request.content_length or 0) > self.limits.body_bytes:
            raise web.HTTPRequestEntityTooLarge(self.limits.body_bytes, size)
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


def error_answer(cause: str, status: int) -> web.Response:
    """A failure, in LibreTranslate's form."""
    return web.json_response({"error": cause}, status=status)


def _always(value: Any) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        return web.json_response(value)

    return answer
