"""Showing a model its rare words in more sentences (after Fadaee, Bisazza and Monz, 2017).

A word that a corpus has five times is forgotten before it comes again. So each epoch puts it, with
its translation, in the place of some common words: "in front of a window" becomes "in front of a
bakery". To keep the grammar, it goes only between such neighbours as it has had, on both sides.
"""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.data.batching import Sequences
from keras_transformer.data.word_alignment import AlignedCorpus, WordAlignment, Words
from keras_transformer.text.reserved import TOKENS

_RARE = 40  # occurrences, at the most
_SURE = 4  # a translation that was seen less often may be a wrong link, and is used less
_FUNCTION_WORDS = 60  # this many of the most frequent words are told apart as neighbours
_FUNCTION_WORD = 0.05  # occurrences for each sentence. A word with more is not replaced
_REACH = 3  # how many words ahead an article may stand
_MOST_REPLACED = 0.5  # of the places of one kind

Entry = tuple[tuple[int, ...], tuple[int, ...]]  # the ids of some words, and of their translation


class _Found(NamedTuple):
    """Aligned words in one pair."""

    entry: Entry
    frame: Any  # what their neighbours are like
    common: bool
    place: list[int]  # the row, and on each side the first piece and the one after the last


class RareWords:
    """Puts each rare word, with its translation, in the place of common ones that it fits.

    Give it to `Corpus.dataset` or `Corpus.batches` as `rare_words`.

    Args:
        corpus: A `Corpus`. Up to about 100,000 of its pairs are varied.
        times: How often an epoch puts in each rare word, at the most.
        stop: The step from which the pairs are left as they are, or a function that says whether
            a step is. A run should end on the corpus's own sentences.
    """

    def __init__(
        self,
        corpus: AlignedCorpus,
        times: float = 8.0,
        stop: int | Callable[[int], bool] | None = None,
    ) -> None:
        self.times, self.stop = times, stop
        found = _aligned_words(corpus.alignment)
        places = collections.Counter(x.frame for x in found if x.common)
        wanted = _wanted(found, places)

        # The entries are listed frame after frame, and each takes up its weight of one long line.
        entries = [entry for weights in wanted.values() for entry in weights]
        self._entries = [Sequences.of([entry[side] for entry in entries]) for side in (0, 1)]
        self._ends = np.cumsum([x for weights in wanted.values() for x in weights.values()])
        totals = np.array([sum(weights.values()) for weights in wanted.values()])
        numbers = {frame: number for number, frame in enumerate(wanted)}
        free = [x for x in found if x.common and x.frame in wanted]
        frames = np.array([numbers[x.frame] for x in free], int)
        self._places = np.array([x.place for x in free], int).reshape(-1, 5)
        self._starts, self._totals = (np.cumsum(totals) - totals)[frames], totals[frames]
        self._chances = self._totals / np.bincount(frames)[frames]

    def has_stopped(self, step: int) -> bool:
        """Whether the batch of `step` has the corpus's own sentences."""
        if self.stop is None:
            return False
        return self.stop(step) if callable(self.stop) else step >= self.stop

    def __call__(
        self, sources: Sequences, targets: Sequences, room: np.ndarray, rng: np.random.Generator
    ) -> tuple[Sequences, Sequences]:
        """Vary the pairs that were aligned. One that would outgrow its `room` stays as it is."""

        def put(places: np.ndarray, choices: np.ndarray) -> tuple[Sequences, Sequences]:
            (rows, a, b, c, d), new = places.T, [side.select(choices) for side in self._entries]
            return sources.replaced(rows, a, b, new[0]), targets.replaced(rows, c, d, new[1])

        chances = np.minimum(self.times * self._chances, _MOST_REPLACED)
        taken = np.flatnonzero(rng.random(len(chances)) < chances)
        points = self._starts[taken] + rng.random(len(taken)) * self._totals[taken]
        choices = np.searchsorted(self._ends, points).clip(max=len(self._ends) - 1)
        places = self._places[taken]
        varied = put(places, choices)
        fit = (np.maximum(*(side.lengths for side in varied)) <= room)[places[:, 0]]
        return varied if fit.all() else put(places[fit], choices[fit])


def _wanted(found: list[_Found], places: dict[Any, int]) -> dict[Any, dict[Entry, float]]:
    """How often each entry should go into each frame, for its word to go in once."""
    counts = collections.Counter(x.entry for x in found)
    words = collections.Counter(x.entry[0] for x in found)
    frames: dict[Entry, dict[Any, int]] = collections.defaultdict(dict)
    for entry, frame, common, _ in found:
        # Common words may make a rare phrase, but once may be chance.
        if words[entry[0]] <= _RARE and (counts[entry] > 1 or not common) and frame in places:
            frames[entry][frame] = places[frame]
    wanted: dict[Any, dict[Entry, float]] = collections.defaultdict(dict)
    for entry, room in frames.items():
        weight = counts[entry] / max(words[entry[0]], _SURE) / sum(room.values())
        for frame, size in room.items():
            wanted[frame][entry] = weight * size
    return wanted


def _aligned_words(alignment: WordAlignment) -> list[_Found]:
    """The blocks that end in a word with content, and have no reserved token."""
    (source, target), (a, b, c, d) = alignment.words, alignment.blocks.T
    most = max(_FUNCTION_WORD * len(alignment.sentences[0]), 2 * _RARE)
    usable = source.counts[b - 1] <= most
    for words, start, stop in ((source, a, b), (target, c, d)):
        usable &= words.each(lambda text: any(map(str.isalpha, text)))[stop - 1]
        usable &= ~_any_in(words.each(lambda text: any(x in TOKENS for x in text)), start, stop)
    a, b, c, d = alignment.blocks[usable].T

    rows, entries, places = source.rows[a], [], []
    for words, sentences, start, stop in zip(
        alignment.words, alignment.sentences, (a, c), (b, d), strict=True
    ):
        ids, first, last = tuple(sentences.ids.tolist()), words.starts[start], words.starts[stop]
        entries.append([ids[i:j] for i, j in zip(first.tolist(), last.tolist(), strict=True)])
        places += [first - sentences.starts[rows], last - sentences.starts[rows]]
    frames = [*_frame(source, a, b), *_frame(target, c, d), *_cues(target, c)]
    return list(
        map(
            _Found,
            zip(*entries, strict=True),
            zip(*(column.tolist() for column in frames), strict=True),
            (~_any_in(source.counts <= _RARE, a, b)).tolist(),
            np.stack([rows, *places], axis=1).tolist(),
        )
    )


def _frame(words: Words, start: np.ndarray, stop: np.ndarray) -> list[np.ndarray]:
    """The kinds of the words around each `start:stop`, and whether a space comes before it."""
    kinds = np.where(_is_function_word(words), 2 + words.types, words.each(_has_capital))
    spaces = words.each(lambda text: text.startswith(" "))
    return [_beside(words, kinds, start, -1), _beside(words, kinds, stop - 1, 1), spaces[start]]


def _cues(words: Words, start: np.ndarray) -> list[np.ndarray]:
    """What tells the class and the gender of each word: an article, an ending, a capital."""
    function_words = np.where(_is_function_word(words), words.types, -1)
    article = np.full(len(start), -1)
    for distance in range(1, _REACH + 1):  # the nearest one
        article = np.where(article < 0, _beside(words, function_words, start, -distance), article)
    endings = words.each(lambda text: ord(text[-1]) if text else 0, int)
    return [article, _beside(words, endings, start, -1), words.each(_has_capital)[start]]


def _beside(words: Words, values: np.ndarray, places: np.ndarray, offset: int) -> np.ndarray:
    """The value of the word at `offset` from each of `places`, or -1 outside its sentence."""
    rows, others = words.rows[places], places + offset
    inside = (words.firsts[rows] <= others) & (others < words.firsts[rows + 1])
    return np.where(inside, values[np.where(inside, others, places)], -1)


def _any_in(flags: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    before = np.append(0, np.cumsum(flags))
    return before[stop] > before[start]


def _is_function_word(words: Words) -> np.ndarray:
    by_count = np.argsort(-np.bincount(words.types), kind="stable")
    return np.isin(words.types, by_count[:_FUNCTION_WORDS])


def _has_capital(text: str) -> bool:
    return text.lstrip()[:1].isupper()
