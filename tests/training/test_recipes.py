"""The recipe that `train` fits to a corpus, and the start that it gives a new model."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, random_batch, small_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import keras_transformer as kt
from keras_transformer.corpora.survey import Survey
from keras_transformer.data.aligned_embeddings import links_of, pull_together
from keras_transformer.data.batching import Sequences
from keras_transformer.data.context_embeddings import _main_directions, group_by_context
from keras_transformer.fitting.guidance import AttentionGuide
from keras_transformer.training import tailoring
from keras_transformer.training.models import start_embeddings
from keras_transformer.training.neighbours import attend_to_neighbours
from keras_transformer.training.presets import choose_recipe


def chosen(pairs, preset="tiny", cores=2, gpu=False, **flags):
    found = Survey(pairs, "", [("source", "x" * 70)], [])
    return tailoring.tailor(choose_recipe(preset, flags, None), flags, found, cores, gpu)


def test_dropout_grows_with_the_epochs_and_the_batch_with_the_run():
    rates = [chosen(pairs)["dropout_rate"] for pairs in (1_000_000, 30_000, 10_000, 500)]
    assert rates == sorted(set(rates)) and (rates[0], rates[-1]) == (0, 0.3)
    batches = [chosen(30_000, minutes=minutes)["batch_tokens"] for minutes in (1, 10, 60)]
    assert batches == sorted(set(batches))
    assert chosen(30_000, "small", minutes=10)["consistency"] == 0
    assert "consistency" not in chosen(5000, "small")


def test_only_a_corpus_that_is_seen_again_gets_swaps_focus_and_more_decay():
    once, often, always = (chosen(pairs) for pairs in (1_000_000, 30_000, 500))
    assert once["swaps"] == always["swaps"] == 0 < often["swaps"]
    assert "embedding_decay" not in once
    assert once["focus"] == 0 and "focus" not in often
    assert 0 < often["embedding_decay"] < always["embedding_decay"] == 0.25
    assert (often["weight_decay"], always["weight_decay"]) == (0.08, 0.15)
    assert often["dropout_rate"] < chosen(30_000, swaps=0)["dropout_rate"]


def test_only_a_large_corpus_that_is_hardly_seen_again_gets_tables_of_its_own():
    assert chosen(1_000_000)["tie_embeddings"] == "none"
    others = [chosen(30_000), chosen(30_000, "small"), chosen(500, steps=2)]
    others += [chosen(1_000_000, aligned_start=False), chosen(1_000_000, tie_embeddings="all")]
    assert not any("tie_embeddings" in values for values in others)


def test_only_a_large_corpus_with_a_long_run_gets_a_larger_model():
    assert "d_model" not in chosen(3_000_000) and "d_model" not in chosen(10_000, minutes=2000)
    assert chosen(30_000, minutes=2000)["d_model"] == chosen(30_000, "small")["d_model"] == 160
    assert "vocab_size" not in chosen(30_000, "small")
    widths = [chosen(3_000_000, cores=30, minutes=m)["d_model"] for m in (20, 120, 3000)]
    assert widths == [192, 256, 512]


def corpus_of(words, times):
    """`words` different words, each `times` times."""
    text = [f"w{i}" for i in range(words)] * times
    return [
        (" ".join(text[i : i + 5]), " ".join(text[i + 5 : i + 10])) for i in range(0, len(text), 10)
    ]


@pytest.mark.parametrize(
    ("words", "times", "flags", "pieces"),
    [
        (5000, 5, {}, None),
        (10_000, 5, {}, 9216),  # 93% of them, in whole steps of 1,024
        (10_000, 2, {}, None),  # too rare to learn
        (40_000, 3, {}, 16_384),
        (10_000, 5, {"vocab_size": 3000}, None),
        (10_000, 5, {"steps": 10**7}, 32_000),  # the largest shape keeps its own
    ],
)
def test_varied_words_get_a_larger_vocabulary(words, times, flags, pieces):
    found = Survey(10**7, "", corpus_of(words, times), [])
    values = tailoring.tailor(choose_recipe("tiny", flags, None), flags, found, 2)
    assert values.get("vocab_size") == pieces


def test_rare_words_are_put_into_a_small_corpus_that_is_seen_again_and_get_pieces():
    assert "rare_words" not in chosen(30_000) and not kt.PRESETS["small"].rare_words
    others = [chosen(500), chosen(30_000, minutes=1), chosen(200_000, minutes=100)]
    assert [values["rare_words"] for values in others] == [0, 0, 0]
    found = Survey(10_000, "", corpus_of(10_700, 5), [])
    sizes = [
        tailoring.tailor(choose_recipe("tiny", flags, None), flags, found, 2)["vocab_size"]
        for flags in ({}, {"rare_words": 0})
    ]
    assert sizes == [10_240, 9216]  # 97% and 93% of the words


def test_text_without_words_gets_a_recipe():
    found = Survey(1, "", [("?!", "👍")], [])
    assert "vocab_size" not in tailoring.tailor(kt.PRESETS["tiny"], {}, found, 2)


def test_flags_win():
    flags = {"minutes": 3000, "dropout_rate": 0.5, "batch_tokens": 99, "num_heads": 2}
    flags |= {"tie_embeddings": "all"}
    flags |= {"weight_decay": 0.0, "embedding_decay": 0.0, "mixed_lengths": True, "focus": 1.0}
    flags |= {"rare_words": 0.0}
    assert chosen(3_000_000, cores=30, **flags) == {}


@pytest.mark.parametrize("name", ["classic", "base", "big"])
def test_the_papers_presets_stay_the_papers(name):
    recipe = kt.PRESETS[name]
    assert not (recipe.rotary or recipe.made_pairs or recipe.aligned_start)
    assert not (recipe.swaps or recipe.embedding_decay or recipe.sampled_pieces)
    assert not (recipe.mixed_lengths or recipe.quick_muon or recipe.focus or recipe.rare_words)
    assert not recipe.running_mean
    assert name not in tailoring.PRESETS


def test_a_gpu_gets_whole_batches_and_as_many_cores_do_not():
    assert "mixed_lengths" not in chosen(30_000, cores=32)
    assert chosen(30_000, cores=32, gpu=True)["mixed_lengths"] is False


@pytest.mark.parametrize(("width", "heads"), [(128, 4), (160, 4), (64, 2)])
def test_new_heads_attend_to_their_neighbours(width, heads):
    keras.utils.set_random_seed(0)
    model = kt.Transformer(
        1, width, heads, 8, 99, 99, norm_first=True, rotary=True, rotary_base=1e3
    )
    model.build()
    attend_to_neighbours(model)
    ids = np.random.default_rng(0).integers(1, 99, (16, 20))
    with kt.record_attention() as records:
        model((ids, ids))
    encoder, decoder = (w.numpy().mean(0) for layer, w in records if layer.name == "self_attention")
    for weights, offsets in ((encoder, [-1, 1]), (decoder, [-1, -2])):
        peaks = weights[: heads // 2, 10].argmax(-1) - 10
        assert peaks.tolist() == offsets[: heads // 2]
        assert weights[: heads // 2, 10].max(-1).min() > 0.2 > weights[heads // 2 :, 10].max()


def test_without_rotary_positions_no_head_is_aimed():
    model = small_model()
    before = model.get_weights()
    attend_to_neighbours(model)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.slow
def test_the_choices_are_printed_and_a_resumed_run_keeps_them(tmp_path, capfd):
    options = {name: value for name, value in SMALL.items() if name != "batch_tokens"}
    first = kt.train(kt.demo_pairs(100), tmp_path, epochs=0.1, **options)
    assert "--dropout-rate 0.0 --batch-tokens 512" in capfd.readouterr().err
    assert first.preparation.reserved_tokens and first.model.get_config()["rotary"]
    kt.train(kt.demo_pairs(100), tmp_path, epochs=5, **options)  # anew, it would get dropout
    assert "Resuming from step" in capfd.readouterr().err
    record = json.loads((tmp_path / "training" / "run.json").read_text())
    assert record["chosen"]["dropout_rate"] == 0
    assert record["chosen"].keys() <= dataclasses.asdict(kt.PRESETS["tiny"]).keys()
    with pytest.raises(kt.InputError, match="--made-pairs was 0.2, not 0"):
        kt.train(kt.demo_pairs(100), tmp_path, epochs=6, made_pairs=0, **options)


def test_an_embedding_starts_nearest_its_translations():
    rng = np.random.default_rng(0)
    sources = [[*rng.choice(np.arange(4, 24), 4, replace=False), 3] for _ in range(300)]
    targets = [[*(np.array(row[-2::-1]) + 20), 3] for row in sources]
    start = rng.normal(size=(44, 64)).astype("float32") / 8
    vectors = pull_together(start, links_of(Sequences.of(sources), Sequences.of(targets)))
    likeness = vectors @ vectors.T - 2 * np.eye(44)
    np.testing.assert_array_equal(likeness[4:24].argmax(1), np.arange(24, 44))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("tie", ["none", "target", "all"])
def test_every_table_starts_with_the_same_likenesses(tie):
    model = kt.Transformer(1, 64, 2, 8, 30, 30, tie_embeddings=tie)
    model.build()
    vectors = np.random.default_rng(0).normal(size=(30, 64)).astype("float32") / 8
    start_embeddings(model, vectors)
    source, target = (x.embedding.embeddings.numpy() for x in (model.encoder, model.decoder))
    output = model.output_matrix.numpy()
    np.testing.assert_array_equal([source, output], [vectors, vectors])
    np.testing.assert_allclose(target @ target.T, vectors @ vectors.T, atol=1e-5)
    repeats = np.mean((target @ output.T).argmax(1) == np.arange(30))
    assert repeats < 0.2 if tie == "none" else repeats == 1


def test_pieces_that_are_used_alike_start_alike_and_yet_apart():
    rng = np.random.default_rng(0)
    kinds = np.arange(4, 84).reshape(4, 20)  # as if articles, colours, nouns and verbs
    rows = [[*(rng.choice(kind) for kind in kinds), 3] for _ in range(600)] + [[84, 3]]
    start = rng.normal(size=(86, 32)).astype("float32")
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    vectors = group_by_context(start, Sequences.of(rows))
    likeness = vectors[4:84] @ vectors[4:84].T - 2 * np.eye(80)
    np.testing.assert_array_equal(likeness.argmax(1) // 20, np.arange(80) // 20)
    assert likeness.max() < 0.95
    np.testing.assert_allclose(vectors[84:], start[84:], atol=1e-6)  # seen once, and never


def test_the_main_directions_are_those_of_the_svd():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 90)) + 0.1 * rng.normal(size=(50, 90))
    u, s, _ = np.linalg.svd(matrix)
    found, expected = _main_directions(sparse.csr_array(matrix), 6), u[:, :6] * s[:6] ** 0.25
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


def test_the_main_directions_ignore_the_signs_that_a_processor_gives_eigenvectors(monkeypatch):
    matrix = sparse.csr_array(np.random.default_rng(0).normal(size=(50, 90)))
    expected, eigh = _main_directions(matrix, 6), np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda x: (eigh(x)[0], eigh(x)[1] * ([1, -1] * 3)))
    np.testing.assert_allclose(_main_directions(matrix, 6), expected, atol=1e-6)


@given(
    st.lists(st.lists(st.integers(4, 11), min_size=1, max_size=6), min_size=1, max_size=8),
    st.sampled_from([2, 8, 40]),
)
def test_any_corpus_gives_the_same_start_of_unit_length_each_time(rows, width):
    side = Sequences.of([[*row, 3] for row in rows])
    start = np.random.default_rng(0).normal(size=(12, width)).astype("float32")
    vectors = group_by_context(start, side, side)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(vectors, group_by_context(start, side, side))


@pytest.mark.slow
def test_the_guide_turns_attention_to_the_like_piece_and_then_stops():
    (source, _), _ = random_batch(40)
    labels = np.where(source != 0, np.roll(source, 1, axis=1), 0)
    labels[:, 0] = source[:, 1]
    inputs = source, np.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=2)
    model, guide = small_model(dropout_rate=0.0), AttentionGuide(np.eye(12), steps=80)

    def on_the_like_piece():
        with kt.record_attention() as records:
            model(inputs)
        like = (labels[:, :, None] == source[:, None]) & (labels != 0)[..., None]
        return (records[-1][1].numpy()[:, 0] * like).sum() / (labels != 0).sum(), records

    before, records = on_the_like_piece()
    assert float(guide(records, source, labels, 0, tf.constant(80))) == 0
    model.attention_guide = guide
    model.compile(keras.optimizers.Adam(0.02), lambda y, logits: 0 * logits[..., 0])
    assert model.fit(inputs, labels, batch_size=40, epochs=40, verbose=0).history["loss"][-1] == 0
    assert on_the_like_piece()[0] > before + 0.25
