"""Fitting the `tiny` and `small` recipes to a corpus and to the time that there is.

A CPU's speed is estimated from the number of cores, so that the same command makes the same choices
each time. GPUs differ too much for that, so theirs is measured.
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
_FED_TOKENS_A_SECOND = 1e6  # the most that the input pipeline makes
_BYTES_A_TOKEN = 4.3
_MANY_STEPS, _STEPS_AN_EPOCH = 10_000, 100  # that a run keeps, if its batch grows to fill a GPU
WIDE: dict[str, Any] = {"d_model": 256, "dff": 1024, "num_layers": 6, "num_decoder_layers": 2}
_LARGE_CORPUS = 4e7  # target tokens
# Larger shapes, each with the tokens that the corpus must have, and that the run must get through.
_SHAPES: list[tuple[dict[str, Any], float, float]] = [
    (
        {"d_model": 512, "dff": 2048, "num_heads": 8, "num_layers": 6, "num_decoder_layers": 3},
        _LARGE_CORPUS,
        5e8,
    ),
    (WIDE, 4e6, 8e7),
    ({"d_model": 192, "dff": 576}, 1.5e6, 3e7),
    ({"d_model": 160, "dff": 320, "num_decoder_layers": 3}, 4e5, 1.8e7),
]
_VOCABULARIES = {512: 32_000, 256: 16_000, 192: 8192}  # the least for a width
_WHOLE_WORDS_WITH_RARE = 0.97  # rare words are then seen often enough to learn a piece
_SWAPS_BESIDE_RARE_WORDS = 0.2
_MANY_EPOCHS = 3
_EPOCHS_FOR_R_DROP = 25  # its second pass pays only where there is time for so many even so
_R_DROP, _TOKENS_FOR_WIDE_R_DROP = 2.0, 2e7  # its weight; and what the run must get through
_PAIRS_TO_AUGMENT = 5000  # in fewer, most words occur too seldom to tell which are alike
_PAIRS_FOR_RARE_WORDS = 80_000  # at the most: with synthetic ones, these fit the varied shard
_PAIRS_TO_UNTIE = 20_000  # no smaller corpus has been shown to gain


class GpuSpeed(NamedTuple):
    """A step takes as long as its arithmetic, or as the launch of its kernels if that is longer."""

    work_a_second: float  # of one GPU, in the unit of `work`
    least_seconds: float  # of a step
    number: int = 1  # of such GPUs

    def kept_busy(self, recipe: Recipe, vocab_size: int | None = None) -> int:
        """How many of them to use. More would get shares of a batch that are done no sooner."""
        seconds = recipe.batch_tokens * work(recipe, vocab_size) / self.work_a_second
        return min(self.number, 2 ** round(math.log2(max(seconds / self.least_seconds, 1))))


class Facts(NamedTuple):
    """What a recipe is fitted to."""

    pairs: int
    target_tokens: float  # about
    vocab_size: int  # that suits the corpus
    vocab_size_with_rare_words: int
    cores: float  # of all workers
    fewest_pairs: int  # of any one of several corpora
    most_repeats: float = 1.0  # of any one of them in an epoch
    judged_by_loss: bool = False
    gpus: GpuSpeed | None = None  # which then train in place of the cores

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

    if facts.gpus:  # the host would wait for each sample, and a GPU soon scores all pieces
        choose(sampled_pieces=0)
    if fixed.keys().isdisjoint(_SHAPES[0][0]):
        choose(**_larger_shape(recipe, fixed, facts))
    choose(vocab_size=max(facts.vocab_size, recipe.vocab_size or 0))
    if _epochs(recipe, fixed, facts) < _EPOCHS_FOR_R_DROP:
        choose(consistency=0.0)

    epochs = _epochs(recipe, fixed, facts)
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
    choose(dropout_rate=round(min(max(dropout, 0.0), _most_dropout(recipe, facts)), 2))
    choose(batch_tokens=_batch_tokens(recipe, fixed, facts))
    if epochs >= _MANY_EPOCHS and recipe.optimizer == "muon":
        choose(**_decay(recipe, facts))
    return chosen


def _larger_shape(recipe: Recipe, fixed: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    """The largest that the corpus and the length of the run can train, if any."""

    def epochs_with(values: dict[str, Any]) -> float:
        return _epochs(dataclasses.replace(recipe, **{**values, **fixed}), fixed, facts)

    found: dict[str, Any] = {}
    tokens = facts.target_tokens
    for shape, least_corpus, least_seen in _SHAPES:
        if tokens >= least_corpus and tokens * epochs_with(shape) >= least_seen:
            found = shape | {"vocab_size": _VOCABULARIES.get(shape["d_model"])}
            break
    # A GPU has time for many epochs of a wide model, which R-Drop keeps from overfitting.
    has_dropout = recipe.dropout_rate or recipe.attention_dropout_rate  # or its passes are alike
    if facts.gpus and tokens < _LARGE_CORPUS and has_dropout:
        pieces = max(facts.vocab_size, found.get("vocab_size") or 0)
        wide = WIDE | {"vocab_size": pieces, "consistency": _R_DROP}
        if epochs_with(wide) >= max(_EPOCHS_FOR_R_DROP, _TOKENS_FOR_WIDE_R_DROP / tokens):
            found = wide
    return found and found | {"learning_rate": round(6e-3 * (128 / found["d_model"]) ** 0.5, 4)}


def _most_dropout(recipe: Recipe, facts: Facts) -> float:
    if facts.gpus and facts.target_tokens >= _LARGE_CORPUS:
        return 0.1  # the paper's, for such a corpus
    if not recipe.consistency:
        return 0.3
    return 0.25 if facts.gpus and recipe.d_model >= WIDE["d_model"] else 0.2


def _decay(recipe: Recipe, facts: Facts) -> dict[str, float]:
    """Weights should forget in a few epochs (Wang and Aitchison, 2024), however long one is."""
    decay = recipe.batch_tokens / (5 * facts.target_tokens * (recipe.learning_rate or math.inf))
    return {
        "weight_decay": round(min(max(decay / 2, recipe.weight_decay), 0.15), 2),
        "embedding_decay": round(min(decay, 0.25), 2),
    }


def _batch_tokens(recipe: Recipe, fixed: Mapping[str, Any], facts: Facts) -> int:
    """It grows with the run, and never so fast that more devices would make fewer updates."""
    if recipe.steps or "batch_tokens" in fixed:  # with steps, it would set the length of the run
        return recipe.batch_tokens
    tokens = _most_tokens(recipe, facts)
    # A GPU may have time for more tokens, but not for more steps. Then its batches are larger.
    filling = tokens / max(_most_steps(recipe, facts), _MANY_STEPS)
    batch = max(2048 * (tokens / 5e6) ** 0.3, min(filling, facts.target_tokens / _STEPS_AN_EPOCH))
    least = 1024 if facts.cores >= USEFUL_CORES and not facts.gpus else 512
    return max(least, 256 * round(batch / 256))


def _epochs(recipe: Recipe, fixed: Mapping[str, Any], facts: Facts) -> float:
    """About how many passes over the corpus the run will make."""
    launched = _most_steps(recipe, facts) * _batch_tokens(recipe, fixed, facts)
    return min(_most_tokens(recipe, facts), launched) / facts.target_tokens


def _most_steps(recipe: Recipe, facts: Facts) -> float:
    """How many the run's minutes allow, however small."""
    if not (facts.gpus and recipe.minutes):
        return math.inf
    return 60 * recipe.minutes / facts.gpus.least_seconds


def _most_tokens(recipe: Recipe, facts: Facts) -> float:
    """How many target tokens the run gets through, if its batches keep the devices busy."""
    speed = _TOKENS_A_SECOND * facts.cores * work(Recipe()) / work(recipe)
    if gpus := facts.gpus:
        speed = min(gpus.number * gpus.work_a_second / work(recipe), _FED_TOKENS_A_SECOND)
    limits = [
        (recipe.minutes, 60 * speed),
        (recipe.epochs, facts.target_tokens),
        (recipe.steps, recipe.batch_tokens),
    ]
    return min(count * tokens for count, tokens in limits if count)


def work(recipe: Recipe, vocab_size: int | None = None) -> float:
    """About how many multiplications the model makes for a target token."""
    pieces = vocab_size or recipe.vocab_size or size_for_alphabet(0)
    if recipe.sampled_pieces:
        pieces = min(pieces, recipe.sampled_pieces + _PIECES_IN_A_BATCH)
    layers = (4 * recipe.num_layers + 8 * recipe.num_decoder_layers) * recipe.d_model
    layers += 2 * (recipe.num_layers + recipe.num_decoder_layers) * recipe.dff
    return recipe.d_model * (layers + pieces) * (1.6 if recipe.consistency else 1)
