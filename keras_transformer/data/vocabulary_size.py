"""How many pieces a corpus needs.

A small model spells a word from pieces far worse than it picks a whole one, and whole words align
better. Where few words make up the text, more pieces only cost time.
"""

import collections
import math
from collections.abc import Sequence

import numpy as np

from keras_transformer.text.cleaning import Pair
from keras_transformer.text.tokenizers.tokenizer import size_for_alphabet
from keras_transformer.text.words import split_words

WHOLE_WORDS = 0.93  # the share of a corpus's running words that should have a piece each
_LEAST_COUNT = 3  # a rarer word cannot teach the model a piece of its own
_MOST_PIECES = 16_384  # with more, decoding spends most of its time on the vocabulary
_PAIRS_TO_COUNT, _CHARACTERS_TO_COUNT = 30_000, 1000  # the second is of each text


def vocabulary_sizes(sample: Sequence[Pair], *shares: float) -> list[int]:
    """For each share of the running words, a size at which those have a piece each."""
    pairs = sample[:: math.ceil(len(sample) / _PAIRS_TO_COUNT)]
    text = "\n".join(text[:_CHARACTERS_TO_COUNT] for pair in pairs for text in pair)
    words = collections.Counter(word for x in text.split("\n") for word in split_words(x)[1::2])
    counts = np.array(sorted(words.values(), reverse=True))
    wanted = [(counts.cumsum() <= x * counts.sum()) & (counts >= _LEAST_COUNT) for x in shares]
    least = size_for_alphabet(len(set(text)))
    return [max(least, min(int(x.sum()) // 1024 * 1024, _MOST_PIECES)) for x in wanted]
