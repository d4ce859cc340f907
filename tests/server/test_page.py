"""The page of `serve` in headless Chromium, at a desktop's and at a phone's width."""

import http.server
import os
import shutil
import threading

import numpy as np
import pytest
from servers import WAIT, echo, port_of, post, serving

from keras_transformer.server.origins import Origins
from keras_transformer.server.service import Service

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --disable-dev-shm-usage"
    ).split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [*flags, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


class Page:
    def __init__(self, browser, width):
        self.browser, self.run, self.width = browser, browser.execute_script, width

    def open(self, url):
        self.browser.get(url)
        self.until(lambda: self.texts("option") and self.texts("[aria-busy=false]"))

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """Those of the elements that are shown."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += (
            ".filter(x => x.localName == 'option' || x.checkVisibility({visibilityProperty: 1}))"
        )
        return self.run(f"{script}.map(x => x.textContent)", selector)

    def until(self, condition):
        from selenium.webdriver.support.ui import WebDriverWait

        WebDriverWait(self.browser, WAIT, 0.05).until(lambda _: condition())

    def type(self, text):
        self.run("document.getElementById('text').value = arguments[0]", text[:-1])
        self.find("#text").send_keys(text[-1])

    def translate(self, text):
        self.type(text)
        self.until(lambda: self.texts("[aria-busy=false]"))


@pytest.fixture(params=[(1280, 800), (360, 740)], ids=["desktop", "phone"])
def page(browser, request):
    width, height = request.param
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get_log("browser")
    yield Page(browser, width)
    browser.get("about:blank")


@pytest.fixture(scope="module")
def url(translator):
    with serving({("en", "zh"): Service(translator), ("en", "de"): Service(echo())}) as address:
        yield address


def test_translation_alternatives_and_attention(url, page):
    page.open(url)
    assert page.texts("option") == ["English → Chinese", "English → German"]
    page.translate(text := "Tom will <img src=x> sing on Friday.")
    answer = post(url, text, "zh", alternatives=3).json()
    assert page.texts("output") == [answer["translatedText"]]
    assert "<img src=x>" in answer["translatedText"]
    assert page.texts("#alternatives li") == answer["alternatives"]
    attention = post(url, text, "zh", "attention").json()
    assert page.texts("th[scope=col]") == attention["source"]
    assert len(page.texts("tbody td")) == np.size(attention["weights"]) > 0

    page.find("option:last-child").click()
    page.translate(text := "One <script>document.title = 1</script> two")
    assert page.texts("output") == [text] and page.browser.title == "Translate"
    assert not page.texts("#map") and page.run("return document.scripts.length") == 1
    loaded = page.run("return performance.getEntriesByType('resource')")
    assert loaded and all(entry["name"].startswith(url) for entry in loaded)
    assert not [entry for entry in page.browser.get_log("browser") if entry["level"] == "SEVERE"]

    page.translate("a" * 20_001)
    assert "exceeds text limit" in page.texts("#error")[0] and page.texts("output") == [""]


def test_the_map_is_of_the_first_translated_sentence_as_typed(url, page):
    page.open(url)
    for first in ("https://example.org", "1."):
        page.translate(first)
        assert page.texts("output") == [first] and not page.texts("#map, #error")
        page.translate(f"{first}\nThe naïve Tom pays 5 €.")
        assert page.texts("th[scope=col]") == "The naïve Tom pays 5 € .".split()


def test_the_labels_stay_while_the_map_scrolls(url, page):
    page.open(url)
    page.translate("Tom will sing at https://example.org/" + "long/" * 20 + " and in London" * 14)
    scroller = page.find("#scroller")
    assert page.run("arguments[0].scrollLeft = 9999; return arguments[0].scrollLeft", scroller) > 0
    label = page.run("return document.querySelector('th[scope=row]').getBoundingClientRect()")
    assert label["left"] == scroller.rect["x"] and label["width"] < scroller.rect["width"] / 2
    assert page.run("return document.documentElement.scrollWidth") <= page.width


def test_a_slow_server_shows_and_a_restarted_one_is_found_again(page):
    translator = echo()
    with serving({("en", "de"): Service(translator)}) as url:
        page.open(url)
        assert not page.texts("#busy")
        translator.engine.gate.clear()
        try:
            page.type("Slow")
            assert translator.engine.entered.wait(WAIT) and page.texts("#busy") == ["Translating…"]
        finally:
            translator.engine.gate.set()
        page.until(lambda: page.texts("output") == ["Slow"] and not page.texts("#busy"))
    page.type("Gone")
    page.until(lambda: "does not answer" in str(page.texts("#error")) and page.texts("#retry"))
    with serving({("en", "fr"): Service(echo())}, port=port_of(url)):
        page.until(lambda: page.texts("output") == ["Gone"] and not page.texts("#error, #retry"))
        assert page.texts("option") == ["English → French"]


class BadGateway(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(502)

    do_POST = do_GET


def test_a_proxys_error_page_becomes_a_plain_message(page):
    with serving() as url:
        page.open(url)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port_of(url)), BadGateway) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            page.type("Hello")
            message = "The server is not available (status 502). This page keeps trying."
            page.until(lambda: page.texts("#error") == [message])
        finally:
            proxy.shutdown()
    with serving(port=port_of(url)):
        page.run("document.getElementById('retry').click()")
        page.until(lambda: page.texts("output") == ["Hello"])


def test_only_an_allowed_page_reaches_the_server(browser, url):
    script = """
const [address, type, done] = arguments, fields = {q: "Hello", source: "en", target: "de"};
fetch(address, {method: "POST", headers: {"Content-Type": type}, body: JSON.stringify(fields)})
  .then((x) => x.json()).then((x) => done(x.translatedText), () => done(null));
"""
    browser.get(f"{url}/health")  # another port is another origin
    for allowed, expected in (([], None), ([url], "Hello")):
        translator = echo()
        with serving({("en", "de"): Service(translator)}, Origins(allowed)) as other:
            for kind in ("text/plain", "application/json"):
                assert browser.execute_async_script(script, f"{other}/translate", kind) == expected
        assert translator.engine.entered.is_set() == bool(allowed)
