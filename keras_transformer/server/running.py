"""Listening, until a signal says to finish."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from keras_transformer.errors import InputError
from keras_transformer.server.app import Api
from keras_transformer.server.connections import Connections


def bind(host: str, port: int) -> socket.socket:
    """Take the address, which is worth knowing to be free before the models are loaded."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=4096)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such host"
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Give another --host or --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    """Where `listener` is reached."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.asynccontextmanager
async def answering(api: Api, listener: socket.socket) -> AsyncIterator[None]:
    """Answer within the block. After it, close the port and finish the requests that have begun."""
    connections = Connections(api.limits.requests)
    api.app.middlewares.insert(0, connections.track)
    # A caller that hangs up cancels its handler, and so its place in the queue.
    runner = web.AppRunner(api.app, handler_cancellation=True)
    await runner.setup()
    assert runner.server is not None
    accepting = asyncio.create_task(connections.accept(listener, runner.server))
    try:
        yield
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        listener.close()
        await api.drain()  # aiohttp's own shutdown would stop reading a body that is on its way
        await runner.cleanup()


async def serve(api: Api, listener: socket.socket, say: Callable[[str], None]) -> None:
    """Answer until SIGTERM or SIGINT, and then finish what has begun. A second signal does not."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = signal.SIGTERM, signal.SIGINT
    with contextlib.suppress(NotImplementedError):  # Windows
        for number in signals:
            loop.add_signal_handler(number, stop.set)
    async with answering(api, listener):
        say(f"Listening on {url_of(listener)}")
        await stop.wait()
        for number in signals:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        say("Finishing the requests in flight.")
