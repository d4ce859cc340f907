"""Servers on loopback for the tests, and a model that changes nothing."""

import asyncio
import concurrent.futures
import contextlib
import os
import socket
import threading

import requests
from helpers import FIXTURES

import keras_transformer as kt
from keras_transformer.server import running
from keras_transformer.server.app import Api
from keras_transformer.server.languages import Direction
from keras_transformer.server.origins import Origins
from keras_transformer.server.query import Limits
from keras_transformer.server.service import Service
from keras_transformer.translator.engine import Engine

WAIT = 300  # seconds. Only a failing test waits that long
os.environ["no_proxy"] = f"127.0.0.1,localhost,{os.environ.get('no_proxy', '')}"


class Echo(Engine):
    """Gives each source back, and as a second result its first half. `gate` can hold it up."""

    name, max_seq_len = "echo", 200

    def __init__(self):
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()

    def search(self, sequences, rows, options, with_scores, alone=False):
        self.entered.set()
        assert self.gate.wait(WAIT)
        sources = map(sequences["source"].row, range(len(rows)))
        return [[(x, 0.0), (x[: len(x) // 2], -1.0)][: options.n_best] for x in sources]

    def teacher_forced(self, sources, targets):
        raise NotImplementedError


def echo():
    """With the rules for spans of a real model, but none that changes words."""
    preparation = kt.Preparation(case=False, reserved_tokens=True)
    return kt.Translator(Echo(), kt.Tokenizer.load(FIXTURES / "v2" / "run"), {}, preparation)


@contextlib.contextmanager
def serving(services=None, origins=None, port=0, **limits):
    """The URL of a server in a thread. By default it has `echo` for English to German."""
    services = services or {("en", "de"): Service(echo())}
    services = {Direction(*pair): service for pair, service in services.items()}
    api = Api(services, Limits(**limits), origins or Origins())
    listener, stop = running.bind("127.0.0.1", port), threading.Event()

    async def answer():
        async with running.answering(api, listener):
            await asyncio.to_thread(stop.wait)

    (thread := threading.Thread(target=asyncio.run, args=[answer()])).start()
    try:
        yield running.url_of(listener)
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def busy(**limits):
    """The URL of a server whose model is held up by one request until the block ends."""
    translator = echo()
    translator.engine.gate.clear()
    with (
        serving({("en", "de"): Service(translator)}, **limits) as url,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        try:
            first = pool.submit(post, url, "First")
            assert translator.engine.entered.wait(WAIT)
            yield url
        finally:
            translator.engine.gate.set()
        assert first.result().json() == {"translatedText": "First"}
        assert post(url, "Next").status_code == 200


def port_of(url):
    return int(url.rpartition(":")[2])


def connect(url, data=b""):
    caller = socket.create_connection(("127.0.0.1", port_of(url)), WAIT)
    caller.sendall(data)
    return caller


def post(url, q, target="de", route="translate", **fields):
    body = {"q": q, "source": "en", "target": target} | fields
    return requests.post(f"{url}/{route}", json=body, timeout=WAIT)
