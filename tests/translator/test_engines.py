"""A CTranslate2 export behind `Translator`, against the Keras model that it was made from."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, PHRASES, python, write_parallel
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions

EXPORT = FIXTURES / "v2" / "ctranslate2"
PLAIN = [text for text in PHRASES if not re.search(r"\d{3}", text)]  # no protected number
ODD = ["", f"  {PLAIN[0]} ", "👍", PLAIN[1].upper(), PLAIN[2].replace(" ", "\xad\xa0")]


def test_all_that_an_export_needs_imports_without_tensorflow():
    script = """
import sys
import keras_transformer as kt, keras_transformer.cli
kt.Translator, kt.evaluate, kt.robustness
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    python("-c", script)


@pytest.mark.parametrize("name", ["saved_model", "litert"])
def test_an_export_for_another_runtime_is_named(name):
    with pytest.raises(kt.InputError, match="for another runtime"):
        kt.Translator.load(FIXTURES / "v1" / name)


@pytest.fixture(scope="module")
def export():
    pytest.importorskip("ctranslate2")
    return kt.Translator.load(EXPORT)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    pytest.importorskip("ctranslate2")
    ours, folder = kt.Translator.load(FIXTURES / "v2" / "run"), tmp_path_factory.mktemp("ct2")
    ours.export(folder, "ctranslate2")
    return ours, kt.Translator.load(folder)


@pytest.mark.peers
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_commands_open_stored_exports_without_a_framework(version, export, tmp_path):
    folder, pairs = FIXTURES / version / "ctranslate2", kt.demo_pairs(20, seed=9)
    script = """
import sys
from keras_transformer.cli import main
folder, *files = sys.argv[1:]
assert main(["translate", folder]) == main(["evaluate", folder, *files, "--json"]) == 0
assert not {"tensorflow", "keras", "torch", "transformers"} & set(sys.modules)
"""
    files = write_parallel(tmp_path, pairs)
    line, scores = python("-c", script, folder, *files, input=pairs[0][0]).splitlines()
    assert [line] == kt.Translator.load(folder).translate([pairs[0][0]])
    assert json.loads(scores)["bleu"] > 80 and json.loads(scores)["accuracy"] is None
    model = kt.Translator.load(FIXTURES / version / "run").model
    assert kt.Translator.load(folder).max_seq_len == model.max_seq_len


@pytest.mark.peers
def test_both_engines_give_the_same_text_and_scores(engines):
    texts = [*PLAIN, *ODD]
    raw = {"prepare": False}  # these spoil results, and the engines place a retry's spans apart
    for options in ({}, raw | {"max_length": 3}, raw | {"prefixes": ["在伦敦，"] * len(texts)}):
        ours, theirs = (x.translate(texts, 1, **options) for x in engines)
        assert np.mean(np.array(ours) == theirs) > 0.9, options  # a near tie may fall either way
    ours, theirs = (x.translate_with_confidence(texts) for x in engines)
    same = [(a[1], b[1]) for a, b in zip(ours, theirs, strict=True) if a.text == b.text]
    assert len(same) > 0.9 * len(texts)
    np.testing.assert_allclose(*zip(*same, strict=True), atol=0.02)
    sides = list(zip(*kt.demo_pairs(20), ("", "五"), ("May", ""), strict=True))
    np.testing.assert_allclose(*(x.score(*sides) for x in engines), atol=0.05)


@pytest.mark.peers
def test_an_imported_models_export_has_its_tokenizer(export, tmp_path):
    ours = kt.Translator.load(FIXTURES / "v1" / "marian")
    ours.export(tmp_path, "ctranslate2")
    theirs, texts = kt.Translator.load(tmp_path), [f">>deu<< {x}" for x in PHRASES[:5]]
    assert theirs.tokenizer.encode(texts) == ours.tokenizer.encode(texts)
    assert len(theirs.translate(texts, max_length=4)) == 5


@pytest.mark.peers
def test_spans_glossary_and_long_lines(engines):
    text, glossary = "Tom will <b>sing</b> in Ys at https://a.org/x for %s.", {"Ys": "伊苏"}
    [result] = engines[1].translate([text], glossary=glossary)
    assert [result.count(x) for x in ("<b>", "</b>", "伊苏", "https://a.org/x", "%s")] == [1] * 5
    errors = []
    for translator in engines:
        with pytest.raises(kt.TooLongError) as caught:
            translator.translate(["Fine.", "in " * 5000])
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.peers
@given(st.lists(st.sampled_from([*PHRASES[:9], *ODD]) | st.text(max_size=30), max_size=6))
def test_an_output_keeps_to_the_limit_of_its_own_source(export, texts):
    """With this penalty the longest hypothesis wins, so a limit set by batch mates would show."""
    sources = [export.tokenizer.encode([text])[0] for text in texts]
    options = kt.DecodingOptions.for_translation(length_penalty=9, min_length=12)
    sequences = {"source": Sequences.of(sources)}
    found = export.engine.search(sequences, range(len(texts)), options, False)
    for source, [(ids, _)] in zip(sources, found, strict=True):
        assert 12 <= len(ids) <= 2 * len(source) + 10 if len(source) > 1 else not ids
        alone = export.engine.search({"source": Sequences.of([source])}, [0], options, False)
        assert ids == alone[0][0][0]


@pytest.mark.peers
def test_several_results_and_samples(export):
    [found] = export.translate_n_best(PLAIN[:1], 3)
    assert len(found) == 3 and found[0].score > found[1].score > found[2].score
    [drawn] = export.translate_n_best(PHRASES[:1], 20, sample=True, temperature=5.0)
    assert len(drawn) == 20 and len({text for text, _ in drawn}) > 1
    assert export.translate(PHRASES, sample=True, top_k=1) == export.translate(PHRASES, 1)


@pytest.mark.peers
@pytest.mark.parametrize(
    "flags", ["--sample --seed=1", "--no-early-stop", "--no-cache", "--xla", "--beam-size=4000"]
)
def test_an_option_that_the_engine_lacks_is_named(export, refused, tmp_path, flags):
    (tmp_path / "in").write_text("May 1")
    error = refused("translate", EXPORT, "--input", tmp_path / "in", *flags.split())
    assert flags.split()[-1].partition("=")[0] in error


@pytest.mark.peers
def test_what_needs_the_keras_model_says_so(export, refused, tmp_path, monkeypatch):
    assert "model folder" in refused("export", EXPORT, tmp_path / "again")
    assert "model folder" in refused("attention", EXPORT, "May", "--output", tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
    with pytest.raises(kt.InputError, match="shortlist"):
        export.translate(PHRASES, shortlist=export.make_shortlist(["五"]))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(RuntimeError, match="in each worker"):
        export.translate(PHRASES)


@pytest.mark.peers
@pytest.mark.parametrize("name", sorted(path.name for path in EXPORT.iterdir()))
def test_a_damaged_file_of_an_export_is_named(export, tmp_path, name):
    folder = shutil.copytree(EXPORT, tmp_path / "ct2")
    (folder / name).write_bytes((folder / name).read_bytes()[:-70])
    with pytest.raises(kt.InputError, match=name):
        kt.Translator.load(folder)


@pytest.mark.peers
@pytest.mark.parametrize("has_cublas", [True, False])
def test_an_export_runs_on_a_gpu_that_works(has_cublas, export, monkeypatch, recwarn):
    import ctranslate2

    real, used = ctranslate2.Translator, []

    class Pretending:
        def __init__(self, folder, device="cpu", **options):
            self.device, self.model = device, real(folder, **options)

        def translate_batch(self, *arguments, **options):
            if self.device == "cuda" and not has_cublas:
                raise RuntimeError("Library libcublas.so.12 is not found")
            used.append(self.device)
            return self.model.translate_batch(*arguments, **options)

    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2, "Translator", Pretending)
    assert kt.Translator.load(EXPORT).translate(PLAIN) == export.translate(PLAIN)
    assert set(used) == {"cuda" if has_cublas else "cpu"}
    assert any("libcublas" in str(x.message) for x in recwarn) != has_cublas


def test_damaged_weights_are_refused(export, translator, tmp_path):
    translator.export(tmp_path, "ctranslate2")
    assert kt.Translator.load(tmp_path).translate(PHRASES[:1])[0]
    weights = bytearray((tmp_path / "model.bin").read_bytes())
    weights[len(weights) // 2] ^= 1
    (tmp_path / "model.bin").write_bytes(weights)
    with pytest.raises(kt.InputError, match="model.bin is damaged .*checksum"):
        kt.Translator.load(tmp_path)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::keras_transformer.errors.FailedCheckWarning")
def test_an_export_searches_the_models_shortlist(tmp_path):
    ours = kt.Translator.load(FIXTURES / "v3" / "run")
    texts, whole = PLAIN, ours.translate(PLAIN, 1)
    ours.shortlist = ours.make_shortlist(whole[:12])
    ours.export(tmp_path, "ctranslate2")
    export, short = kt.Translator.load(tmp_path), ours.translate(texts, 1)
    assert export.translate(texts, 1) == short != whole
    prefixes = [text[:1] for text in whole]  # which lift it, here as in the live model
    assert export.translate(texts, 1, prefixes=prefixes) == ours.translate(
        texts, 1, prefixes=prefixes
    )
    assert export.score(texts, whole) == pytest.approx(ours.score(texts, whole), abs=0.02)
    assert export.translate(texts, 1) == short
    pieces = (tmp_path / "vmap.txt").read_text("utf-8").split()
    assert {ours.tokenizer.vocabulary[i] for i in ours.tokenizer.reserved_ids} < {*pieces}


@pytest.mark.peers
def test_an_exported_shortlist_may_have_a_tab(tmp_path):
    tokenizer = kt.Tokenizer.train(["ab\tcd ef"] * 9, 300)
    size, tab = tokenizer.vocab_size, tokenizer.vocabulary.index("\t")
    model = kt.Transformer(1, 16, 2, 16, size, size, output_bias=True)
    model.build()
    model.output_projection.bias.assign(50 * np.eye(size)[tab] + 99 * np.eye(size)[tab - 1])
    kt.Translator(model, tokenizer, shortlist=frozenset({tab, 20})).export(tmp_path, "ctranslate2")
    source = {"source": Sequences.of(tokenizer.encode(["ab"]))}
    options = DecodingOptions(max_length=2)
    [[(ids, _)]] = kt.Translator.load(tmp_path).engine.search(source, [0], options, False)
    assert ids == [tab, tab]
