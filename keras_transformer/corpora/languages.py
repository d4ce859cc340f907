"""Language codes, and choosing the source and the target among those of a file."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import langcodes

from keras_transformer.corpora.inline_codes import Inline, as_pair
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import Pair

Unit = dict[str, Inline]  # one text in several languages, by their tags, the source first
_SAMPLE = 2000
# ISO 639 has given most short words to some language. As a name of a side, these mean none.
_NO_LANGUAGES = frozenset("src tgt trg ref hyp in out old new raw tok txt".split())


@functools.lru_cache(1024)
def tag_of(code: str) -> str:
    """One spelling for `EN-US`, `en_us` and `eng-US`."""
    try:
        return langcodes.standardize_tag(code.strip())
    except ValueError:
        return code.strip().lower()


def is_code(text: str) -> bool:
    """Whether `text` is a code of ISO 639, perhaps with a script and a region."""
    return langcodes.tag_is_valid(text)


def agree(one: str, other: str) -> bool:
    """Whether two tags are equal, or one narrows the other as `en-US` does `en`."""
    return f"{one}-".startswith(f"{other}-") or f"{other}-".startswith(f"{one}-")


def codes_of(sides: Sequence[str]) -> tuple[str, ...]:
    """The languages that a corpus's two sides are named after, or none.

    `EN-us` and `deu` give `en` and `de`. A region or script stays only if it alone differs.
    """
    names = [re.split("[-_]", side.lower())[0] for side in sides]
    if not all(map(is_code, sides)) or _NO_LANGUAGES.intersection(names):
        return ()
    codes = tuple(name if len(name) == 2 else tag_of(name) for name in names)
    if not any(len(code) == 2 for code in codes):  # two rare codes are likelier to be words
        return ()
    return codes if codes[0] != codes[1] else tuple(map(tag_of, sides))


def in_file_names(source: PathLike, target: PathLike) -> tuple[str, ...]:
    """The languages in names such as `train.en`, `train.en-de.en.gz` and `train_en.txt`, if any."""
    names = [str(path).removesuffix(".gz") for path in (source, target)]
    for separator in (r"[./\\]", r"[./\\_-]"):
        parts = (reversed(re.split(separator, name)) for name in names)
        last_difference = next((x for x in zip(*parts, strict=False) if x[0] != x[1]), ())
        if codes := codes_of(last_difference):
            return codes
    return ()


def is_reversed(path: PathLike, wanted: Sequence[str] | None, source: str, target: str) -> bool:
    """Whether `wanted` asks for a bilingual file's target first. A blank tag agrees with any."""

    def fits(name: str, tag: str, own: Sequence[str]) -> bool:
        if name.lower() in (*first, *second):
            return name.lower() in own
        return not tag or agree(tag_of(name), tag)

    first, second = ("1", "source", "msgid"), ("2", "target", "msgstr")
    if wanted is None:
        return False
    for reverse, (one, other) in ((False, wanted), (True, wanted[::-1])):
        if fits(one, source, first) and fits(other, target, second):
            return reverse
    raise InputError(
        f"{path} goes from {source or 'its source'} to {target or 'its target'}, which does not "
        f"fit --columns {','.join(wanted)}. Name those, or give 1,2 or 2,1."
    )


class Multilingual:
    """The pairs in units that may have any number of languages.

    Args:
        path: For messages.
        kind: The name of the format.
        units: Reads the file. It counts what it leaves out in the counter that it is given.
        wanted: Two languages, or positions from 1.
    """

    def __init__(
        self,
        path: PathLike,
        kind: str,
        units: Callable[[collections.Counter[str]], Iterator[Unit]],
        wanted: Sequence[str] | None,
    ) -> None:
        self.path, self.units = path, units
        self.dropped: collections.Counter[str] = collections.Counter()
        # The sets of languages that occur, in the file's order. What is asked for may come late.
        seen: dict[tuple[str, ...], None] = {}
        asked = [tag_of(name) for name in wanted or () if is_code(name)]
        found = False
        for count, unit in enumerate(units(self.dropped)):
            if len(unit) > 1 and tuple(unit) not in seen:
                seen[tuple(unit)] = None
                found = found or all(_variants(tag, unit) for tag in asked)
            if found and count >= _SAMPLE:
                break
        if not seen:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise InputError(f"{path} is {kind} with no translations ({counts or 'no units'}).")
        self.sides = self._choose(list(seen), wanted)
        tags = dict.fromkeys(itertools.chain(*seen))
        source, target = (" and ".join(_variants(side, tags)) for side in self.sides)
        self.notes = [f"{kind}, from {source} to {target}"]

    def pairs(self) -> Iterator[Pair]:
        """Yield a pair for each unit that has both languages."""
        self.dropped.clear()
        for unit in self.units(self.dropped):
            source, target = _pick(tuple(self.sides), tuple(unit))
            if source is None or target is None:
                self.dropped[f"without both {' and '.join(self.sides)}"] += 1
            else:
                yield as_pair(unit[source], unit[target])

    def _choose(self, seen: list[tuple[str, ...]], wanted: Sequence[str] | None) -> list[str]:
        tags = list(dict.fromkeys(itertools.chain(*seen)))
        languages = list(dict.fromkeys(tag.partition("-")[0] for tag in tags))
        own = tags if len(tags) == 2 or len(languages) != 2 else languages
        if (
            len(own) == 2
            and not all(map(is_code, wanted or [""]))
            or {"source", "target"} & {*tags}
        ):
            ends = ["" if tag in ("source", "target") else tag for tag in own[:2]]
            sides = own[::-1] if is_reversed(self.path, wanted, *ends) else own
        elif wanted is None:
            sides = own
        else:
            places = {str(number): tag for number, tag in enumerate(tags, start=1)}
            sides = [places.get(name) or tag_of(name) for name in wanted]
        if (
            len(sides) != 2
            or not any(all(_pick(tuple(sides), unit)) for unit in seen)
            or any(_is_ambiguous(side, sides, seen) for side in sides)
        ):
            raise InputError(
                f"{self.path} has the languages {', '.join(tags[:30])}. Pick the source and the "
                f"target among these with --columns, as in --columns {','.join(seen[0][:2])}."
            )
        return sides


def _variants(side: str, tags: Iterable[str]) -> list[str]:
    """Those of `tags` that count as `side`, the equal one first."""
    return sorted((tag for tag in tags if agree(side, tag)), key=lambda tag: tag != side)


@functools.lru_cache(1024)
def _pick(sides: tuple[str, str], tags: tuple[str, ...]) -> tuple[str | None, ...]:
    source = next((tag for tag in _variants(sides[0], tags) if tag != sides[1]), None)
    return source, next((tag for tag in _variants(sides[1], tags) if tag != source), None)


def _is_ambiguous(side: str, sides: list[str], seen: list[tuple[str, ...]]) -> bool:
    """Whether `side` means two texts of one unit, or two scripts as `zh` may."""
    found = [
        [tag for tag in _variants(side, unit) if tag not in {*sides} - {side}] for unit in seen
    ]
    scripts = {
        langcodes.get(tags[0]).maximize().script for tags in found if tags and is_code(tags[0])
    }
    return len(scripts) > 1 or any(len(tags) > 1 and tags[0] != side for tags in found)
