"""Varying a small corpus, by swapping a word and its translation for a like pair.

"My father is busy" becomes "My uncle is busy", on both sides at once. A model that meets its
sentences again and again then cannot learn them by heart, and sees rare words in more places.
"""

from collections.abc import Callable

import numpy as np

from keras_transformer.data.batching import Batch, Sequences
from keras_transformer.data.context_embeddings import group_by_context
from keras_transformer.data.word_alignment import AlignedCorpus
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

_SURE = 0.25  # the least weight of a link
_FUNCTION_WORD = 0.05  # occurrences for each sentence. A piece with more stays where it is
_CHOICES = 10  # for each link. With more, too many sentences lose their grammar
_WIDTH, _LINKS_AT_ONCE = 128, 512


class WordSwaps:
    """A transform that swaps aligned words for like ones, on both sides of a batch.

    Args:
        corpus: A `Corpus`.
        share: Of the aligned words. Function words and protected spans stay.
        progress: From a step to the share of the run that is before it. Endings and articles are
            not adjusted, so with it the swaps fade from the middle, and the last tenth has none.
    """

    def __init__(
        self,
        corpus: AlignedCorpus,
        share: float = 0.3,
        progress: Callable[[int], float] | None = None,
    ) -> None:
        self.share, self.progress = share, progress
        sample, tokenizer, links = corpus.sample, corpus.tokenizer, corpus.alignment.links.tocoo()
        self._size = size = tokenizer.vocab_size
        is_word = np.array([_is_word(piece) for piece in tokenizer.vocabulary])
        is_word[list(tokenizer.reserved_ids)] = False
        is_rare = np.bincount(sample[0].ids, minlength=size) < _FUNCTION_WORD * len(sample[0])
        first, second = links.row.astype(np.int64), links.col
        sure = (links.data > _SURE) & is_word[first] & is_word[second] & is_rare[first]
        self._keys = np.unique(first[sure] * size + second[sure])  # sorted, to be searched
        self._sources, self._targets = np.divmod(self._keys, size)
        self._choices = self._like_links(sample, tokenizer)

    def _like_links(self, sample: tuple[Sequences, Sequences], tokenizer: Tokenizer) -> np.ndarray:
        """`[links, choices]`. Where too few others fit, a link is its own choice."""
        noise = np.random.default_rng(0).normal(0, _WIDTH**-0.5, (self._size, _WIDTH))
        contexts = group_by_context(noise, *sample)
        sources, targets = self._sources, self._targets
        vectors = np.hstack([contexts[sources], contexts[targets]])
        starts_word = np.array([piece.startswith("▁") for piece in tokenizer.vocabulary])
        kinds = 2 * starts_word[sources] + starts_word[targets]
        choices = np.repeat(np.arange(len(sources))[:, None], _CHOICES, axis=1)
        for start in range(0, len(sources), _LINKS_AT_ONCE):
            rows = slice(start, start + _LINKS_AT_ONCE)
            fits = kinds[rows, None] == kinds
            fits &= (sources[rows, None] != sources) & (targets[rows, None] != targets)
            likeness = np.where(fits, vectors[rows] @ vectors.T, -np.inf)
            best = np.argpartition(-likeness, min(_CHOICES, len(sources)) - 1)[:, :_CHOICES]
            place = choices[rows, : best.shape[1]]
            place[:] = np.where(np.take_along_axis(fits, best, 1), best, place)
        return choices

    def __call__(self, batch: Batch, rng: np.random.Generator, step: int) -> Batch:
        """A copy of `batch` in which some of the linked pieces are swapped."""
        left = 0.9 - self.progress(step) if self.progress else 1.0
        if (share := self.share * min(left / 0.4, 1.0)) <= 0:
            return batch
        (source, target_in), labels = batch
        rows, columns = np.nonzero(np.isin(source, self._sources))
        keys = source[rows, columns, None].astype(np.int64) * self._size + labels[rows]
        links = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)  # [pieces, T]
        linked = self._keys[links] == keys
        # A piece that has two partners in its sentence stays: which of them would have to change?
        partners = np.zeros(labels.shape, int)
        np.add.at(partners, rows, linked)
        linked &= (linked.sum(1, keepdims=True) == 1) & (partners[rows] == 1)
        pieces, places = np.nonzero(linked & (rng.random((len(rows), 1)) < share))
        new = self._choices[links[pieces, places], rng.integers(_CHOICES, size=len(pieces))]

        source, target_in, labels = source.copy(), target_in.copy(), labels.copy()
        source[rows[pieces], columns[pieces]] = self._sources[new]
        labels[rows[pieces], places] = target_in[rows[pieces], places + 1] = self._targets[new]
        return (source, target_in), labels


def _is_word(piece: str) -> bool:
    """Or part of one. Bytes and special tokens are written in angle brackets."""
    return not piece.startswith("<") and any(map(str.isalnum, piece))
