"""Holding connections, so that callers who send nothing cannot keep others out."""

import asyncio
import socket
import sys
from typing import Any

from aiohttp import http_exceptions, web
from aiohttp.typedefs import Handler

from keras_transformer.server.app import error_answer

HEADER_SECONDS = 10  # for a new connection's first request
KEEP_ALIVE_SECONDS = 75  # for each further one. nginx keeps its own connections for 60
LONGEST_LINE = 8190  # bytes, of a URL or a header
SPARE_CONNECTIONS = 1000  # beside those of the requests that are being translated


class Connection(web.RequestHandler):
    """One caller's. aiohttp's own would log, and send back, the text of a malformed request."""

    def __init__(self, server: web.Server, others: dict["Connection", None]) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            max_line_size=LONGEST_LINE,
            max_field_size=LONGEST_LINE,
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
        )
        self.request: web.Request | None = None
        self._open = others

    @property
    def waits_for_caller(self) -> bool:
        """Whether it is idle, or its request has not arrived whole."""
        return self.request is None or not self.request.content.is_eof()

    def drop(self) -> None:
        """Close it, even if the caller has not read all."""
        self._open.pop(self, None)
        self._socket.abort()

    def connection_made(self, transport: Any) -> None:
        self._socket: asyncio.Transport = transport  # aiohttp forgets it before it has closed
        self._open[self] = None
        self.deadline = asyncio.get_running_loop().call_later(HEADER_SECONDS, self.drop)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.deadline.cancel()
        self._open.pop(self, None)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        cause = "it is not well-formed HTTP. Percent-encode a text in the URL, or"
        if isinstance(exc, http_exceptions.LineTooLong):
            cause = f"the URL or a header is over {LONGEST_LINE} bytes. If that is the text,"
        response = error_answer(f"Invalid request: {cause} send it in the body", status)
        response.force_close()
        return response

    def log_exception(self, *args: Any, **options: Any) -> None:
        """What gets here is the caller's fault. `Api` logs the server's own."""


class Connections:
    """Accepts connections. At the limit, a new one displaces that which has waited longest.

    Args:
        requests: The most that are translated at once.
    """

    def __init__(self, requests: int) -> None:
        self.limit = requests + SPARE_CONNECTIONS
        if sys.platform != "win32":
            import resource

            files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            if files != resource.RLIM_INFINITY:
                self.limit = min(self.limit, files * 3 // 4)  # the process needs some itself
        self._open: dict[Connection, None] = {}  # in the order of their last use

    async def accept(self, listener: socket.socket, server: web.Server) -> None:
        """Go on until cancelled. asyncio's own loop has no limit, and logs each failure."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                caller, _ = await loop.sock_accept(listener)
                while len(self._open) >= self.limit and not self._drop_one():
                    await asyncio.sleep(0.05)
                await loop.connect_accepted_socket(lambda: Connection(server, self._open), caller)
            except ConnectionError:  # the caller has left already
                continue
            except OSError:  # out of file descriptors all the same
                self._drop_one()
                await asyncio.sleep(0.05)

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Note which connections are in use."""
        connection = request.protocol
        assert isinstance(connection, Connection)
        connection.deadline.cancel()
        connection.request = request
        self._note_use(connection)
        try:
            await asyncio.sleep(0)  # from Python 3.12, aiohttp runs pipelined requests in one go
            return await handler(request)
        finally:
            connection.request = None
            self._note_use(connection)

    def _note_use(self, connection: Connection) -> None:
        if connection in self._open:
            self._open[connection] = self._open.pop(connection)

    def _drop_one(self) -> bool:
        oldest = next((x for x in self._open if x.waits_for_caller), None)
        if oldest is not None:
            oldest.drop()
        return oldest is not None
