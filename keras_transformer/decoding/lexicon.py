"""A shortlist that knows which tokens translate which, so that each batch needs half of it."""

import numpy as np

TRANSLATIONS = 32  # that are kept for each source token


class Lexicon(frozenset[int]):
    """The tokens of a corpus's targets. `Translator.make_shortlist` makes one.

    Attributes:
        translations: `[vocabulary, TRANSLATIONS]`: for each source token, target tokens.
        chances: The same shape: how often each of those is aligned with it.
        shares: `[vocabulary]`: each token's share of the targets' tokens.
    """

    translations: np.ndarray
    chances: np.ndarray
    shares: np.ndarray

    # Two with the same tokens differ in their tables, and so must not share a traced graph.
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    @classmethod
    def of(
        cls, counts: np.ndarray, sources: list[int], targets: list[int], links: np.ndarray
    ) -> "Lexicon":
        """From each token's count in the targets, and the links that an `Aligner` has found."""
        lexicon = cls(np.flatnonzero(counts).tolist())
        lexicon.shares = (counts / max(counts.sum(), 1)).astype("float32")
        lexicon.translations = np.zeros((len(counts), TRANSLATIONS), "int32")
        lexicon.chances = np.zeros(lexicon.translations.shape, "float32")
        order = np.lexsort((-links, np.array(sources, int)))
        rows, columns = (np.array(side, int)[order] for side in (sources, targets))
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        chances, kept = links[order] / np.bincount(rows, links[order])[rows], ranks < TRANSLATIONS
        lexicon.translations[rows[kept], ranks[kept]] = columns[kept]
        lexicon.chances[rows[kept], ranks[kept]] = chances[kept]
        return lexicon
