"""The recipe that `resolve` fits to a corpus."""

import dataclasses
import json

import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.training import tailoring
from keras_transformer.training.recipe import StartingModel, resolve
from keras_transformer.training.tailoring import Facts


def facts(pairs, cores=2):
    return Facts.of([("source", "x" * 70)], pairs, cores)


def chosen(pairs, preset="tiny", cores=2, **flags):
    """The values that differ from the preset's and the flags'."""
    asked, recipe = (vars(resolve(preset, flags, x)) for x in (None, facts(pairs, cores)))
    return {name: value for name, value in recipe.items() if value != asked[name]}


def test_dropout_grows_with_the_epochs_and_the_batch_with_the_run():
    rates = [chosen(pairs)["dropout_rate"] for pairs in (1_000_000, 30_000, 10_000, 500)]
    assert rates == sorted(set(rates)) and (rates[0], rates[-1]) == (0, 0.3)
    batches = [chosen(30_000, minutes=minutes)["batch_tokens"] for minutes in (1, 10, 200)]
    assert batches == sorted(set(batches))
    assert chosen(30_000, "small", minutes=10)["consistency"] == 0
    assert "consistency" not in chosen(5000, "small")


def test_only_a_corpus_that_is_seen_again_gets_swaps_focus_and_more_decay():
    once, often, always = (chosen(pairs) for pairs in (1_000_000, 30_000, 500))
    assert once["swaps"] == always["swaps"] == 0 < often["swaps"]
    assert "swaps" not in chosen(30_000, "small") | chosen(200_000, minutes=100)
    assert "embedding_decay" not in once
    assert once["focus"] == 0 and "focus" not in often
    assert 0 < often["embedding_decay"] < always["embedding_decay"] == 0.25
    assert "weight_decay" not in often and always["weight_decay"] == 0.15
    assert often["dropout_rate"] < chosen(30_000, rare_words=0, swaps=0)["dropout_rate"]


def test_only_a_large_corpus_that_is_hardly_seen_again_gets_tables_of_its_own():
    assert chosen(1_000_000)["tie_embeddings"] == "none"
    others = [chosen(30_000), chosen(30_000, "small"), chosen(500, steps=2)]
    others += [chosen(1_000_000, aligned_start=False), chosen(1_000_000, tie_embeddings="all")]
    assert not any("tie_embeddings" in values for values in others)


def test_only_a_large_corpus_with_a_long_run_gets_a_larger_model():
    assert "d_model" not in chosen(3_000_000) and "d_model" not in chosen(10_000, minutes=2000)
    assert chosen(30_000, minutes=2000)["d_model"] == chosen(30_000, "small")["d_model"] == 160
    assert chosen(30_000, "small")["vocab_size"] == 5120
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
        (5000, 5, {}, 5120),
        (10_000, 5, {}, 9216),  # 93% of them, in whole steps of 1,024
        (10_000, 2, {}, 5120),  # too rare to learn
        (40_000, 3, {}, 16_384),
        (10_000, 5, {"vocab_size": 3000}, 3000),
        (10_000, 5, {"steps": 10**7}, 32_000),  # the largest shape keeps its own
    ],
)
def test_varied_words_get_a_larger_vocabulary(words, times, flags, pieces):
    assert resolve("tiny", flags, Facts.of(corpus_of(words, times), 10**7, 2)).vocab_size == pieces


def test_rare_words_are_put_into_a_small_corpus_that_is_seen_again_and_get_pieces():
    assert "rare_words" not in chosen(30_000)
    others = [chosen(500), chosen(30_000, minutes=1), chosen(200_000, minutes=100)]
    assert [values["rare_words"] for values in others] == [0, 0, 0]
    found = Facts.of(corpus_of(10_700, 5), 10_000, 2)
    sizes = [resolve("tiny", flags, found).vocab_size for flags in ({}, {"rare_words": 0})]
    assert sizes == [10_240, 9216]  # 97% and 93% of the words


def test_text_without_words_gets_a_recipe():
    assert kt.recipe_for([("?!", "👍")]).vocab_size == 5120


FLAGS = {"minutes": 3000, "dropout_rate": 0.5, "batch_tokens": 99, "num_heads": 2, "focus": 1.0}
FLAGS |= {"tie_embeddings": "all", "weight_decay": 0.0, "embedding_decay": 0.0, "rare_words": 3.0}
FLAGS |= {"vocab_size": 300, "sampled_pieces": 200, "consistency": 1.0, "learning_rate": 0.1}


@given(
    st.sets(st.sampled_from(sorted(FLAGS))), st.sampled_from(list(kt.PRESETS)), st.integers(1, 8)
)
def test_flags_win_and_a_stored_run_wins_over_the_corpus(names, preset, power):
    flags = {name: FLAGS[name] for name in names}
    recipe = resolve(preset, flags, facts(10**power))
    assert {name: getattr(recipe, name) for name in names} == flags
    assert resolve(preset, flags, facts(77, cores=30), stored=vars(recipe)) == recipe


def test_what_is_impossible_is_off_even_if_it_is_asked_for():
    recipe = resolve("tiny", {"rotary": True}, facts(9), impossible=["rotary", "made_pairs"])
    assert (recipe.rotary, recipe.made_pairs) == (False, 0)


def test_fine_tuning_follows_the_model_and_the_most_repeated_corpus():
    start, found = StartingModel(64, 99, 0.3, 0.1, 0.5), facts(300)._replace(most_repeats=10)
    recipe = resolve("tiny", {}, found, start=start)
    assert (recipe.dropout_rate, recipe.max_seq_len, recipe.learning_rate) == (0.3, 99, 0.0019)
    assert (recipe.epochs, recipe.min_steps, recipe.batch_tokens) == (0.5, 400, 1024)
    assert resolve("tiny", {"epochs": 1}, found, start=start).min_steps == 0


@pytest.mark.parametrize("name", ["classic", "base", "big"])
def test_the_papers_presets_stay_the_papers(name):
    recipe = kt.PRESETS[name]
    assert not (recipe.rotary or recipe.made_pairs or recipe.aligned_start)
    assert not (recipe.swaps or recipe.embedding_decay or recipe.sampled_pieces)
    assert not (recipe.quick_muon or recipe.focus or recipe.rare_words)
    assert not recipe.running_mean
    assert name not in tailoring.PRESETS


@pytest.mark.slow
def test_the_choices_are_printed_and_a_resumed_run_keeps_them(tmp_path, capfd):
    options = {name: value for name, value in SMALL.items() if name != "batch_tokens"}
    first = kt.train(kt.demo_pairs(100), tmp_path, epochs=0.1, **options)
    assert "--batch-tokens 512 --dropout-rate 0 " in capfd.readouterr().err
    assert first.preparation.reserved_tokens and first.model.get_config()["rotary"]
    kt.train(kt.demo_pairs(100), tmp_path, epochs=5, **options)  # anew, it would get dropout
    assert "Resuming from step" in capfd.readouterr().err
    record = json.loads((tmp_path / "training" / "run.json").read_text())
    assert record["chosen"]["dropout_rate"] == 0
    assert record["chosen"].keys() <= dataclasses.asdict(kt.PRESETS["tiny"]).keys()
    with pytest.raises(kt.InputError, match="--made-pairs was 0.2, not 0"):
        kt.train(kt.demo_pairs(100), tmp_path, epochs=6, made_pairs=0, **options)
