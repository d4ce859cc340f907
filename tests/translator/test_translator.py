import json
import math
import os
import shutil

import numpy as np
import pytest
import sacrebleu
from helpers import FIXTURES, MODEL, PHRASES, log_softmax, snapshot

import keras_transformer as kt
from keras_transformer.generation import planning
from keras_transformer.translator import engine

SOURCES, TARGETS = zip(*kt.demo_pairs(40, seed=9), strict=True)


def test_order_blanks_and_batching(translator, monkeypatch):
    alone = [translator.translate([phrase])[0] for phrase in PHRASES[:12]]
    assert len(set(alone)) > 6
    monkeypatch.setattr(planning, "BATCH_TOKENS", 200)
    assert translator.translate(["", *PHRASES[:12], " \t"]) == ["", *alone, ""]
    assert translator.translate([]) == []
    with pytest.raises(TypeError, match="list"):
        translator.translate("A string")


def test_batches_shrink_so_that_threads_end_together():
    lengths, rows = np.full(400, 10), np.arange(400)
    alone, shared = (list(engine.by_length(lengths, rows, 3000, n)) for n in (1, 2))
    assert [len(batch) for batch in alone] == [300, 100]
    assert [len(batch) for batch in shared] == [200, 100, 51, 49]
    np.testing.assert_array_equal(np.concatenate(shared), rows)


def test_stopping_early_keeps_a_trained_models_translations(translator):
    assert translator.translate(PHRASES) == translator.translate(PHRASES, early_stop=False)


def test_greedy_text_is_the_same_with_scores_or_without(translator):
    scored = translator.translate_n_best(PHRASES, 1, beam_size=1)
    assert translator.translate(PHRASES, 1) == [found[0].text for found in scored]


def test_score_is_the_log_probability(translator):
    tokenizer = translator.tokenizer
    for source, target, score in zip(
        SOURCES[:3], TARGETS, translator.score(SOURCES, TARGETS), strict=False
    ):
        [labels] = tokenizer.encode([target])
        logits = translator.model(
            (np.array(tokenizer.encode([source])), np.array([[2, *labels[:-1]]]))
        )
        assert score == pytest.approx(
            log_softmax(logits)[0, range(len(labels)), labels].sum(), abs=1e-4
        )


def test_n_best_prefixes_and_samples(translator):
    [found] = translator.translate_n_best(PHRASES[:1], 3)
    assert len(found) == 3 and found[0].text == translator.translate(PHRASES[:1])[0]
    assert found[0].score > found[1].score > found[2].score
    forced = translator.translate(PHRASES[:2], prefixes=["在伦敦，", ""])
    assert forced[0].startswith("在伦敦，") and forced[1] == translator.translate(PHRASES[1:2])[0]

    options = {"sample": True, "temperature": 2.0, "seed": 5}
    whole = translator.translate(PHRASES, **options)
    assert whole[20:] == translator.translate(PHRASES[20:], first_row=20, **options)
    assert whole != translator.translate(PHRASES, **options | {"seed": None})
    [samples] = translator.translate_n_best(PHRASES[:1], 6, **options)
    assert len(set(samples)) > 1 and samples == sorted(samples, key=lambda sample: -sample.score)


def test_each_sentence_of_a_paragraph_keeps_the_language_token(monkeypatch):
    marian, seen = kt.Translator.load(FIXTURES / "v1" / "marian"), []
    encode = marian.tokenizer.encode
    monkeypatch.setattr(marian.tokenizer, "encode", lambda t, **o: seen.extend(t) or encode(t, **o))
    marian.translate([">>deu<< Tom sings. Anna reads."], 1, split_sentences=True, max_length=2)
    assert seen == [">>deu<< Tom sings.", ">>deu<< Anna reads."]


def test_the_length_limit(translator):
    limit = translator.model.max_seq_len

    def sentence(tokens):
        text = " ".join(["in"] * (tokens - 1))
        assert len(translator.tokenizer.encode([text])[0]) == tokens
        return text

    assert all(translator.translate([sentence(limit - 1), sentence(limit)]))
    for tokens in (limit + 1, 5000):
        with pytest.raises(
            kt.TooLongError, match=f"Line 2: .* {tokens} tokens .* limit of {limit}"
        ):
            translator.translate(["Fine.", sentence(tokens)])


def test_evaluate_agrees_with_sacrebleu(translator):
    result = kt.evaluate(translator, SOURCES, TARGETS)
    texts = translator.translate(SOURCES)
    assert result["bleu"] == sacrebleu.corpus_bleu(texts, [TARGETS], tokenize="zh").score > 30
    assert result["chrf"] == sacrebleu.corpus_chrf(texts, [TARGETS]).score
    assert "tok:zh" in result["bleu_signature"]
    assert "tok:13a" in kt.evaluate(translator, SOURCES, SOURCES)["bleu_signature"]
    tokens = sum(map(len, translator.tokenizer.encode(TARGETS)))
    assert result["perplexity"] == pytest.approx(
        math.exp(-sum(translator.score(SOURCES, TARGETS)) / tokens)
    )


def test_attention_maps(translator, tmp_path):
    maps = translator.attention(PHRASES[0])
    assert maps.translation == translator.translate(PHRASES[:1])[0]
    source, target = len(maps.source_tokens), len(maps.target_tokens)
    assert maps.encoder.shape == (1, 2, source, source)
    assert maps.decoder.shape == (1, 2, target, target) and not np.triu(maps.decoder, 1).any()
    ids = [
        [translator.tokenizer.vocabulary.index(t) for t in side]
        for side in (maps.source_tokens, maps.decoder_tokens)
    ]
    _, weights = translator.model.decoder(
        np.array(ids[1:]), translator.model.encoder(np.array(ids[:1]))
    )
    np.testing.assert_allclose(maps.cross, weights["decoder_layer1_block2"], atol=1e-6)

    maps = translator.attention("$x_{$ é", target="ok")
    assert maps.source_tokens[-3:] == ["é", "é", "</s>"]  # two bytes
    maps.plot(tmp_path / "maps.png")
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(kt.InputError, match="layers 1 to 1"):
        maps.plot(tmp_path / "maps.png", layer=2)


def test_a_saved_folder_works_elsewhere_and_overwrites_nothing(translator, tmp_path):
    translator.save(tmp_path / "a")
    before = snapshot(tmp_path)
    with pytest.raises(kt.InputError, match="already exists"):
        translator.save(tmp_path / "a")
    assert snapshot(tmp_path) == before
    moved = (tmp_path / "a").rename(tmp_path / "b ü")
    assert kt.Translator.load(moved).score(SOURCES, TARGETS) == translator.score(SOURCES, TARGETS)


@pytest.mark.parametrize("kept", [None, 0, 50, -50])
@pytest.mark.parametrize(
    "name", ["translator.json", "model.keras", "vocabulary.spm", "preparation.json"]
)
def test_a_damaged_file_is_named_in_one_line(refused, tmp_path, name, kept):
    folder = shutil.copytree(FIXTURES / "v2" / "run", tmp_path / "model")
    if kept is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes((folder / name).read_bytes()[:kept])
    (tmp_path / "in").write_text("May 1")
    assert name in refused("translate", folder, "--input", tmp_path / "in")


def test_another_vocabulary_of_the_same_size_is_refused(translator, tmp_path):
    translator.save(tmp_path / "saved")
    shutil.copytree(MODEL, tmp_path / "released")  # no checksum, but the run's own copy
    for folder in (tmp_path / "saved", tmp_path / "released"):
        path = folder / "vocabulary.spm"
        path.write_bytes(path.read_bytes().replace(b"ill", b"iLL"))
        other = kt.Tokenizer.load(folder)
        assert other.vocab_size == translator.tokenizer.vocab_size
        assert other.vocabulary != translator.tokenizer.vocabulary
        with pytest.raises(kt.InputError, match="vocabulary.spm"):
            kt.Translator.load(folder)


def test_a_forked_process_is_told_what_to_do(translator, monkeypatch):
    """The change of process id stands in for the fork, which is not safe among threads."""
    monkeypatch.setattr(os, "getpid", lambda: -1)
    for call in (lambda: translator.translate(PHRASES), lambda: kt.Translator.load(MODEL)):
        with pytest.raises(RuntimeError, match="spawn"):
            call()


@pytest.mark.parametrize("length_penalty", [0.6, 1.0])
def test_confidence_is_the_mean_probability_of_a_token(translator, length_penalty):
    rated = translator.translate_with_confidence(SOURCES, length_penalty=length_penalty)
    texts, confidences = zip(*rated, strict=True)
    assert list(texts) == translator.translate(SOURCES, length_penalty=length_penalty)
    forced = translator.teacher_forced(SOURCES, texts)
    same = np.isclose(confidences, np.exp(forced.log_probabilities / forced.lengths), atol=1e-3)
    assert same.mean() > 0.8  # the tokenizer may cut a text otherwise than the search did


def test_confidence_of_paragraphs_blanks_and_copies(translator):
    sentences = ["Tom will sing at home on Friday.", "Colourless green ideas sleep."]
    alone = [x.confidence for x in translator.translate_with_confidence(sentences)]
    with pytest.warns(UserWarning, match="copied"):
        rated = translator.translate_with_confidence(
            [" ".join(sentences), "", "in " * 5000], split_sentences=True, too_long="copy"
        )
    assert [x.confidence for x in rated] == pytest.approx([min(alone), 1, 0], abs=1e-4)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "translator.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(kt.InputError, match="Upgrade"):
        kt.Translator.load(tmp_path)
