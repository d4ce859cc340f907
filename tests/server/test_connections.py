"""`serve` against callers that are idle, slow, malformed, too large or foreign."""

import contextlib
import gzip
import http.client
import json
import logging
import subprocess
import sys

import pytest
import requests
from helpers import ROOT
from servers import WAIT, busy, connect, echo, post, serving

import keras_transformer as kt
from keras_transformer.server import app, connections
from keras_transformer.server.origins import Origins
from keras_transformer.server.service import Service

FIELDS = {"q": "Hello", "source": "en", "target": "de"}
POST = b"POST /translate HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
STALLED = {
    "silent": b"",
    "half a header": POST,
    "half a body": POST + b"Content-Length: 99\r\n\r\n{",
    "kept alive": HEALTH,
    "an unread body": HEALTH[:-2] + b"Content-Length: 99\r\n\r\n",
}


@pytest.fixture(scope="module")
def url():
    with serving(origins=Origins(["https://Example.org:443/"])) as address:
        yield address


def answer_on(caller):
    with contextlib.closing(http.client.HTTPResponse(caller)) as response:
        response.begin()
        return response.status, json.loads(response.read())


def test_more_stalled_callers_than_file_descriptors_keep_nobody_out():
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    script = """
import resource, sys, servers
from keras_transformer.server import app, connections
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
app.UPLOAD_SECONDS = connections.HEADER_SECONDS = connections.KEEP_ALIVE_SECONDS = 9999
with servers.serving() as url:
    print(url, flush=True)
    sys.stdin.read()
"""
    folders = [str(ROOT / "tests"), str(ROOT / "tests" / "server")]
    command = [sys.executable, "-c", f"import sys; sys.path += {folders}{script}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            for data in STALLED.values():
                with contextlib.ExitStack() as callers:
                    for _ in range(2000):
                        callers.enter_context(connect(url, data))
                    assert post(url, "Hello").json() == {"translatedText": "Hello"}
            assert process.communicate(timeout=WAIT) == ("", "")
        finally:
            process.kill()


def test_a_request_that_is_being_translated_is_not_displaced(monkeypatch):
    monkeypatch.setattr(connections, "SPARE_CONNECTIONS", 1)
    with busy(requests=1) as url, connect(url) as idle, connect(url, HEALTH) as newer:
        assert answer_on(newer)[1]["requests"] == 1 and idle.recv(1) == b""


def test_each_wait_for_a_caller_ends(url, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.5)
    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 1)
    monkeypatch.setattr(app, "UPLOAD_SECONDS", 1)  # longer than the headers may take
    silent, header, body, kept, _ = callers = [connect(url, x) for x in STALLED.values()]
    assert answer_on(kept)[0] == 200
    kept.sendall(POST)
    assert answer_on(body)[0] == 408
    assert silent.recv(1) == header.recv(1) == kept.recv(1) == b""
    for caller in callers:
        caller.close()


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"POST /translate?q=" + b"secret+" * 2000 + b" HTTP/1.1\r\n\r\n", 400, "over 8190 bytes"),
        (b"POST /translate?q=my secret HTTP/1.1\r\n\r\n", 400, "Percent-encode"),
        (POST + b"Cookie: " + b"secret" * 2000 + b"\r\n\r\n", 400, "over 8190 bytes"),
        (POST + b"Content-Length: secret\r\n\r\n", 400, "well-formed"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nsecret\r\n", 400, "Invalid request"),
        (POST + b"Origin: http://\xff.example\r\n\r\n", 403, "not allowed"),
        (b"\x16\x03\x01secret", 400, "well-formed"),
        (POST + b"Content-Length: 9000000000\r\n\r\nsecret", 413, "340000"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b"a" * 400_000, 413, "340000"),
    ],
    ids="URL space header length chunk origin TLS huge endless".split(),
)
def test_a_malformed_request_gets_json_and_is_not_logged(url, caplog, data, status, cause):
    with caplog.at_level(logging.INFO), connect(url, data) as caller:
        found, answer = answer_on(caller)
    assert found == status and cause in answer["error"] and "secret" not in answer["error"]
    assert not caplog.text


def test_a_packed_body_is_not_unpacked(url):
    body, headers = gzip.compress(json.dumps(FIELDS).encode()), {"Content-Encoding": "gzip"}
    assert requests.post(f"{url}/translate", body, headers=headers).status_code == 400


def test_a_fault_is_logged_without_the_text(caplog):
    translator = echo()
    translator.engine.search = lambda *_, **__: {}[text]
    with serving({("en", "de"): Service(translator)}) as url:
        assert post(url, text := "secret").status_code == 500
    assert "KeyError" in caplog.text and text not in caplog.text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "other.example", "X-Forwarded-For": "127.0.0.1"}, 403),
        ({"Host": "localhost.other.example:80", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://example.org"}, 403),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "LocalHost:5000", "Origin": "http://localhost:5000"}, 200),
        ({"Host": "[::1]:5000"}, 200),
        ({"Host": "host.docker.internal:5000"}, 200),
        ({"Origin": "moz-extension://0a1b"}, 200),
        ({"Host": "example.org"}, 200),  # these three come through a proxy
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://other.example", "X-Forwarded-For": "127.0.0.1"}, 200),
    ],
)
def test_a_foreign_page_is_refused(url, headers, status):
    headers = headers | {"Content-Type": "text/plain"}
    answer = requests.post(f"{url}/translate", json.dumps(FIELDS), headers=headers)
    assert answer.status_code == status and "Access-Control-Allow-Origin" not in answer.headers
    assert ("--allow-origin" in answer.text) == (status == 403)


def test_an_allowed_origin_gets_cors_headers(url):
    headers = {"Origin": "https://example.org"}
    for method, fields, status in (
        ("OPTIONS", None, 204),
        ("POST", FIELDS, 200),
        ("POST", {}, 400),
    ):
        answer = requests.request(method, f"{url}/translate", json=fields, headers=headers)
        assert answer.status_code == status
        assert answer.headers["Access-Control-Allow-Origin"] == headers["Origin"]


def test_beyond_loopback_any_name_is_the_servers_own():
    foreign = {"Host": "translator:5000", "Origin": "https://other.example"}
    assert Origins(loopback_name=None).refusal({"Host": "translator:5000"}) is None
    assert Origins(loopback_name=None).refusal(foreign)
    assert Origins(["*"]).refusal(foreign) is None
    with pytest.raises(kt.InputError, match="a scheme and a host"):
        Origins(["example.org"])
