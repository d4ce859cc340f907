"""What each release stored must open in this one. The fixtures are never rewritten."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import FIXTURES, ROOT, python
from stored_classes import Gated, ScaledHeads

import keras_transformer as kt
from keras_transformer.interop.sentencepiece_files import write_sentencepiece_models
from keras_transformer.layers.dropout import Dropout

V1 = FIXTURES / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text("utf-8"))
MORE = json.loads((V1 / "expected_more.json").read_text("utf-8"))
V2 = FIXTURES / "v2"
SECOND = json.loads((V2 / "expected.json").read_text("utf-8"))
V3 = FIXTURES / "v3"
THIRD = json.loads((V3 / "expected.json").read_text("utf-8"))
IDS = np.array([[2, 5, 6, 0]])


@pytest.mark.parametrize("name", ["run", "marian"])
def test_model_folders(name):
    scores = kt.Translator.load(V1 / name).score(EXPECTED["sources"], EXPECTED["targets"])
    assert scores == pytest.approx(EXPECTED[name], abs=1e-3)


def test_the_sentencepiece_model_of_an_export_joins_every_piece(tmp_path):
    tokenizer = kt.Translator.load(V1 / "marian").tokenizer
    write_sentencepiece_models(tokenizer, tmp_path)
    written = sentencepiece.SentencePieceProcessor(str(tmp_path / "target.spm"))
    assert len(written) > len(
        sentencepiece.SentencePieceProcessor(model_proto=tokenizer.target_model)
    )
    ids = [i for i in range(tokenizer.vocab_size) if i != tokenizer.unk_id]
    assert [written.decode([tokenizer.vocabulary[i] for i in ids])] == tokenizer.decode([ids])


@pytest.mark.parametrize("name", ["transformer", "language_model"])
def test_keras_files(name):
    model, ids = keras.models.load_model(V1 / f"{name}.keras"), np.array([[2, 5, 6]])
    logits = model((ids, ids) if name == "transformer" else ids)
    np.testing.assert_allclose(logits[0, -1], EXPECTED[name], atol=1e-4)
    assert int(model.optimizer.iterations) == 3


@pytest.mark.slow
def test_keras_files_with_every_class_open_in_a_new_process():
    """They name modules that have moved since, and nothing has registered the classes yet."""
    script = """
import json, sys, keras, numpy as np, stored_classes
layers, model = (keras.models.load_model(f"{sys.argv[1]}/{n}.keras") for n in sys.argv[2:])
ids = np.array([[2, 5, 6, 0]])
compiled = [type(model.optimizer).__name__, int(model.optimizer.iterations), model.consistency]
print(json.dumps([[x.numpy()[0, 2].tolist() for x in (layers(ids), model((ids, ids)))], compiled]))
"""
    names = ["layers", "subclasses"]
    outputs, compiled = json.loads(python("-c", script, V1, *names, cwd=ROOT / "tests"))
    for output, name in zip(outputs, names, strict=True):
        np.testing.assert_allclose(output, MORE[name], atol=1e-4)
    assert compiled == ["BatchedMuon", 3, 1.0]


def test_a_weights_file():
    options = {"tie_embeddings": "none", "output_bias": True, "norm_first": True}
    model = kt.Transformer(1, 4, 2, 6, 12, 12, 16, **options)
    model.build()
    model.load_weights(V1 / "transformer.weights.h5")
    np.testing.assert_allclose(model((IDS, IDS))[0, 2], MORE["weights"], atol=1e-4)


def drop_as_that_release_did(self, x, seed):
    size, seed = tf.size(x), tf.cast(seed, tf.int32)
    words = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.int32)
    keep = tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size] >= int(self.rate * 2**16) - 2**15
    return x * tf.cast(tf.reshape(keep, tf.shape(x)), x.dtype) / (1 - self.rate)


@pytest.mark.slow
def test_a_run_with_a_users_classes_makes_the_step_that_its_release_made(tmp_path, monkeypatch):
    monkeypatch.setattr(Dropout, "drop", drop_as_that_release_did)  # from the stored seeds
    folder, expected = shutil.copytree(V1 / "adam_run", tmp_path / "run"), MORE["adam_run"]
    classes = {"attention_cls": ScaledHeads, "decoder_layer_cls": Gated}
    kt.train(kt.demo_pairs(100), folder, steps=3, **expected["options"], **classes)
    with open(folder / "training" / "log.csv") as file:
        *_, last = csv.DictReader(file)
    found = {name: float(last[name]) for name in expected["step_3"]}
    assert found == pytest.approx(expected["step_3"], abs=2e-3)
    assert norms_in(folder, 3) == pytest.approx(expected["norms_at_step_3"], rel=2e-2, abs=3e-4)


def norms_in(folder, step):
    with np.load(folder / "training" / f"checkpoint-{step:010d}.npz") as arrays:
        return sorted(np.linalg.norm(x) for name, x in arrays.items() if name != "state")


def test_a_model_folder_and_a_keras_file_of_format_2():
    translator = kt.Translator.load(V2 / "run")
    scores = translator.score(SECOND["sources"], SECOND["targets"])
    assert scores == pytest.approx(SECOND["scores"], abs=1e-3)
    assert translator.translate(SECOND["sources"], 1) == SECOND["translations"]
    model = keras.models.load_model(V2 / "frozen.keras")
    np.testing.assert_allclose(model((IDS, IDS))[0, 2], SECOND["frozen"], atol=1e-4)
    assert model.decoder.trainable_weights and not model.encoder.layers[0].trainable_weights


@pytest.mark.slow
def test_a_run_of_format_2_goes_on_with_its_optimisers_state(tmp_path):
    folder = shutil.copytree(V2 / "run", tmp_path / "run")
    kt.train(kt.demo_pairs(1000), folder, steps=601, **SECOND["options"])
    # Its release made this step on another batch, which moves the momenta a little.
    assert norms_in(folder, 601) == pytest.approx(SECOND["norms_after_a_step"], rel=0.3, abs=1e-5)


@pytest.mark.peers
def test_an_export_of_format_2_has_its_glossary():
    caller = ROOT / "examples" / "call_ctranslate2.py"
    output = python(caller, V2 / "ctranslate2", SECOND["sources"][0])
    # CTranslate2's search leaves the token out, so the term gets its place from the fallback.
    assert sorted(output.strip()) == sorted(SECOND["with_glossary"][0]) and "巴里" in output


def test_a_model_folder_of_format_3():
    translator = kt.Translator.load(V3 / "run")
    scores = translator.score(THIRD["sources"], THIRD["targets"])
    assert scores == pytest.approx(THIRD["scores"], abs=1e-3)
    assert translator.translate(THIRD["sources"], 1) == THIRD["translations"]


@pytest.mark.slow
def test_a_run_of_format_3_resumes(tmp_path):
    folder = shutil.copytree(V3 / "run", tmp_path / "run")
    kt.train(kt.demo_pairs(4000), folder, steps=1501, **THIRD["options"])
    assert norms_in(folder, 1501)[-5:] == pytest.approx(norms_in(V3 / "run", 1500)[-5:], rel=1e-2)


@pytest.mark.peers
def test_an_export_of_format_3():
    *found, last = kt.Translator.load(V3 / "ctranslate2").translate(THIRD["sources"], 1)
    assert found == THIRD["with_glossary"][:-1]
    assert last.count("巴里") == last.count("max_seq_len") == 1


@pytest.mark.parametrize("folder", [V1 / "run", V1 / "ctranslate2", V2 / "run", V2 / "ctranslate2"])
def test_an_older_format_gets_the_characters_of_its_vocabulary(folder):
    read = kt.Preparation.load(folder).source_of("Tom will sing 12 in Москва for €5")
    assert read.startswith("Tom will sing ") and "Москва" not in read and "€" not in read


def test_a_model_of_format_2_that_rewrites_numbers_still_reads_them(tmp_path):
    folder = shutil.copytree(V2 / "run", tmp_path / "run")
    stored = json.loads((folder / "preparation.json").read_text("utf-8"))
    (folder / "preparation.json").write_text(json.dumps(stored | {"copy_letterless": False}))
    rules = kt.Preparation.load(folder)
    assert rules.translate(["28.02.2026"], lambda _: ["2026-02-28"]) == ["2026-02-28"]


@pytest.mark.skipif(tf.__version__ < "2.22", reason="TensorFlow 2.22 wrote it")
def test_a_saved_model():
    served = tf.saved_model.load(str(V1 / "saved_model"))(EXPECTED["sources"])
    assert [text.decode() for text in served["translation"].numpy()] == MORE["translations"]


@pytest.mark.peers
@pytest.mark.parametrize("format", ["ctranslate2", "litert"])
def test_the_example_callers_read_an_export(format):
    output = python(ROOT / "examples" / f"call_{format}.py", V1 / format, *EXPECTED["sources"])
    assert output.splitlines() == MORE["translations"]
