"""The corpora of a run: the first pass over each, and how often an epoch has its pairs."""

import dataclasses
import hashlib
import math
import numbers
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from keras_transformer.corpora.inspection import Inspection
from keras_transformer.corpora.languages import codes_of
from keras_transformer.corpora.pairs import Pairs, as_pairs
from keras_transformer.corpora.survey import VOCABULARY_SAMPLE_PAIRS, Survey, survey
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair
from keras_transformer.training.reporting import counted

# Repeats take disk space. An epoch has at most this many times all pairs, or else this many pairs.
_GREATEST_GROWTH, _PAIRS_THAT_ALWAYS_FIT = 10, 1_000_000


def as_corpora(given: Any, name: str) -> list[Any]:
    """`Pairs` for one corpus, for a list of corpora or for a dict of them by name. None stays."""
    if isinstance(given, Mapping) and given and all(isinstance(key, str) for key in given):
        named = given
    elif isinstance(given, list | tuple) and given and not _is_pair(given[0]):
        named = {f"{name}[{place}]": corpus for place, corpus in enumerate(given)}
    else:
        return [as_pairs(given, name)]
    corpora = [None if x is None else as_pairs(x, key) for key, x in named.items()]
    if named is given:
        return [x and _renamed(x, key) for key, x in zip(named, corpora, strict=True)]
    return corpora


def _is_pair(item: Any) -> bool:
    if item is None or isinstance(item, Pairs) or not hasattr(item, "__len__"):
        return False
    return len(item) > 0 and isinstance(next(iter(item)), str)


def _renamed(pairs: Pairs, name: str) -> Pairs:
    return Pairs(name, pairs.__iter__, pairs.notes, pairs.sides, pairs.dropped)


def languages(corpora: Sequence[Pairs]) -> dict[str, str]:
    """The model's metadata on its languages, if the corpora that name theirs agree on two codes."""
    codes = {codes_of(pairs.sides) for pairs in corpora} - {()}
    keys = "source_language", "target_language"
    return dict(zip(keys, codes.pop(), strict=True)) if len(codes) == 1 else {}


def checked_weights(weights: Iterable[float] | None, corpora: int) -> list[float] | None:
    """`weights` as shares, which add up to 1."""
    if weights is None:
        return None
    given = list(weights)
    if len(given) != corpora:
        raise InputError(
            f"--weights needs one number for each corpus: {corpora}, and it has {len(given)}."
        )
    if not all(isinstance(x, numbers.Real) and 0 < x < 1e300 for x in given):
        raise InputError(f"--weights must be above 0, not {','.join(map(str, given))}.")
    return [float(f"{weight / sum(given):.9g}") for weight in given] if corpora > 1 else None


@dataclasses.dataclass
class SurveyedCorpus:
    """One corpus, after the first pass. With `cleans`, all here leaves out the doubtful pairs."""

    pairs: Pairs
    inspection: Inspection
    cleans: bool
    found: Survey
    times: float = 1.0  # that an epoch has each pair

    def stream(self, title: str) -> Iterator[Pair]:
        """Read the pairs again, once they are asked for."""
        pairs = self.inspection.without_faults(self.pairs) if self.cleans else self.pairs
        yield from counted(pairs, title, self.found.usable)


def first_pass(
    pairs: Pairs, validation: Set[Pair], seed: int, *, hold_out: bool, cleans: bool, among: int
) -> SurveyedCorpus:
    """Inspect and sample `pairs`, which are one of `among` corpora."""
    size = min(VOCABULARY_SAMPLE_PAIRS, 2 * VOCABULARY_SAMPLE_PAIRS // among)
    inspection = Inspection(validation)
    found = survey(inspection.watch(counted(pairs, "Reading")), seed, hold_out, size)
    if not found.usable:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    corpus = SurveyedCorpus(pairs, inspection, cleans, found)
    if cleans and inspection.counts:
        corpus.found = survey(corpus.stream("Cleaning"), seed, hold_out, size)
        if not corpus.found.usable:
            reasons = ", ".join(f"{n:,} {fault}" for fault, n in inspection.dropped().items())
            raise InputError(f"{pairs.name}: --clean leaves no pair ({reasons}).")
    return corpus


def weigh(corpora: Sequence[SurveyedCorpus], shares: Sequence[float]) -> None:
    """Repeat the corpora so that each has its share of an epoch, and one is read just once."""
    sizes = [max(1, x.found.usable - len(x.found.held_out)) for x in corpora]
    epoch = max(size / max(share, 1e-300) for size, share in zip(sizes, shares, strict=True))
    epoch = min(epoch, max(_GREATEST_GROWTH * sum(sizes), _PAIRS_THAT_ALWAYS_FIT))
    for corpus, size, share in zip(corpora, sizes, shares, strict=True):
        corpus.times = round(epoch * share / size, 6)


def pairs_in_an_epoch(corpora: Sequence[SurveyedCorpus]) -> int:
    """Before any is dropped, and without synthetic pairs."""
    return math.ceil(sum(corpus.times * corpus.found.usable for corpus in corpora))


def together(corpora: Sequence[SurveyedCorpus], seed: int) -> Survey:
    """One survey of them all. Its sample has each corpus by its share, as far as that goes."""
    if len(corpora) == 1:
        return corpora[0].found
    rng, sample, epoch = random.Random(seed), [], pairs_in_an_epoch(corpora)
    for corpus in corpora:
        wanted = math.ceil(VOCABULARY_SAMPLE_PAIRS * corpus.times * corpus.found.usable / epoch)
        sample += rng.sample(corpus.found.sample, min(wanted, len(corpus.found.sample)))
        corpus.found.sample = []
    return Survey(
        sum(corpus.found.usable for corpus in corpora),
        hashlib.sha256("".join(x.found.fingerprint for x in corpora).encode()).hexdigest(),
        sample,
        [pair for corpus in corpora for pair in corpus.found.held_out],
    )
