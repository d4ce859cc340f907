"""Fitting the `tiny` and `small` recipes to a corpus and to the time that there is.

The speed of training is estimated from the number of cores, not measured, so that the same command
makes the same choices each time.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformer.corpora.survey import Survey
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import size_for_alphabet
from keras_transformer.text.words import split_words
from keras_transformer.training.presets import Recipe

PRESETS = ("tiny", "small")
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
_VOCABULARIES = {512: 32_000, 256: 16_000, 192: 8192}
_WHOLE_WORDS = 0.93  # the share of a corpus's running words that should have a piece each
_WITH_RARE_WORDS = 0.97
_SWAPS_BESIDE_RARE_WORDS = 0.2
_LEAST_COUNT = 3  # a rarer word cannot teach the model a piece of its own
_MOST_PIECES = 16_384  # with more, decoding spends most of its time on the vocabulary
_MANY_EPOCHS = 3
_PAIRS_FOR_SWAPS = 5000  # in fewer, most words occur too seldom to tell which are alike
_PAIRS_FOR_RARE_WORDS = 80_000  # with their made pairs, these fit the one shard that is varied
_PAIRS_TO_UNTIE = 20_000  # no smaller corpus has been shown to gain
_PAIRS_TO_COUNT, _CHARACTERS_TO_COUNT = 30_000, 1000  # the second is of each text


def tailor(
    recipe: Recipe, flags: dict[str, Any], found: Survey, cores: float, gpu: bool = False
) -> dict[str, Any]:
    """Values for what `flags` leave open in `recipe`, which has a preset's values for those."""
    lengths = [1 + len(target.encode()) / _BYTES_A_TOKEN for _, target in found.sample]
    corpus = found.usable * sum(lengths) / len(lengths)  # target tokens
    values: dict[str, Any] = {}

    def tokens_seen(**more: Any) -> float:
        changed = dataclasses.replace(recipe, **values | more | flags)
        return _tokens_seen(changed, corpus, cores)

    if flags.keys().isdisjoint(_SHAPES[0][0]):
        for shape, least_corpus, least_seen in _SHAPES:
            if corpus >= least_corpus and tokens_seen(**shape) >= least_seen:
                width = shape["d_model"]
                values = shape | {"learning_rate": round(6e-3 * (128 / width) ** 0.5, 4)}
                if width in _VOCABULARIES:
                    values["vocab_size"] = _VOCABULARIES[width]
                break

    def grow_vocabulary(share: float) -> None:
        pieces = 0 if "vocab_size" in flags else _pieces_for_words(found.sample, share)
        if pieces > values.get("vocab_size", 0):
            values["vocab_size"] = pieces

    grow_vocabulary(_WHOLE_WORDS)
    # A second pass over each batch pays only where there is time for many epochs even so.
    if recipe.consistency and tokens_seen() < 25 * corpus:
        values["consistency"] = 0.0
    # A model that sees each pair a few times has no time to overfit, and noise only slows it.
    epochs = tokens_seen() / corpus
    dropout = 0.11 * math.log(max(epochs, 1)) - 0.11
    if epochs < _MANY_EPOCHS or found.usable < _PAIRS_FOR_SWAPS:
        values["swaps"] = 0.0
    if recipe.rare_words and ("swaps" in values or found.usable > _PAIRS_FOR_RARE_WORDS):
        values["rare_words"] = 0.0
    if (values | flags).get("rare_words", recipe.rare_words):
        values.setdefault("swaps", _SWAPS_BESIDE_RARE_WORDS)
        grow_vocabulary(_WITH_RARE_WORDS)  # they are then seen often enough to learn a piece
    if recipe.focus and epochs < _MANY_EPOCHS:  # what is unlikely may just not be learned yet
        values["focus"] = 0.0
    # Tables of their own learn sooner, but overfit in many epochs. They need a common start.
    if epochs < _MANY_EPOCHS and found.usable >= _PAIRS_TO_UNTIE and recipe.aligned_start:
        values["tie_embeddings"] = "none"
    if (values | flags).get("swaps", recipe.swaps):
        dropout *= 0.75  # they do part of its work
    most = 0.2 if (values | flags).get("consistency", recipe.consistency) else 0.3
    values["dropout_rate"] = round(min(max(dropout, 0.0), most), 2)
    if not recipe.steps:  # with a number of steps, the batch would set the length of the run
        batch = 2048 * (tokens_seen() / 5e6) ** 0.3
        values["batch_tokens"] = max(512, 256 * round(batch / 256), 1024 * int(cores // 4))
    if gpu:  # there two halves would mean twice the operations to launch
        values["mixed_lengths"] = False
    if epochs >= _MANY_EPOCHS and recipe.optimizer == "muon":
        values |= _decay(dataclasses.replace(recipe, **values | flags), corpus)
    return {name: value for name, value in values.items() if name not in flags}


def _decay(recipe: Recipe, corpus: float) -> dict[str, float]:
    """Weights should forget in a few epochs (Wang and Aitchison, 2024), however long one is."""
    decay = recipe.batch_tokens / (5 * corpus * (recipe.learning_rate or math.inf))
    return {
        "weight_decay": round(min(max(decay / 2, recipe.weight_decay), 0.15), 2),
        "embedding_decay": round(min(decay, 0.25), 2),
    }


def _pieces_for_words(sample: Sequence[Pair], share: float) -> int:
    """A vocabulary size for a corpus of varied words, or 0 where the tokenizer's own will do.

    A small model spells a word from pieces far worse than it picks a whole one, and whole words
    align better. Where few words make up the text, more pieces only cost time.
    """
    pairs = sample[:: math.ceil(len(sample) / _PAIRS_TO_COUNT)]
    texts = [text[:_CHARACTERS_TO_COUNT] for pair in pairs for text in pair]
    words = collections.Counter(word for text in texts for word in split_words(text)[1::2])
    counts = np.array(sorted(words.values(), reverse=True))
    wanted = (counts.cumsum() <= share * counts.sum()) & (counts >= _LEAST_COUNT)
    pieces = min(int(wanted.sum()) // 1024 * 1024, _MOST_PIECES)
    return pieces if pieces > size_for_alphabet(len(set("".join(texts)))) else 0


def _tokens_seen(recipe: Recipe, corpus: float, cores: float) -> float:
    """About how many target tokens the run will train on."""

    def work(x: Recipe) -> float:
        pieces = x.vocab_size or size_for_alphabet(0)
        if x.sampled_pieces:
            pieces = min(pieces, x.sampled_pieces + _PIECES_IN_A_BATCH)
        layers = (4 * x.num_layers + 8 * x.num_decoder_layers) * x.d_model
        layers += 2 * (x.num_layers + x.num_decoder_layers) * x.dff
        return x.d_model * (layers + pieces) * (1.6 if x.consistency else 1)

    speed = _TOKENS_A_SECOND * cores * work(Recipe()) / work(recipe)
    limits = [
        (recipe.minutes, 60 * speed),
        (recipe.epochs, corpus),
        (recipe.steps, recipe.batch_tokens),
    ]
    return min(count * tokens for count, tokens in limits if count)


def first_release(preset: str, start_width: int | None) -> dict[str, Any]:
    """The values that a run of format 1, which stored none, had where no flag gave one.

    `start_width` is that of the model that it fine-tunes, if it does.
    """
    values: dict[str, Any] = {"rotary": False, "made_pairs": 0.0, "aligned_start": False}
    if preset in PRESETS:
        values["batch_tokens"] = 3072
    if start_width is not None:
        values |= {"optimizer": "adam", "learning_rate": 0.04 / start_width, "warmup_steps": 100}
        values |= {"schedule": "linear", "weight_decay": 0.0, "clip_norm": 1.0}
    elif preset in PRESETS:
        values["dropout_rate"] = 0.15 if preset == "tiny" else 0.2
    return values
