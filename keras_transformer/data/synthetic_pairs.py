"""Synthetic pairs, made from a corpus's own, for what people type and corpora lack.

They teach the reserved tokens, single words and short phrases, and to read past a typo.
"""

import collections
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_transformer.data.word_alignment import WordAlignment, Words
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.reserved import HOLE, MARKS, SLOTS, TOKENS, WORDS, Family, seat_marks
from keras_transformer.text.strings import PYTHON

_FUNCTION_WORD_SHARE = 0.02  # a word more frequent than this is no noun, and no span stands for it
_MARKS = frozenset(MARKS.tokens + HOLE)
_SAME_PHRASE = 4  # the most pairs of one phrase


def make_synthetic_pairs(alignment: WordAlignment, count: int, seed: int) -> list[Pair]:
    """Up to `count` pairs, each from another of the aligned ones. The `seed` fixes all choices."""
    source, target = alignment.words
    usable = np.ones(len(alignment.sentences[0]), bool)
    blocks = alignment.blocks
    for words, bounds in ((source, slice(0, 2)), (target, slice(2, 4))):
        # A byte has no text to write, and a sentence that has spans already teaches them.
        usable[words.rows[words.each(lambda text: not text or any(x in TOKENS for x in text))]] = 0
        is_word = words.each(lambda text: any(map(str.isalnum, text)))
        blocks = blocks[is_word[blocks[:, bounds] - [0, 1]].all(axis=1)]  # no punctuation at an end
    first_blocks = np.searchsorted(blocks[:, 0], source.firsts)

    maker = _Maker(source, seed)
    pairs: list[Pair] = []
    rows = np.flatnonzero(usable).tolist()
    for row in maker.rng.sample(rows, min(count, len(rows))):
        firsts = np.repeat([source.firsts[row], target.firsts[row]], 2)
        own = (blocks[first_blocks[row] : first_blocks[row + 1]] - firsts).tolist()
        pairs += maker(_Sentence(source, row), _Sentence(target, row), [Block(*x) for x in own])
    return pairs


class Block(NamedTuple):
    """In one pair, source words `start:stop` and target words `first:last` translate each other."""

    start: int
    stop: int
    first: int
    last: int


class _Sentence:
    """A text in parts. Its words are at the odd places, with the spaces between them around."""

    def __init__(self, words: Words, row: int) -> None:
        texts = [words.texts[x] for x in words.types[words.firsts[row] : words.firsts[row + 1]]]
        self.parts = [part for text in texts for part in (" " * text.count(" "), text.strip(" "))]
        self.parts = ["", *self.parts[1:], ""]
        self.words = [word.lower() for word in self.parts[1::2]]

    def text(self, start: int, stop: int) -> str:
        return "".join(self.parts[2 * start + 1 : 2 * stop])

    def replace(self, start: int, stop: int, token: str) -> None:
        self.parts[2 * start + 1 : 2 * stop] = [token] + [""] * (2 * (stop - start) - 2)

    def enclose(self, start: int, stop: int, before: str, after: str) -> None:
        self.parts[2 * start] += before
        self.parts[2 * stop] = after + self.parts[2 * stop]

    def __str__(self) -> str:
        text = "".join(self.parts)
        return text if _MARKS.isdisjoint(text) else seat_marks(PYTHON, text)


class _Maker:
    """Makes a pair of a random kind from each that it is shown. Each kind is one method."""

    def __init__(self, source: Words, seed: int) -> None:
        self.rng = random.Random(seed)
        self._phrases: collections.Counter[str] = collections.Counter()
        self._counts: collections.Counter[str] = collections.Counter()
        for text, count in zip(source.texts, np.bincount(source.types).tolist(), strict=True):
            self._counts[text.strip(" ").lower()] += count * any(map(str.isalnum, text))
        self._most_for_content = _FUNCTION_WORD_SHARE * self._counts.total()

    def __call__(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        weights = {self._phrase: 9, self._words: 4, self._tags: 2.5}
        weights |= {self._slots: 1.5, self._loose: 1.5, self._typo: 1.5}
        [kind] = self.rng.choices(list(weights), list(weights.values()))
        return kind(source, target, blocks)

    def _words(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """`A man reads ① to ②.`"""
        return self._replaced(source, target, self._some(source, blocks), WORDS)

    def _slots(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """The same, with tokens that keep their order."""
        return self._replaced(source, target, _in_order(self._some(source, blocks)), SLOTS)

    def _replaced(
        self, source: _Sentence, target: _Sentence, blocks: list[Block], family: Family
    ) -> Iterator[Pair]:
        for block, token in zip(blocks, self._tokens(family, len(blocks)), strict=False):
            source.replace(block.start, block.stop, token)
            target.replace(block.first, block.last, token)
        if blocks:
            yield str(source), str(target)

    def _tags(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """`A <b>brown dog</b> runs.`, a tag alone, and a tag around a token."""
        blocks = _in_order(self._some(source, _runs(blocks, self.rng.randint(1, 3))))[:3]
        tokens, words = iter(self._tokens(MARKS, 2 * len(blocks))), iter(WORDS.tokens)
        for block in blocks:
            if self.rng.random() < 0.2:
                source.replace(block.start, block.stop, word := next(words))
                target.replace(block.first, block.last, word)
            before = next(tokens) if self.rng.random() < 0.85 else ""
            source.enclose(block.start, block.stop, before, after := next(tokens))
            target.enclose(block.first, block.last, before, after)
        if blocks:
            yield str(source), str(target)

    def _loose(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """Spans before or after the whole sentence, such as `<p>`, an emoji or a link."""
        (opening, closing), word = tuple(self._tokens(MARKS, 2)), self._tokens(WORDS, 1)
        forms = [f"{opening} {{}}{closing}", f"{{}}{opening}", f"{opening} {{}}"]
        forms += [f"{{}} {word}", f"{{}} {word}", f"{word} {{}}", f"{word}: {{}}", f"{{}} ({word})"]
        form = self.rng.choice(forms)
        yield form.format(source), form.format(target)

    def _phrase(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """A word, or two or three, as a pair of its own."""
        runs = _runs(blocks, self.rng.choice([1, 1, 1, 2, 3]))
        # A first word has a capital that its translation may lack, or the other way round.
        runs = [b for b in self._content(source, runs) if (b.start == 0) == (b.first == 0)]
        self.rng.shuffle(runs)
        if runs:
            block = min(runs, key=lambda b: self._phrases[source.text(b.start, b.stop)])
            phrase = source.text(block.start, block.stop)
            self._phrases[phrase] += 1
            if self._phrases[phrase] <= _SAME_PHRASE:
                yield phrase, target.text(block.first, block.last)

    def _typo(self, source: _Sentence, target: _Sentence, blocks: list[Block]) -> Iterator[Pair]:
        """Two letters swapped, one missing or one doubled, in a word of the source."""
        if long := [i for i, word in enumerate(source.words) if len(word) > 3 and word.isalpha()]:
            place = self.rng.choice(long)
            word = source.text(place, place + 1)
            i = self.rng.randrange(1, len(word) - 1)
            middle = self.rng.choice(
                [word[i + 1] + word[i], word[i + 1], word[i] + word[i : i + 2]]
            )
            source.replace(place, place + 1, word[:i] + middle + word[i + 2 :])
            yield str(source), str(target)

    def _content(self, source: _Sentence, blocks: list[Block]) -> list[Block]:
        return [b for b in blocks if self._count(source, b) < self._most_for_content]

    def _count(self, source: _Sentence, block: Block) -> int:
        """How often the sources have the block's last word."""
        return self._counts[source.words[block.stop - 1]]

    def _some(self, source: _Sentence, blocks: list[Block]) -> list[Block]:
        """A few of the blocks that end in a word with content, the rarer words the likelier."""
        count = self.rng.choice([1, 1, 2, 2, 3, 4, 6])

        def rank(block: Block) -> float:
            return self.rng.random() * self._count(source, block) ** 0.25

        return sorted(sorted(self._content(source, blocks), key=rank)[:count])

    def _tokens(self, family: Family, count: int) -> str:
        """Consecutive ones. Most start at the first, as in use; the others teach the later ones."""
        spare = len(family.tokens) - count
        first = 0 if self.rng.random() < 0.6 else self.rng.randint(0, spare)
        return family.tokens[first : first + count]


def _in_order(blocks: list[Block]) -> list[Block]:
    """Those that follow each other in the target as they do in the source."""
    kept: list[Block] = []
    for block in blocks:
        if not kept or block.first >= kept[-1].last:
            kept.append(block)
    return kept


def _runs(blocks: list[Block], count: int) -> list[Block]:
    """`blocks`, with up to `count` joined where they are neighbours on both sides."""
    runs: list[tuple[Block, int]] = []
    for block in blocks:
        last, joined = runs[-1] if runs else (block, count)
        touches = block.first == last.last or block.last == last.first
        if joined < count and block.start == last.stop and touches:
            ends = min(last.first, block.first), max(last.last, block.last)
            runs[-1] = Block(last.start, block.stop, *ends), joined + 1
        else:
            runs.append((block, 1))
    return [block for block, _ in runs]
