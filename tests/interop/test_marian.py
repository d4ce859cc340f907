"""Imported models against Hugging Face's own.

MARIAN_FULL_SIZE=SOURCE_FILE,TARGET_FILE runs the comparison at OPUS-MT's size on those sentences.
MARIAN_REAL_MODEL=FOLDER adds a test of real English-German weights.
"""

import dataclasses
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, python

import keras_transformer as kt

pytestmark = pytest.mark.peers
torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
marian_models = pytest.importorskip("marian_models")

FULL_SIZE = os.environ.get("MARIAN_FULL_SIZE")


@pytest.fixture(scope="module")
def pairs():
    """Real English sentences: by default those of the standard library's manual."""
    if FULL_SIZE:
        return list(kt.read_parallel(*FULL_SIZE.split(",")))
    from pydoc_data.topics import topics

    sentences = " ".join(" ".join(topics.values()).split()).split(". ")
    sentences = [
        f"{sentence}." for sentence in dict.fromkeys(sentences) if 20 < len(sentence) < 200
    ]
    return [(sentence, sentence.swapcase()) for sentence in sentences[:1000]]


@pytest.fixture(scope="module")
def original(tmp_path_factory, pairs):
    folder, config = tmp_path_factory.mktemp("marian") / "opus-mt-test", {}
    if FULL_SIZE:
        config = {"vocab_size": 65_001, "pieces": 2000, "d_model": 512, "init_std": 0.04}
        for side in ("encoder", "decoder"):
            config |= {f"{side}_layers": 6, f"{side}_attention_heads": 8, f"{side}_ffn_dim": 2048}
    return folder, *marian_models.make_marian(folder, pairs[:500], **config)


@pytest.fixture(scope="module")
def imported(original):
    return kt.Translator.from_pretrained(original[0])


def test_the_same_ids_in_python_and_in_the_graph(original, imported, pairs):
    sources, targets = map(list, zip(*pairs, strict=True))
    assert len(sources) >= 1000
    sources += [f">>deu<< {sources[0]}", "Ünseen 字 🙂", "a >>deu<< b", ""]
    theirs, ours = original[2], imported.tokenizer
    expected = theirs(sources).input_ids
    assert ours.encode(sources) == expected
    # Where two cuts of a run like "======" score the same, tensorflow-text may pick the other.
    in_graph = ours.in_graph().encode(tf.constant(sources)).to_list()
    different = [(a, b) for a, b in zip(in_graph, expected, strict=True) if a != b]
    assert len(different) <= (0 if FULL_SIZE else 20)
    assert all(sorted(a) == sorted(b) for a, b in different)
    expected = theirs(text_target=targets).input_ids
    assert ours.encode(targets, target=True) == expected
    assert ours.decode(expected) == theirs.batch_decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_the_same_logits_and_greedy_output(original, pairs, weights, cli, tmp_path):
    folder, model, tokenizer = original
    folder = shutil.copytree(folder, tmp_path / folder.name)
    if weights == "pytorch_model.bin":
        marian_models.use_pytorch_weights(folder, model)
    assert cli("import-hf", folder, tmp_path / "ours")[0] == 0
    ours = kt.Translator.load(tmp_path / "ours")
    assert ours.metadata == {"source": "opus-mt-test", "license": "cc-by-4.0"}

    sources, targets = map(list, zip(*pairs[:16], strict=True))
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    target_in = model.prepare_decoder_input_ids_from_labels(batch.pop("labels"))
    real = (target_in != tokenizer.pad_token_id).numpy()
    real[:, 0] = True
    with torch.no_grad():
        expected = model(**batch, decoder_input_ids=target_in).logits.numpy()
    logits = ours.model((batch.input_ids.numpy(), target_in.numpy())).numpy()
    np.testing.assert_allclose(logits[real], expected[real], atol=1e-4, rtol=0)

    never = [tokenizer.pad_token_id, tokenizer.unk_token_id]
    ids = model.generate(
        **batch, num_beams=1, max_new_tokens=12, min_new_tokens=1, suppress_tokens=never
    )
    expected = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert (
        ours.translate(sources, 1, max_length=12, prepare=False) == expected
        and len(set(expected)) > 1
    )


@pytest.mark.skipif(bool(FULL_SIZE), reason="the small model shows this")
def test_an_imported_model_is_like_any_other(imported, pairs, tmp_path):
    imported.save(tmp_path / "model")
    sources, targets = zip(*pairs[:8], strict=True)
    tuned = kt.train(
        pairs[8:],
        tmp_path / "tuned",
        valid_pairs=pairs[:8],
        init=tmp_path / "model",
        steps=60,
        batch_tokens=400,
        keep_best="loss",
    )
    assert sum(tuned.score(sources, targets)) > sum(imported.score(sources, targets))
    assert tuned.metadata["license"] == "cc-by-4.0"
    assert tuned.attention(sources[0]).cross.shape[:2] == (1, 4)

    # A random model fails the check, and each runtime would retry with other limits.
    rules = dataclasses.replace(imported.preparation, check=False)
    imported = kt.Translator(imported.model, imported.tokenizer, imported.metadata, rules)
    expected = imported.translate(sources, 1, max_length=10)
    imported.export(tmp_path / "served", beam_size=1, max_length=10)
    assert "cc-by-4.0" in (tmp_path / "served" / "export.json").read_text()
    served = tf.saved_model.load(str(tmp_path / "served"))(list(sources))["translation"]
    assert [text.decode() for text in served.numpy()] == expected

    def squeezed(lines):  # a random model also picks pieces of the source, and spaces in a row
        return [" ".join(line.split()) for line in lines]

    imported.export(tmp_path / "litert", "litert", max_source_length=200, max_length=10)
    output = python(ROOT / "examples" / "call_litert.py", tmp_path / "litert", *sources)
    assert squeezed(output.splitlines()) == squeezed(expected)
    imported.export(tmp_path / "ct2", "ctranslate2")
    output = python(ROOT / "examples" / "call_ctranslate2.py", tmp_path / "ct2", *sources)
    assert all(map(str.startswith, squeezed(output.splitlines()), squeezed(expected))) and output


def test_every_unsupported_setting_is_named_at_once(original, refused, tmp_path):
    folder = shutil.copytree(original[0], tmp_path / "odd")
    config = json.loads((folder / "config.json").read_text())
    changes = {"activation_function": "tanh", "decoder_ffn_dim": 7, "scale_embedding": False}
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "target.spm").unlink()
    message = refused("import-hf", folder, tmp_path / "ours")
    assert all(name in message for name in (*changes, "target.spm"))
    assert not (tmp_path / "ours").exists()


def test_a_vocabulary_that_lacks_the_sources_pieces_is_refused(original, refused, tmp_path):
    folder = shutil.copytree(original[0], tmp_path / "odd")
    ids = json.loads((folder / "vocab.json").read_text())
    renamed = {f"{piece}한" if 4 <= i < 250 else piece: i for piece, i in ids.items()}
    (folder / "vocab.json").write_text(json.dumps(renamed))
    assert "pieces of source.spm" in refused("import-hf", folder, tmp_path / "ours")


def test_a_stale_output_matrix_is_passed_over(original, imported, tmp_path):
    folder = shutil.copytree(original[0], tmp_path / "odd")
    (folder / "model.safetensors").unlink()
    state = original[1].state_dict()
    state["lm_head.weight"] = state["lm_head.weight"] + 1
    torch.save(state, folder / "pytorch_model.bin")
    with pytest.warns(UserWarning, match="lm_head.weight"):
        ours = kt.Translator.from_pretrained(folder)
    np.testing.assert_array_equal(ours.model.output_matrix, imported.model.output_matrix)


def test_a_language_is_one_of_the_models(original, imported):
    tokenizer = kt.Translator.from_pretrained(original[0], source_prefix=">>fra<<").tokenizer
    texts, in_graph = ["the name", ">>deu<< the name", ""], tokenizer.in_graph()
    expected = imported.tokenizer.encode([">>fra<< the name", *texts[1:]])
    assert tokenizer.encode(texts) == in_graph.encode(tf.constant(texts)).to_list() == expected
    with pytest.raises(kt.InputError, match="no language >>xx<<. It has >>deu<< >>fra<<"):
        imported.translate([">>xx<< the name"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="It has >>deu<< >>fra<<"):
        in_graph.encode(tf.constant([">>xx<< the name"]))
    with pytest.raises(kt.InputError, match="no language >>xx<<"):
        kt.Translator.from_pretrained(original[0], source_prefix=">>xx<<")


def test_a_pickle_is_never_run(original, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = shutil.copytree(original[0], tmp_path / "odd")
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(MakesAFolder(), protocol=2))
    with pytest.raises(kt.InputError, match="more than weights"):
        kt.Translator.from_pretrained(folder)
    assert not (tmp_path / "made").exists()


def test_a_name_is_fetched_from_the_hub(original, imported, monkeypatch):
    import huggingface_hub

    asked = []

    def download(name, file):
        asked.append(file)
        if name != "someone/opus-mt-test" or not (original[0] / file).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        return original[0] / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    fetched = kt.Translator.from_pretrained("someone/opus-mt-test")
    assert fetched.metadata["source"] == "someone/opus-mt-test" and "pytorch_model.bin" not in asked
    assert fetched.score(["a"], ["b"]) == imported.score(["a"], ["b"])
    with pytest.raises(kt.InputError, match="cannot be downloaded: no connection"):
        kt.Translator.from_pretrained("someone/else")


@pytest.mark.skipif(
    "MARIAN_REAL_MODEL" not in os.environ,
    reason="real OPUS-MT weights are untested: they could not be downloaded; set MARIAN_REAL_MODEL",
)
def test_real_weights():
    translator = kt.Translator.from_pretrained(os.environ["MARIAN_REAL_MODEL"])
    assert "Hund" in translator.translate(["The dog is running."])[0]
