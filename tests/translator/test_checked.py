"""A result is checked, and is the same live, in a SavedModel and from a CTranslate2 export."""

import dataclasses
import json
import re

import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import MODEL, PHRASES
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer as kt

NUMBERS = st.one_of(
    st.integers(10, 10**7).map(str),
    st.builds("{}.{}".format, st.integers(0, 99), st.integers(1, 9)),
    st.builds("{}{}".format, st.sampled_from("$€£-"), st.integers(10, 999)),
)
NAME = st.text("abcdkxyz", min_size=2, max_size=6)
FORMS = ["{}.{}", "{}_{}", "@{}_{}", "#{}{}", "C:\\{}\\{}", "{{{}, {}}}", "$({}_{})", "%<{}{}>d"]
CODE = st.builds(str.format, st.sampled_from(FORMS), NAME, NAME)
OTHER = st.sampled_from(["•", "→", "±", "______", "[X0X]", "%#@days@", "Москва", "αβγ", "ひらがな"])
LINES = st.tuples(st.sampled_from(PHRASES), NUMBERS | CODE | OTHER, st.integers(0, 20))
PARAGRAPH = "Tom will sing at home on Friday. We will work in Paris on Monday."


@pytest.fixture(scope="module")
def served(translator, tmp_path_factory):
    translator.export(folder := tmp_path_factory.mktemp("served"))
    return tf.saved_model.load(str(folder))


@pytest.fixture(
    scope="module",
    params=[
        "live",
        pytest.param("savedmodel", marks=pytest.mark.slow),
        pytest.param("ctranslate2", marks=pytest.mark.peers),
    ],
)
def rate(request, translator, tmp_path_factory):
    """Gives each text's translation and confidence."""
    if request.param == "savedmodel":
        model = request.getfixturevalue("served")

        def call(texts):
            found = {name: x.numpy() for name, x in model(texts).items()}
            texts = map(bytes.decode, found["translation"])
            return list(zip(texts, found["confidence"], strict=True))

        return call
    if request.param == "ctranslate2":
        translator.export(folder := tmp_path_factory.mktemp("ct2"), "ctranslate2")
        translator = kt.Translator.load(folder)
    return lambda texts: translator.translate_with_confidence(texts, on_failure=len)


def occurrences(token, text):
    return len(re.findall(rf"(?<!\d){re.escape(token)}(?!\d)", text))


def test_each_token_comes_out_once_or_its_line_is_named(rate):
    named = []

    @settings(max_examples=12)
    @given(st.lists(LINES, min_size=25, max_size=25))
    def holds(lines):
        texts = []
        for phrase, token, place in lines:
            words = phrase.split()
            words.insert(place % len(words), token)
            texts.append(" ".join(words))
        for (_, token, _), text, (found, confidence) in zip(lines, texts, rate(texts), strict=True):
            named.append(confidence == 0)
            is_one_number = occurrences(token, text) == 1 and not re.search(r"\d \d{3}\b", text)
            if confidence and is_one_number and token.isdigit():  # "May" gives a number too
                assert occurrences(token, found.replace(",", "")) >= 1, (text, found)
            elif confidence and not token.isdigit():
                assert occurrences(token, found) == occurrences(token, text), (text, found)

    holds()
    assert sum(named) < 0.01 * len(named)


def test_a_line_of_several_sentences_gives_each_one_s_translation(rate):
    first, second = re.split("(?<=[.]) ", PARAGRAPH)
    [(whole, least), *parts] = rate([PARAGRAPH, first, second])
    assert whole == "".join(text for text, _ in parts)
    assert least == pytest.approx(min(confidence for _, confidence in parts), abs=1e-3)


def test_splitting_can_be_switched_off(translator, cli, tmp_path, monkeypatch):
    seen, encode = [], translator.tokenizer.encode
    monkeypatch.setattr(translator.tokenizer, "encode", lambda t, **o: seen.extend(t) or encode(t))
    monkeypatch.setattr(kt.Translator, "load", lambda _: translator)
    (tmp_path / "in").write_text(PARAGRAPH)
    cli("translate", MODEL, "--input", tmp_path / "in", "--no-split-sentences")
    assert seen[0] == PARAGRAPH


def test_alternatives_and_a_prefix_serve_several_sentences(translator):
    [found] = translator.translate_n_best([PARAGRAPH], 3)
    assert [found[0].text] == translator.translate([PARAGRAPH]) and len(set(found)) == 3
    [text] = translator.translate([PARAGRAPH], prefixes=["汤姆"])
    assert text.startswith("汤姆") and text.count("汤姆") == 1 and "巴黎" in text


@pytest.fixture
def strict(translator):
    """No translation is as long as it demands."""
    rules = dataclasses.replace(translator.preparation, length_ratio=9.0, length_tolerance=1.1)
    return kt.Translator(translator.model, translator.tokenizer, preparation=rules)


def test_what_still_fails_is_named_and_has_no_confidence(strict, cli, tmp_path, monkeypatch):
    with pytest.warns(kt.FailedCheckWarning, match="line 12[.]"):
        rated = strict.translate_with_confidence(["•", PHRASES[0]], first_row=10)
    assert [x.confidence for x in rated] == [1, 0] and rated[1].text
    assert kt.evaluate(strict, PHRASES[:3], ["x"] * 3)["failed_checks"] == 3

    monkeypatch.setattr(kt.Translator, "load", lambda _: strict)
    (tmp_path / "in").write_text(f"•\n{PHRASES[0]}\n")
    status, output, error = cli("translate", MODEL, "--input", tmp_path / "in")
    assert (status, output.count("\n")) == (0, 2) and "failed the check" in error
    assert error.strip().endswith("line 2.")

    (tmp_path / "a.md").write_text(page := f"{PHRASES[0]}\n")
    status, _, error = cli(
        "translate-file", MODEL, tmp_path / "a.md", "--output", tmp_path / "b.md"
    )
    assert "left untranslated: 1" in error and (tmp_path / "b.md").read_text() == page


@pytest.mark.slow
def test_a_saved_model_reports_a_failure_and_keeps_the_choice_not_to_split(strict, tmp_path):
    strict.export(tmp_path, beam_size=2, n_best=2, split_sentences=False)
    found = tf.saved_model.load(str(tmp_path))(["•", PARAGRAPH])
    assert found["confidence"].numpy()[:, 0].tolist() == [1, 0]
    [live] = strict.translate_n_best(
        [PARAGRAPH], 2, beam_size=2, split_sentences=False, on_failure=len
    )
    assert [x.decode() for x in found["translation"].numpy()[1]] == [x.text for x in live]
    assert not json.loads((tmp_path / "preparation.json").read_text("utf-8"))["split_sentences"]


def test_a_guessed_name_lowers_the_confidence(translator):
    text = "Tom will sing at Москва on Friday."
    [guessed] = translator.translate_with_confidence([text])
    [term] = translator.translate_with_confidence([text], glossary={"Москва": "Москва"})
    assert guessed.text == term.text and guessed.confidence == pytest.approx(term.confidence / 2)


def test_evaluate_splits_a_long_sentence_if_asked(translator):
    sources, targets = [PHRASES[0], "in Paris, " * 200], ["五月", "巴黎"]
    with pytest.raises(kt.TooLongError):
        kt.evaluate(translator, sources, targets)
    with pytest.warns(UserWarning, match="translated in pieces: line 2"):
        found = kt.evaluate(translator, sources, targets, too_long="split", beam_size=1)
    assert found["perplexity"] == kt.evaluate(translator, sources[:1], targets[:1])["perplexity"]
    assert len(found["translations"][1]) > 50


def test_a_shortlist_holds_only_for_the_weights_that_it_was_made_for(tmp_path):
    own = kt.Translator.load(MODEL)
    own.shortlist = tokens = own.make_shortlist(["五月"])
    own.model.compile("adam", kt.SmoothedCrossentropy())
    own.save(tmp_path / "before")
    assert own.shortlist == kt.Translator.load(tmp_path / "before").shortlist == tokens
    own.model.fit(kt.make_dataset(kt.demo_pairs(8), own.tokenizer).take(1), verbose=0)
    own.save(tmp_path / "after")
    assert own.shortlist is kt.Translator.load(tmp_path / "after").shortlist is None
    (tmp_path / "after" / "model.keras").replace(tmp_path / "before" / "model.keras")
    assert kt.Translator.load(tmp_path / "before").shortlist is None
