"""`serve` as LibreTranslate's clients call it, and the detection of languages."""

import pytest
import requests
from libretranslatepy import LibreTranslateAPI
from servers import echo, post, serving

import keras_transformer as kt
from keras_transformer.server.languages import UNNAMED, Direction, Languages
from keras_transformer.server.service import Service

ENGLISH = "The children are playing football in the park this morning."
GERMAN = "Die Kinder spielen heute Morgen im Park Fußball."
FRENCH = "Les enfants jouent au football dans le parc ce matin."


@pytest.fixture(scope="module")
def url():
    """Two models to German, each of which marks its results."""
    services = {
        ("en", "de"): Service(echo(), glossary={"football": "from English"}),
        ("fr-CA", "de"): Service(echo(), glossary={"football": "from French"}),
    }
    with serving(services) as address:
        yield address


def languages(*pairs):
    return Languages([Direction(*pair.split()) for pair in pairs])


def test_libretranslatepy_detects(url):
    client = LibreTranslateAPI(url)
    for text, code in ((ENGLISH, "en"), (GERMAN, "de"), (FRENCH, "fr-CA")):
        assert client.detect(text)[0]["language"] == code
        assert 90 < client.detect(text)[0]["confidence"] <= 100
    assert client.detect("Hello World")[0]["language"] == "en"
    assert client.detect("Los niños juegan al fútbol en el parque.")[0]["language"] == "es"
    assert client.detect("123")[0]["confidence"] < 10


def test_discourse_detects_and_then_translates_html(url):
    [best, *_] = requests.post(f"{url}/detect", {"q": ENGLISH, "api_key": ""}).json()
    assert {best["language"], "de"} < {x["code"] for x in requests.get(f"{url}/languages").json()}
    form = {"q": "<p>football</p>", "source": best["language"], "target": "de", "format": "html"}
    answer = requests.post(f"{url}/translate", form | {"api_key": ""})
    assert answer.json() == {"translatedText": "<p>from English</p>"}


def test_dialect_checks_the_instance_and_reads_its_settings(url):
    spec = requests.get(f"{url}/spec").json()
    assert spec["info"]["title"] == "LibreTranslate"
    fields = {"q": "football", "source": "en", "target": "de"}
    for path, methods in spec["paths"].items():
        answer = requests.request(*methods, url + path, data=fields)
        assert answer.status_code == (400 if path == "/attention" else 200)
    settings = requests.get(f"{url}/frontend/settings").json()
    assert settings["charLimit"] == 20_000
    assert settings["language"]["target"] == {"code": "de", "name": "German"}
    assert settings["apiKeys"] is settings["keyRequired"] is settings["suggestions"] is False
    assert post(url, FRENCH, source="auto").json()["detectedLanguage"]["language"] == "fr-CA"


def test_mastodon_sends_a_list_of_html_with_no_source(url):
    link = '<a href="https://example.org/the/latest/news" class="mention hashtag with status">'
    texts = [f"{link}{FRENCH}</a>", ENGLISH, FRENCH, "football"]
    answer = post(url, texts, source="auto", format="html", api_key=None).json()
    assert [x["language"] for x in answer["detectedLanguage"]] == ["fr-CA", "en", "fr-CA", "fr-CA"]
    assert ["from French" in x for x in answer["translatedText"]] == [True, False, True, True]


@pytest.mark.parametrize(("q", "cause"), [("", "missing q"), ("a" * 20_001, "limit"), (5, "text")])
def test_detect_checks_its_text(url, q, cause):
    assert cause in post(url, q, route="detect").json()["error"]


def test_a_lone_source_is_taken_with_the_confidence_that_it_deserves():
    (first, fits), (second, unfit) = languages("en de").choose_by_texts([ENGLISH, FRENCH], "de")
    assert first == second == ("en", "de") and fits["confidence"] > 90 and unfit["confidence"] < 5


def test_what_detection_cannot_tell_is_not_guessed():
    for pairs in (("pt-BR en", "pt-PT en"), ("ss en", "de en")):
        with pytest.raises(kt.InputError, match="exactly"):
            languages(*pairs).choose_by_texts([GERMAN], "en")
    swati = "Bantfwana badlala ibhola epaki namuhla ekuseni."
    assert languages("ss en").detect([swati])[0] == {"confidence": 0, "language": "ss"}
    assert languages("ss en").detect([ENGLISH])[0]["language"] == "en"
    assert Languages([Direction(*UNNAMED)]).detect([GERMAN])[0]["language"] == "de"
