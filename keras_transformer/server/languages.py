"""Which model translates between which languages."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_transformer.corpora.languages import agree, tag_of
from keras_transformer.errors import InputError, import_extra
from keras_transformer.server import detection

UNNAMED = "source", "target"  # the codes of a lone model whose languages nobody has given
_SHORT = 40  # characters. Such a text's language is taken to be that of the whole request


class Direction(NamedTuple):
    """The codes of a model's two languages."""

    source: str
    target: str


class Languages:
    """The direction of each model, and the choice among them for a request."""

    def __init__(self, directions: Sequence[Direction]) -> None:
        self.directions = list(directions)
        self._codes = list(dict.fromkeys(code for direction in directions for code in direction))
        for code in self._codes:
            if not re.fullmatch(r"[A-Za-z]{2,8}([-_][A-Za-z0-9]{1,8})*", code) or code == "auto":
                raise InputError(f"{code!r} is no language code, such as en, pt-BR or zh-Hant.")
        tags = [(tag_of(source), tag_of(target)) for source, target in directions]
        for source, target in tags:
            if tags.count((source, target)) > 1:
                raise InputError(f"Two models translate from {source} to {target}. Keep one.")

    def describe(self) -> list[dict[str, Any]]:
        """The answer of `/languages`."""
        return [
            {
                "code": code,
                "name": name_of(code),
                "targets": [target for source, target in self.directions if source == code],
            }
            for code in self._codes
        ]

    def detect(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """The answer of `/detect`: the likeliest language, and others that have 5% or more."""
        found = detection.probabilities(" ".join(texts), self._codes)
        likely = [code for rank, code in enumerate(found) if not rank or found[code] >= 0.05]
        if likely[0] not in self._codes and self.directions != [UNNAMED]:
            # It may be a model's source that the detector does not know, and takes for another.
            likely = [x for x, _ in self.directions if not detection.knows(x)][:1] + likely
        return [_detected(code, found) for code in likely]

    def choose(self, source: str, target: str) -> Direction:
        """The direction for a request's codes. One without a region stands for all regions."""
        best = self._fitting(source, target)
        if len(best) > 1:
            raise InputError(f"Name the languages exactly. Offered: {_listed(best)}")
        return best[0]

    def choose_by_texts(
        self, texts: Sequence[str], target: str
    ) -> list[tuple[Direction, dict[str, Any]]]:
        """For each text, the direction to `target` with the likeliest source, and how likely."""
        best = self._fitting("auto", target)
        languages = {tag_of(source).partition("-")[0] for source, _ in best}
        if len(languages) < len(best) or not all(detection.knows(x) for x, _ in best):
            best = [self.choose("auto", target)]  # detection could not tell several apart
        whole, choices = detection.probabilities(" ".join(texts), self._codes), []
        for text in texts:
            found = detection.probabilities(text, self._codes) if len(text) > _SHORT else whole
            direction = next(x for code in found for x in best if x.source == code)
            choices.append((direction, _detected(direction.source, found)))
        return choices

    def _fitting(self, source: str, target: str) -> list[Direction]:
        if self.directions == [UNNAMED]:
            return self.directions
        source, target = source[:40], target[:40]
        fits = {
            direction: _fit(target, direction.target)
            * (1 if source == "auto" else _fit(source, direction.source))
            for direction in self.directions
        }
        if not any(fits.values()):
            offered = _listed(self.directions)
            raise InputError(f"{source} to {target} is not supported. Offered: {offered}")
        return [direction for direction, fit in fits.items() if fit == max(fits.values())]


def _fit(asked: str, offered: str) -> int:
    """2 for the same code, 1 if one only adds a region or script to the other, or else 0."""
    one, other = tag_of(asked), tag_of(offered)
    return (one == other) + agree(one, other)


def _listed(directions: Sequence[Direction]) -> str:
    return ", ".join(f"{source} to {target}" for source, target in directions)


def _detected(code: str, probabilities: dict[str, float]) -> dict[str, Any]:
    return {"confidence": round(100 * probabilities[code]), "language": code}


def name_of(code: str) -> str:
    """The language's name in English."""
    babel = import_extra("babel", "serve")
    try:
        return babel.Locale.parse(code.replace("-", "_")).get_display_name("en")
    except (ValueError, babel.UnknownLocaleError):
        return babel.Locale("en").languages.get(code, code)
