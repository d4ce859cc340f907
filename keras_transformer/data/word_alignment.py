"""The one word alignment of a corpus, for its synthetic pairs, rare words and first weights.

Pieces are aligned, because the parts of a rare word are often common. A word then has the links of
its pieces.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from keras_transformer.data.alignment import Aligner
from keras_transformer.data.batching import Sequences
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.text.words import split_words

_LONGEST_BLOCK = 4  # words


class Words:
    """The words of many sentences, one after another. Punctuation counts as words.

    In a script without spaces, each piece is a word.

    Attributes:
        starts: Where each word starts in the sentences' flat `ids`, and then their end.
        rows: The sentence of each word.
        firsts: The first word of each sentence, and then the number of words.
        types: For each word, its place in `pieces` and `texts`.
        counts: For each word, how often the sentences have it.
        pieces: The ids of each different word.
        texts: Its text, with the space before it. That of a byte is empty.
    """

    def __init__(self, sentences: Sequences, tokenizer: Tokenizer) -> None:
        # Bytes and special tokens are written in angle brackets.
        texts = ["" if x.startswith("<") else x.replace("▁", " ") for x in tokenizer.vocabulary]
        goes_on = np.array([bool(x) and split_words(f"a{x[0]}")[1] != "a" for x in texts])
        is_open = np.array(
            [x == " " or (bool(x) and split_words(f"{x}a")[-2] != "a") for x in texts]
        )
        ids = sentences.ids
        begins = ~(goes_on[ids] & is_open[np.roll(ids, 1)])
        begins[sentences.starts[sentences.lengths > 0]] = True
        self.starts = np.append(np.flatnonzero(begins), len(ids))
        self.rows = np.repeat(np.arange(len(sentences)), sentences.lengths)[begins]
        self.firsts = np.searchsorted(self.rows, np.arange(len(sentences) + 1))

        flat, bounds = tuple(ids.tolist()), self.starts.tolist()
        numbers: dict[tuple[int, ...], int] = {}
        words = (flat[start:stop] for start, stop in zip(bounds, bounds[1:], strict=False))
        self.types = np.array([numbers.setdefault(word, len(numbers)) for word in words], int)
        self.counts = np.bincount(self.types)[self.types]
        self.pieces = list(numbers)
        self.texts = ["".join(texts[i] for i in word) for word in self.pieces]

    def each(self, function: Callable[[str], Any], dtype: type = bool) -> np.ndarray:
        """`function` of the text of each word."""
        return np.array([function(text) for text in self.texts], dtype)[self.types]

    def membership(self) -> sparse.csr_array:
        """`[words, tokens]`: 1 where the token is part of the word."""
        tokens = self.starts[-1]
        shape = len(self.types), tokens
        return sparse.csr_array((np.ones(tokens), np.arange(tokens), self.starts), shape)


class WordAlignment:
    """Which words of some tokenised pairs translate each other. Each part is computed once."""

    def __init__(self, sources: Sequences, targets: Sequences, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.sentences = sources.without_end_tokens(), targets.without_end_tokens()
        self._aligner = Aligner(*self.sentences, tokenizer.vocab_size)

    @functools.cached_property
    def words(self) -> list[Words]:
        """Those of the sources, and those of the targets."""
        return [Words(side, self.tokenizer) for side in self.sentences]

    @functools.cached_property
    def links(self) -> sparse.csr_array:
        """`[source id, target id]`: about 1 for two pieces that always translate each other."""
        counts, ids = self._aligner.counts, np.concatenate([x.ids for x in self.sentences])
        frequencies = 1 + np.bincount(ids, minlength=self.tokenizer.vocab_size)
        weights = counts.data / np.sqrt(frequencies[counts.row] * frequencies[counts.col])
        seen = counts.data > 0.05
        return sparse.csr_array((weights[seen], (counts.row[seen], counts.col[seen])), counts.shape)

    @functools.cached_property
    def blocks(self) -> np.ndarray:
        """Rows `(start, stop, first, last)`, in the order of the sources.

        Each says that the source `words` in `start:stop` translate the target ones in `first:last`.
        """
        source, target = (words.membership() for words in self.words)
        of_source, of_target = (source @ x @ target.T for x in self._aligner.posteriors())
        return _blocks(  # a word's share is the mean of its pieces'
            sparse.csr_array(of_source.multiply(1 / source.sum(1)[:, None])),
            sparse.csr_array(of_target.multiply(1 / target.sum(1)[None, :])),
        )


class AlignedCorpus(Protocol):
    """What augmentation needs of a `Corpus`."""

    tokenizer: Tokenizer
    sample: tuple[Sequences, Sequences]

    @property
    def alignment(self) -> WordAlignment: ...


def _blocks(of_source: sparse.csr_array, of_target: sparse.csr_array) -> np.ndarray:
    """Grow each link that both directions make by the words that one of them adds.

    That joins "tennis ball" to "Tennisball". A block has no gap, and no link leads out of it.
    """
    higher, lower = of_source.maximum(of_target), of_source.minimum(of_target)
    (rows, columns), (height, width) = (higher > 0.5).nonzero(), higher.shape
    graph = sparse.coo_array((np.ones(len(rows)), (rows, height + columns)), (height + width,) * 2)
    count, groups = connected_components(graph, directed=False)
    is_block = np.zeros(count, bool)
    is_block[groups[(higher > 0.7).multiply(lower > 0.25).nonzero()[0]]] = True
    bounds = []
    for side in np.split(groups, [height]):
        start, stop = np.full(count, len(side)), np.zeros(count, int)
        np.minimum.at(start, side, np.arange(len(side)))
        np.maximum.at(stop, side, np.arange(len(side)) + 1)
        sizes = np.bincount(side, minlength=count)
        is_block &= (stop - start == sizes) & (sizes <= _LONGEST_BLOCK)
        bounds += [start, stop]
    blocks = np.stack(bounds, axis=1)[is_block]
    return blocks[np.argsort(blocks[:, 0])]
