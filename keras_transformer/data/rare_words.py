"""Showing a model its rare words in more sentences (after Fadaee, Bisazza and Monz, 2017).

A word that a corpus has five times is forgotten before it comes again. So each epoch puts it, with
its translation, in the place of some common words: "in front of a window" becomes "in front of a
bakery". To keep the grammar, it goes only between such neighbours as it has had, on both sides.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.data.alignment import Aligner, Block, fits
from keras_transformer.data.batching import Sequences
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.text.words import split_words

_RARE = 40  # occurrences, at the most
_SURE = 4  # a translation that was seen less often may be a wrong link, and is used less
_FUNCTION_WORDS = 60  # this many of the most frequent words are told apart as neighbours
_FUNCTION_WORD = 0.05  # occurrences for each sentence. A word with more is not replaced
_REACH = 3  # how many words ahead an article may stand
_MOST_REPLACED = 0.5  # of the places of one kind
_PAIRS_AT_ONCE = 2000

Word = tuple[int, ...]  # the ids of its pieces
Entry = tuple[Word, Word]  # some source words, and their translation


class _Found(NamedTuple):
    """Aligned words in one pair."""

    entry: Entry
    frame: Any  # what their neighbours are like
    common: bool
    place: tuple[int, ...]  # the row, and on each side the first piece and the one after the last


class RareWords:
    """Knows the rare words of some pairs, and the places in those pairs that they fit."""

    def __init__(self, sample: tuple[Sequences, Sequences], tokenizer: Tokenizer) -> None:
        self._sample = sample
        found = list(_aligned_words(sample, tokenizer))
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

    def __call__(
        self, times: float, max_length: int, rng: np.random.Generator
    ) -> tuple[Sequences, Sequences]:
        """The pairs, with each rare word put in up to about `times` times."""
        chances = np.minimum(times * self._chances, _MOST_REPLACED)
        taken = np.flatnonzero(rng.random(len(chances)) < chances)
        points = self._starts[taken] + rng.random(len(taken)) * self._totals[taken]
        choices = np.searchsorted(self._ends, points).clip(max=len(self._ends) - 1)
        places = self._places[taken]
        varied = self._put(places, choices)
        fit = np.maximum(*(side.lengths for side in varied))[places[:, 0]] <= max_length
        return varied if fit.all() else self._put(places[fit], choices[fit])

    def _put(self, places: np.ndarray, choices: np.ndarray) -> tuple[Sequences, Sequences]:
        (sources, targets), rows = self._sample, places[:, 0]
        return (
            sources.replaced(rows, places[:, 1], places[:, 2], self._entries[0].select(choices)),
            targets.replaced(rows, places[:, 3], places[:, 4], self._entries[1].select(choices)),
        )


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


def _aligned_words(sample: tuple[Sequences, Sequences], tokenizer: Tokenizer) -> Iterator[_Found]:
    source, target = (_Side(side, tokenizer) for side in sample)
    pairs = list(zip(source.rows, target.rows, strict=True))
    aligner = Aligner(pairs[i] for i in np.random.default_rng(0).permutation(len(pairs)))
    usable = [row for row, pair in enumerate(pairs) if fits(pair)]
    reserved = set(tokenizer.reserved_ids)

    def describe(row: int, block: Block) -> Iterator[_Found]:
        (first, second), (a, b, c, d) = pairs[row], block
        entry = sum(first[a:b], ()), sum(second[c:d], ())
        if (
            source.counts[first[b - 1]] <= max(_FUNCTION_WORD * len(pairs), 2 * _RARE)
            and source.has_letters(first[b - 1])
            and target.has_letters(second[d - 1])
            and reserved.isdisjoint(entry[0] + entry[1])
        ):
            frame = source.frame(first, a, b), target.frame(second, c, d), target.cues(second, c)
            common = min(source.counts[word] for word in first[a:b]) > _RARE
            i, j = sum(map(len, first[:a])), sum(map(len, second[:c]))
            yield _Found(entry, frame, common, (row, i, i + len(entry[0]), j, j + len(entry[1])))

    for start in range(0, len(usable), _PAIRS_AT_ONCE):
        rows = usable[start : start + _PAIRS_AT_ONCE]
        for row, blocks in zip(rows, aligner.blocks([pairs[row] for row in rows]), strict=True):
            for block in blocks:
                yield from describe(row, block)


class _Side:
    """The sentences of one language, as words. In a script without spaces, each piece is one."""

    def __init__(self, sentences: Sequences, tokenizer: Tokenizer) -> None:
        # Bytes and special tokens are written in angle brackets.
        pieces = ["" if piece.startswith("<") else piece for piece in tokenizer.vocabulary]
        goes_on = [bool(x) and split_words(f"a{x[0]}")[1] != "a" for x in pieces]
        is_open = [x == "▁" or (bool(x) and split_words(f"{x}a")[-2] != "a") for x in pieces]

        def words(ids: list[int]) -> list[Word]:
            row: list[Word] = []
            for piece in ids:
                if row and goes_on[piece] and is_open[row[-1][-1]]:
                    row[-1] += (piece,)
                else:
                    row.append((piece,))
            return row

        self.rows = [words(sentences.row(i)[:-1]) for i in range(len(sentences))]
        self.counts = collections.Counter(word for row in self.rows for word in row)
        self._texts = {word: "".join(pieces[i] for i in word) for word in self.counts}
        self._function_words = {word for word, _ in self.counts.most_common(_FUNCTION_WORDS)}

    def has_letters(self, word: Word) -> bool:
        return any(map(str.isalpha, self._texts[word]))

    def frame(self, row: Sequence[Word], start: int, stop: int) -> Any:
        """The kinds of the words around `row[start:stop]`, and whether a space comes before it."""
        around = (self._kind(row[i]) if 0 <= i < len(row) else None for i in (start - 1, stop))
        return *around, self._texts[row[start]].startswith("▁")

    def cues(self, row: Sequence[Word], start: int) -> Any:
        """What tells the class and the gender of `row[start]`: an article, an ending, a capital."""
        before = row[max(0, start - _REACH) : start][::-1]
        article = next((word for word in before if word in self._function_words), None)
        return article, self._texts[before[0]][-1:] if before else None, self._capital(row[start])

    def _kind(self, word: Word) -> Word | bool:
        return word if word in self._function_words else self._capital(word)

    def _capital(self, word: Word) -> bool:
        return self._texts[word].lstrip("▁")[:1].isupper()
