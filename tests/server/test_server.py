"""`serve`: the API on loopback, its limits, HTML, batches, attention and the process."""

import asyncio
import concurrent.futures
import html
import json
import os
import re
import signal
import socket
import subprocess
import types

import numpy as np
import pytest
import requests
from helpers import COMMAND, FIXTURES, MODEL, PHRASES
from hypothesis import given
from hypothesis import strategies as st
from libretranslatepy import LibreTranslateAPI
from lxml.html import fragment_fromstring
from servers import WAIT, busy, connect, echo, post, serving

import keras_transformer as kt
from keras_transformer.server.batcher import BATCH_SENTENCES, Batcher
from keras_transformer.server.languages import Direction, Languages
from keras_transformer.server.service import Service
from keras_transformer.server.word_attention import word_attention


@pytest.fixture(scope="module")
def url(translator):
    """English to Chinese by a real model, and to "German" by one that changes nothing."""
    services = {
        ("en", "zh"): Service(translator),
        ("en", "de"): Service(echo(), glossary={"cat": "Katze & <Co>"}),
    }
    with serving(services) as address:
        yield address


def test_libretranslates_client_works_unchanged(url, translator):
    client = LibreTranslateAPI(url, api_key="unused")
    assert [client.translate(PHRASES[0], "en", "zh")] == translator.translate(PHRASES[:1])
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["zh", "de"]},
        {"code": "zh", "name": "Chinese", "targets": []},
        {"code": "de", "name": "German", "targets": []},
    ]


def test_each_kind_of_body_gives_the_same(url):
    fields = {"q": "Grüße & 1+1=2%", "source": "en", "target": "de", "alternatives": "0"}
    bodies = [
        {"json": fields},
        {"data": fields},
        {"params": fields},
        {"files": {name: (None, value) for name, value in fields.items()}},
        {"data": json.dumps(fields).encode("utf-8-sig")},
        {
            "data": json.dumps(fields),
            "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        },
    ]
    for body in bodies:
        assert requests.post(f"{url}/translate", **body).json() == {"translatedText": fields["q"]}
    answer = requests.post(f"{url}/translate", data=fields | {"q": ["One", "Two"]})
    assert answer.json() == {"translatedText": ["One", "Two"]}


def test_lists_paragraphs_and_alternatives(url, translator):
    sentences = ["Tom will sing at home on Friday.", "We bought six tickets for ten euros."]
    a, b = translator.translate(sentences)
    answer = post(url, ["{} {}\r\n\r\n  {}\n".format(*sentences, sentences[0]), ""], "zh").json()
    assert answer["translatedText"][0].replace("。 ", "。") == f"{a}{b}\r\n\r\n  {a}\n"
    assert answer["translatedText"][1] == ""

    [found] = translator.translate_n_best(sentences[:1], 4)
    best, *others = dict.fromkeys(text for text, _ in found)
    others = [text for text in others if not re.search(r"\d", text)]  # as the best has no number
    expected = {"translatedText": best, "alternatives": others[:2]}
    assert post(url, sentences[0], "zh", alternatives=2).json() == expected
    answer = post(url, ["xxxx", "7"], source="auto", alternatives=1).json()
    assert [len(x) for x in answer["alternatives"]] == [1, 0]
    assert [x["language"] for x in answer["detectedLanguage"]] == ["en"] * 2


def test_a_sentence_over_the_models_limit_comes_back_whole(url):
    with pytest.warns(UserWarning, match="in pieces"):
        assert post(url, "in " * 999).json() == {"translatedText": "in " * 999}


def test_a_repeated_sentence_is_searched_once(monkeypatch):
    translator, counts = echo(), []
    search = translator.engine.search
    monkeypatch.setattr(
        translator.engine, "search", lambda *x, **_: counts.append(len(x[1])) or search(*x)
    )
    with serving({("en", "de"): Service(translator)}) as url:
        assert post(url, text := "Yes.\nNo.\n" * 999).json() == {"translatedText": text}
    assert counts == [2]


def test_concurrent_callers_each_get_their_own(url):
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        texts = [f"Text {i}." for i in range(100)]
        assert list(pool.map(lambda q: post(url, q).json()["translatedText"], texts)) == texts


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"q": ""}, "missing q"),
        ({"q": ["a", 5]}, "q parameter"),
        ({"q": "\ud800"}, "Unicode"),
        ({"q": "a" * 20_001}, "(20001) exceeds text limit (20000)"),
        ({"q": ["a"] * 1001}, "(1001) exceeds"),
        ({"source": None}, "missing source"),
        ({"source": ["en"]}, "source parameter"),
        ({"target": "fr"}, "en to fr is not supported"),
        ({"format": "pdf"}, "pdf format"),
        ({"alternatives": "many"}, "not a number"),
        ({"alternatives": 11}, "<= 10"),
    ],
)
def test_a_bad_field_is_named(url, fields, cause):
    answer = post(url, **{"q": "Hello"} | fields)
    assert answer.status_code == 400 and cause in answer.json()["error"]


@pytest.mark.parametrize(
    ("body", "kind", "status"),
    [
        (b"{", "application/json", 400),
        (b"[1]", "application/json", 400),
        pytest.param(b"[" * 100_000, "application/json", 400, id="nested"),
        (b'{"q": "\xe4"}', "application/json", 400),
        (b"q=\xe4&source=en&target=de", "application/x-www-form-urlencoded", 400),
        (b"q=%E4&source=en&target=de", "application/x-www-form-urlencoded", 400),
        (b"q", "multipart/form-data", 400),
        (b"q", "multipart/form-data; boundary=x", 400),
        pytest.param(b" " * 340_001, "application/json", 413, id="large"),
    ],
)
def test_a_bad_body_gets_the_error_form(url, body, kind, status):
    answer = requests.post(f"{url}/translate", body, headers={"Content-Type": kind})
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert post(url, "Fine").json() == {"translatedText": "Fine"}


def test_other_routes_get_the_error_form(url):
    for route, status in (("nothing", 404), ("translate", 405)):
        answer = requests.get(f"{url}/{route}")
        assert (answer.status_code, list(answer.json())) == (status, ["error"])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["q", "source", "format", "alternatives"]), JSON))
def test_no_value_of_a_field_is_the_servers_fault(url, fields):
    answer = post(url, **{"q": "Hello"} | fields)
    assert ("error" in answer.json(), answer.status_code) in ((False, 200), (True, 400))


def test_codes_match_across_case_and_region():
    languages = Languages([Direction(*x.split()) for x in ("en pt-BR", "en pt-PT", "de en")])
    assert languages.choose("EN-us", "pt_br") == ("en", "pt-BR")
    assert languages.choose("deu", "en-GB") == ("de", "en")
    with pytest.raises(kt.InputError, match="exactly"):
        languages.choose("en", "pt")
    with pytest.raises(kt.InputError, match="not supported"):
        languages.choose("en", "pt-AO")


def test_overload_is_answered_while_the_model_is_busy():
    with busy(requests=1) as url:
        second, health = post(url, "Second"), requests.get(f"{url}/health").json()
    assert (second.status_code, second.headers["Retry-After"]) == (429, "1")
    assert (health["status"], health["requests"]) == ("ok", 1)


def gather(*jobs, cancelled=()):
    """The results of jobs that all arrive at once, and the batches that were made of them."""
    batches = []

    def function(sentences, kind):
        batches.append(sentences)
        if "poison" in sentences:
            raise RuntimeError("poison")
        return [f"{kind}:{sentence}" for sentence in sentences]

    async def main():
        batcher = Batcher(function, lanes=1)
        tasks = [asyncio.create_task(batcher.run(*job)) for job in jobs]
        await asyncio.sleep(0)
        for index in cancelled:
            tasks[index].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(main()), batches


def test_requests_share_batches_and_take_turns():
    _, batches = gather((["long"] * 500, 0), (["a"], 0), (["other kind"], 1), (["b"], 0))
    assert batches[0] == ["long", "a", "b", *["long"] * (BATCH_SENTENCES - 3)]
    assert batches[1] == ["other kind"]


def test_a_request_that_fails_or_leaves_harms_no_other():
    jobs = (["a"], 0), (["b", "poison"], 0), (["gone"], 0), (["c"], 0)
    (a, failed, _, c), batches = gather(*jobs, cancelled=[2])
    assert (a, c) == (["0:a"], ["0:c"]) and isinstance(failed, RuntimeError)
    assert "gone" not in sum(batches, [])


@given(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 2)), max_size=8))
def test_each_job_gets_its_results_in_order(sizes):
    jobs = [([f"{j}.{i}" for i in range(n)], kind) for j, (n, kind) in enumerate(sizes)]
    results, batches = gather(*jobs)
    assert results == [[f"{kind}:{x}" for x in sentences] for sentences, kind in jobs]
    assert sum(map(len, batches)) == sum(n for n, _ in sizes)


PAGE = """<!DOCTYPE html>
<TITLE>A cat</TITLE><style>p > b {}</style><script>if (a<b) cat("</p>")</script>
<p class='x' title="a > cat">The <a href="?a=1&amp;b=2">cat</a> runs <code>cat &lt; f</code>.
Fish &amp; chips<br/>&lt;b&gt; &lt;1&gt; {2} <!-- cat --></p>
<pre>cat  <pre>cat</pre> cat</pre><div translate="no"><div>cat</div>cat</div><td>&#49;&nbsp;</td>"""


def test_html_keeps_its_markup_and_escapes_its_text(url):
    expected = PAGE
    for place in ("A cat<", ">cat</a"):
        expected = expected.replace(place, place.replace("cat", "Katze &amp; &lt;Co&gt;"))
    assert post(url, PAGE, format="html").json() == {"translatedText": expected}


def test_a_closing_tag_stays_with_its_sentence(url):
    text = "<b>A girl sings.</b> <i>A boy reads.</i>"
    assert post(url, text, format="html").json() == {"translatedText": text}


WORDS = st.lists(
    st.sampled_from(["Tom", "sings.", "&", "<b>", "<1>", "{1}", "é", "%s"]), min_size=1
)
FRAGMENTS = st.recursive(
    WORDS.map(lambda words: html.escape(f" {' '.join(words)} ")) | st.just("<img src='a>'>"),
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag} id=x>{''.join(parts)}</{tag}>",
        st.sampled_from(["div", "b", "span", "code"]),
        st.lists(inner, max_size=4),
    ),
    max_leaves=20,
)


@given(FRAGMENTS)
def test_html_keeps_its_tree_and_its_characters(url, source):
    def read(text):
        root = fragment_fromstring(text, create_parent="div")
        characters = sorted("".join(root.text_content().split()))
        code = sorted(x.text_content() for x in root.iter("code"))
        for element in list(root.iter("code")):  # it counts as a word, which may move
            element.drop_tree()
        return [(x.tag, dict(x.attrib), len(x)) for x in root.iter()], characters, code

    assert read(post(url, source, format="html").json()["translatedText"]) == read(source)


def test_attention_between_words(url, translator):
    text = "Tomorrowland will sing, Tom."
    answer = post(url, f"{text} Another sentence.", "zh", "attention").json()
    assert answer["source"] == ["Tomorrowland", "will", "sing", ",", "Tom", "."]
    assert "".join(answer["target"]) == translator.translate([text])[0].replace(" ", "")
    assert np.shape(answer["weights"]) == (len(answer["target"]), 6)
    np.testing.assert_allclose(np.sum(answer["weights"], axis=1), 1, atol=0.01)
    assert post(url, text, "de", "attention").status_code == 400


def test_attention_is_that_of_the_first_translated_sentence(url, translator):
    expected = post(url, "Tom sings.", "zh", "attention").json()
    for first in ("https://example.org/a", "1."):
        assert post(url, f"{first}\nTom sings.", "zh", "attention").json() == expected
        assert post(url, first, "zh", "attention").status_code == 400
        with pytest.raises(kt.InputError, match="no words to translate"):
            translator.attention(first)


@pytest.mark.parametrize(
    "words",
    [
        "The naïve Tom pays 5 € €",
        "TOM WILL SING ON FRIDAY",
        "Tom’s cafe\u0301 has 8.4 👍🏽 at https://example.org/a/path/that/is/long today",
    ],
)
def test_attention_has_the_words_as_typed(url, translator, words):
    answer = post(url, words, "zh", "attention").json()
    assert answer["source"] == words.split() and all(np.sum(answer["weights"], axis=0) > 0)
    assert "".join(answer["target"]) == translator.attention(words).translation.replace(" ", "")


def test_attention_has_a_tag_as_a_word_of_its_own(url):
    answer = post(url, "Tom <b>sings</b>", "zh", "attention").json()
    assert answer["source"] == ["Tom", "<b>", "sings", "</b>"]


def test_a_words_weight_is_that_of_its_pieces():
    source = [" na", "ï", None, "ve", " ", "€", None, None, " Katze", ""]
    weights = np.arange(10.0)
    maps = types.SimpleNamespace(
        source_texts=source, target_texts=[" a"], translation="A", cross=weights[None, None, None]
    )
    found = word_attention("NAÏVE € dog", maps)
    assert (found["source"], found["target"]) == (["NAÏVE", "€", "dog"], ["A"])
    np.testing.assert_allclose(found["weights"], [[6 / 32, 18 / 32, 8 / 32]], atol=0.001)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "nowhere is not a model folder"),
        ("M M", "does not say its languages"),
        ("M --source-language en", "does not say its languages"),
        ("M M --source-language en --target-language de", "Two models"),
        ("M --source-language en --source-language de", "once for each"),
        ("M --source-language en --target-language d/e", "no language code"),
        ("M --allow-origin example.org", "a scheme and a host"),
        ("M --port TAKEN", "another --host or --port"),
    ],
)
def test_a_mistake_is_refused_before_a_model_is_loaded(refused, monkeypatch, arguments, cause):
    monkeypatch.setattr(kt.Translator, "load", None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        names = {"M": MODEL, "TAKEN": taken.getsockname()[1]}
        assert cause in refused("serve", *(names.get(x, x) for x in arguments.split()))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(MODEL, marks=pytest.mark.slow, id="keras"),
        pytest.param(FIXTURES / "v1" / "ctranslate2", marks=pytest.mark.peers, id="ctranslate2"),
    ],
)
def test_sigterm_finishes_a_request_that_has_begun(model):
    if model != MODEL:
        pytest.importorskip("ctranslate2")
    body = json.dumps({"q": "May 4, 2026", "source": "en", "target": "zh"}).encode()
    head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with subprocess.Popen(
        [*COMMAND, "serve", model, "--port=0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(x for x in process.stderr if x.startswith("Listening")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with connect(url) as caller, caller.makefile("rb") as reply:
                caller.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert b"100 Continue" in reply.readline()
                expected = post(url, "May 4, 2026").content  # by now the first one is being read
                process.send_signal(signal.SIGTERM)
                assert "Finishing" in process.stderr.readline()
                caller.sendall(body)
                answer = reply.read()
            assert b" 200 OK" in answer and answer.endswith(expected)
            assert (process.wait(WAIT), process.stderr.read()) == (0, "")
        finally:
            process.kill()
