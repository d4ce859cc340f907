"""Fitting the `tiny` and `small` recipes to a corpus and to the time that there is.

The speed of training is estimated from the number of cores, not measured, so that the same command
makes the same choices each time.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from keras_transformer.data.vocabulary_size import WHOLE_WORDS, vocabulary_sizes
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import size_for_alphabet
from keras_transformer.training.presets import Recipe

PRESETS = ("tiny", "small")
USEFUL_CORES = 4  # a small model gains little from further ones
_PIECES_IN_A_BATCH = 1000  # different ones
_TOKENS_A_SECOND = 4200  # target tokens, on one core, for the shape of `tiny`
_BYTES_A_TOKEN = 4.3
# Larger shapes, each with the tokens that the corpus must have, and that the run must get through.
_SHAPES: list[tuple[dict[str, int], float, float]] = [
    (
        {"d_model": 512, "dff": 2048, "num_heads": 8, "num_layers": 6, "num_decoder_layers": 3},
        4e7,
        5e8,
    ),
    ({"d_model": 256, "dff": 1024, "num_layers": 6, "num_decoder_layers": 2}, 4e6, 8e7),
    ({"d_model": 192, "dff": 576}, 1.5e6, 3e7),
    ({"d_model": 160, "dff": 320, "num_decoder_layers": 3}, 4e5, 1.8e7),
]
_VOCABULARIES = {512: 32_000, 256: 16_000, 192: 8192}  # the least for a width
_WHOLE_WORDS_WITH_RARE = 0.97  # rare words are then seen often enough to learn a piece
_SWAPS_BESIDE_RARE_WORDS = 0.2
_MANY_EPOCHS = 3
_PAIRS_TO_AUGMENT = 5000  # in fewer, most words occur too seldom to tell which are alike
_PAIRS_FOR_RARE_WORDS = 80_000  # at the most: with synthetic ones, these fit the varied shard
_PAIRS_TO_UNTIE = 20_000  # no smaller corpus has been shown to gain


class Facts(NamedTuple):
    """What a recipe is fitted to."""

    pairs: int
    target_tokens: float  # about
    vocab_size: int  # that suits the corpus
    vocab_size_with_rare_words: int
    cores: float  # or as many as would train as fast as the devices do
    fewest_pairs: int  # of any one of several corpora
    most_repeats: float = 1.0  # of any one of them in an epoch
    judged_by_loss: bool = False

    @classmethod
    def of(cls, sample: Sequence[Pair], pairs: int, cores: float) -> Self:
        """Those of one corpus of that many `pairs`."""
        tokens = sum(1 + len(target.encode()) / _BYTES_A_TOKEN for _, target in sample)
        plain, with_rare = vocabulary_sizes(sample, WHOLE_WORDS, _WHOLE_WORDS_WITH_RARE)
        return cls(pairs, pairs * tokens / len(sample), plain, with_rare, cores, pairs)


def tailor(recipe: Recipe, fixed: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    """Values for what is not `fixed` in `recipe`, which has a preset's values for those."""
    chosen: dict[str, Any] = {}

    def choose(**values: Any) -> None:
        nonlocal recipe
        chosen.update({name: value for name, value in values.items() if name not in fixed})
        recipe = dataclasses.replace(recipe, **chosen)

    if fixed.keys().isdisjoint(_SHAPES[0][0]):
        choose(**_larger_shape(recipe, facts))
    choose(vocab_size=max(facts.vocab_size, recipe.vocab_size or 0))
    # R-Drop's second pass pays only where there is time for many epochs even so.
    if _epochs(recipe, facts) < 25:
        choose(consistency=0.0)

    epochs = _epochs(recipe, facts)
    if epochs < _MANY_EPOCHS or facts.pairs < _PAIRS_TO_AUGMENT:
        choose(rare_words=0.0, swaps=0.0)
    if facts.pairs > _PAIRS_FOR_RARE_WORDS:
        choose(rare_words=0.0)
    if recipe.rare_words:
        choose(swaps=min(recipe.swaps, _SWAPS_BESIDE_RARE_WORDS))
        choose(vocab_size=max(facts.vocab_size_with_rare_words, recipe.vocab_size or 0))
    if (recipe.vocab_size or 0) < 3 * recipe.sampled_pieces:  # a sample would save no time
        choose(sampled_pieces=0)
    # Early on, what is unlikely may just not be learned yet. And focus raises the validation loss.
    if epochs < _MANY_EPOCHS or facts.judged_by_loss:
        choose(focus=0.0)
    # Tables of their own learn sooner, but overfit in many epochs. They need a common start.
    if epochs < _MANY_EPOCHS and facts.pairs >= _PAIRS_TO_UNTIE and recipe.aligned_start:
        choose(tie_embeddings="none")

    # A model that sees each pair a few times has no time to overfit, and noise only slows it.
    dropout = 0.11 * (math.log(max(epochs, 1)) - 1)
    dropout *= 0.75 if recipe.rare_words or recipe.swaps else 1  # those do part of its work
    choose(dropout_rate=round(min(max(dropout, 0.0), 0.2 if recipe.consistency else 0.3), 2))
    if not recipe.steps:  # with a number of steps, the batch would set the length of the run
        batch = 2048 * (_epochs(recipe, facts) * facts.target_tokens / 5e6) ** 0.3
        choose(batch_tokens=max(512, 256 * round(batch / 256), 1024 * int(facts.cores // 4)))
    if epochs >= _MANY_EPOCHS and recipe.optimizer == "muon":
        choose(**_decay(recipe, facts))
    return chosen


def _larger_shape(recipe: Recipe, facts: Facts) -> dict[str, Any]:
    """The largest that the corpus and the length of the run can train, if any."""
    for shape, least_corpus, least_seen in _SHAPES:
        seen = facts.target_tokens * _epochs(dataclasses.replace(recipe, **shape), facts)  # type: ignore[arg-type]
        if facts.target_tokens >= least_corpus and seen >= least_seen:
            rate = round(6e-3 * (128 / shape["d_model"]) ** 0.5, 4)
            return shape | {
                "learning_rate": rate,
                "vocab_size": _VOCABULARIES.get(shape["d_model"]),
            }
    return {}


def _decay(recipe: Recipe, facts: Facts) -> dict[str, float]:
    """Weights should forget in a few epochs (Wang and Aitchison, 2024), however long one is."""
    decay = recipe.batch_tokens / (5 * facts.target_tokens * (recipe.learning_rate or math.inf))
    return {
        "weight_decay": round(min(max(decay / 2, recipe.weight_decay), 0.15), 2),
        "embedding_decay": round(min(decay, 0.25), 2),
    }


def _epochs(recipe: Recipe, facts: Facts) -> float:
    """About how many passes over the corpus the run will make."""

    def work(x: Recipe) -> float:
        pieces = x.vocab_size or size_for_alphabet(0)
        if x.sampled_pieces:
            pieces = min(pieces, x.sampled_pieces + _PIECES_IN_A_BATCH)
        layers = (4 * x.num_layers + 8 * x.num_decoder_layers) * x.d_model
        layers += 2 * (x.num_layers + x.num_decoder_layers) * x.dff
        return x.d_model * (layers + pieces) * (1.6 if x.consistency else 1)

    speed = _TOKENS_A_SECOND * facts.cores * work(Recipe()) / work(recipe)
    limits = [
        (recipe.minutes, 60 * speed / facts.target_tokens),
        (recipe.epochs, 1),
        (recipe.steps, recipe.batch_tokens / facts.target_tokens),
    ]
    return min(count * epochs for count, epochs in limits if count)
