"""Training pairs made from a corpus's own, for what people type and corpora lack.

They teach the reserved tokens, single words and short phrases, and to read past a typo.
"""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence

from keras_transformer.data.alignment import Aligner, Block, fits
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.reserved import HOLE, MARKS, SLOTS, TOKENS, WORDS, Family, seat_marks
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.words import split_words

MAX_MADE_PAIRS = 200_000
KINDS = {"words": 4, "slots": 1.5, "tags": 2.5, "loose": 1.5, "phrase": 9, "typo": 1.5}
_FUNCTION_WORD_SHARE = 0.02  # a word more frequent than this is no noun, and no span stands for it
_MARKS = frozenset(MARKS.tokens + HOLE)
_SAME_PHRASE = 4  # the most pairs of one phrase


class _Sentence:
    """A text in parts. Its words are at the odd places, with what lies between them around."""

    def __init__(self, text: str) -> None:
        self.parts = split_words(text)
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


class PairMaker:
    """Makes about `share` pairs for each that it is shown, the same ones for the same `seed`.

    Args:
        sample: Pairs to learn word alignments from.
        share: Lowered where it would give more than `MAX_MADE_PAIRS` for the corpus.
        corpus_pairs: The number of pairs that it will be shown.
        seed: Of all choices.
    """

    def __init__(self, sample: Sequence[Pair], share: float, corpus_pairs: int, seed: int) -> None:
        self.rng = random.Random(seed)
        self.share = min(share, MAX_MADE_PAIRS / corpus_pairs)
        shuffled = self.rng.sample(sample, len(sample))  # the aligner may not read all of it
        self.aligner = Aligner((_Sentence(a).words, _Sentence(b).words) for a, b in shuffled)
        self._phrases: collections.Counter[str] = collections.Counter()

    def __call__(self, pairs: Sequence[Pair]) -> list[Pair]:
        """The pairs made of some of `pairs`."""
        chosen = [
            (_Sentence(source), _Sentence(target))
            for source, target in pairs
            if self.rng.random() < self.share and len(source) + len(target) < 2000
            if set(TOKENS).isdisjoint(source)
        ]
        chosen = [pair for pair in chosen if fits((pair[0].words, pair[1].words))]
        aligned = self.aligner.blocks([(source.words, target.words) for source, target in chosen])
        kinds = self.rng.choices(list(KINDS), list(KINDS.values()), k=len(chosen))
        made = (
            getattr(self, f"_{kind}")(source, target, blocks)
            for kind, (source, target), blocks in zip(kinds, chosen, aligned, strict=True)
        )
        return list(itertools.chain.from_iterable(made))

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

    def _loose(self, source: _Sentence, target: _Sentence, _: list[Block]) -> Iterator[Pair]:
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

    def _typo(self, source: _Sentence, target: _Sentence, _: list[Block]) -> Iterator[Pair]:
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
        shares = self.aligner.source_shares
        return [b for b in blocks if shares.get(source.words[b.stop - 1], 0) < _FUNCTION_WORD_SHARE]

    def _some(self, source: _Sentence, blocks: list[Block]) -> list[Block]:
        """A few of the blocks that end in a word with content, the rarer words the likelier."""
        shares, count = self.aligner.source_shares, self.rng.choice([1, 1, 2, 2, 3, 4, 6])

        def rank(block: Block) -> float:
            return self.rng.random() * shares.get(source.words[block.stop - 1], 0) ** 0.25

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
