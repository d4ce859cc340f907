"""Which language a text is in, by py3langid's model of character n-grams."""

import functools
import re
import threading
from collections.abc import Sequence
from typing import Any

from keras_transformer.corpora.languages import agree, tag_of

_PRIOR = 10  # a served language is so many times as likely as another. Short texts fit many
_loading = threading.Lock()


def probabilities(text: str, served: Sequence[str]) -> dict[str, float]:
    """Each language's, the likeliest first. Those that are `served` go by the codes given.

    One that the detector does not know has 0.
    """
    with _loading:
        identifier, labels = _identifier(), _labels(tuple(served))
    found = dict(identifier.rank(re.sub(r"<[^<>]*>|&#?\w+;", " ", text)))
    weights = {code: _PRIOR * found.get(label, 0.0) for code, label in labels.items()}
    weights |= {x: p for x, p in found.items() if x not in (*labels.values(), "zxx")}  # no language
    total = sum(weights.values()) or 1
    return {code: weights[code] / total for code in sorted(weights, key=lambda x: -weights[x])}


def knows(code: str) -> bool:
    """Whether the detector can tell this language."""
    with _loading:
        return bool(_labels((code,))[code])


@functools.cache
def _labels(codes: tuple[str, ...]) -> dict[str, str]:
    """The detector's label for each code, or an empty one."""
    labels = _identifier().labels
    return {c: next((x for x in labels if agree(tag_of(x), tag_of(c))), "") for c in codes}


@functools.cache
def _identifier() -> Any:
    """Loaded on first use, which takes half a second and 100 MB."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
