"""The first pass over a corpus: count it, fingerprint it and draw samples, in bounded memory."""

import dataclasses
import hashlib
import heapq
import random
from collections.abc import Iterable

from keras_transformer.text.cleaning import Pair

VOCABULARY_SAMPLE_PAIRS = 100_000
MAX_HELD_OUT_PAIRS = 1000


@dataclasses.dataclass
class Survey:
    """What one pass found.

    Attributes:
        usable: Pairs with text on both sides.
        fingerprint: Changes when those pairs or their order do.
        sample: A uniform sample of them, to learn the vocabulary from.
        held_out: Pairs to validate on. No pair with one of their sources may be trained on.
    """

    usable: int
    fingerprint: str
    sample: list[Pair]
    held_out: list[Pair]


def survey(
    pairs: Iterable[Pair], seed: int, hold_out: bool, sample_pairs: int = VOCABULARY_SAMPLE_PAIRS
) -> Survey:
    """Read `pairs` once. With `hold_out`, set aside about a twentieth, 1,000 at the most."""
    rng, digest = random.Random(seed), hashlib.sha256()
    sample: list[Pair] = []
    # The sources with the highest seeded hashes are held out, so repeats of one stay together.
    ranked: list[tuple[bytes, Pair]] = []
    chosen: set[str] = set()
    usable = 0
    for pair in filter(all, pairs):
        usable += 1
        digest.update("\n".join([*pair, ""]).encode())
        short = pair[0][:1000], pair[1][:1000]
        if len(sample) < sample_pairs:
            sample.append(short)
        elif (slot := int(rng.random() * usable)) < sample_pairs:
            sample[slot] = short
        if hold_out and pair[0] not in chosen:
            rank = hashlib.sha256(f"{seed} {pair[0]}".encode()).digest()
            if len(ranked) < MAX_HELD_OUT_PAIRS or rank > ranked[0][0]:
                chosen.add(pair[0])
                heapq.heappush(ranked, (rank, pair))
            if len(ranked) > MAX_HELD_OUT_PAIRS:
                chosen.remove(heapq.heappop(ranked)[1][0])
    different = len(ranked)
    if different == MAX_HELD_OUT_PAIRS:  # the more sources, the higher the lowest hash that is kept
        different = min(usable, int(different / (1 - int.from_bytes(ranked[0][0]) / 2**256)))
    count = max(1, different // 20) if different > 1 else 0
    held_out = [pair for _, pair in heapq.nlargest(count, ranked)]
    return Survey(usable, digest.hexdigest(), sample, held_out)
