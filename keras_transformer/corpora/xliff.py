"""Bilingual files in XLIFF 1.2 and 2."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from keras_transformer.corpora import xml_files
from keras_transformer.corpora.inline_codes import read_inline
from keras_transformer.corpora.languages import Unit, tag_of
from keras_transformer.corpora.xml_files import inherited
from keras_transformer.files import PathLike

UNITS = ("trans-unit", "unit")
NOT_BEGUN = ("new", "needs-translation", "initial")


def units(path: PathLike, dropped: Counter[str]) -> Iterator[Unit]:
    """Yield each segment that has a finished translation."""
    for unit in xml_files.stream(path, *UNITS):
        data = original_data(unit)
        for segment in segments(unit):
            source, target = segment.find("{*}source"), segment.find("{*}target")
            if inherited(unit, "translate") == "no":
                dropped["not to be translated"] += 1
            elif source is None or is_blank(target):
                dropped["untranslated"] += 1
            elif _is_draft(segment, target):
                dropped["not yet reviewed"] += 1
            else:
                tags = _languages(unit, source, target)
                for sides in sentences(segment, target) or [(source, target)]:
                    yield {t: read_inline(side, data) for t, side in zip(tags, sides, strict=True)}


def segments(unit: Any) -> list[Any]:
    """The elements of `unit` that have a source and may have a target."""
    return unit.findall("{*}segment") if xml_files.name_of(unit) == "unit" else [unit]


def original_data(unit: Any) -> dict[str, str]:
    """The codes that the inline elements of XLIFF 2 refer to."""
    return {x.get("id"): x.text or "" for x in unit.iterfind("{*}originalData/{*}data")}


def is_blank(target: Any) -> bool:
    """Whether a target is absent, or has no text."""
    return target is None or not "".join(target.itertext()).strip()


def state_of(segment: Any, target: Any) -> str:
    """XLIFF 1.2 gives it on the target, and XLIFF 2 on the segment."""
    return target.get("state") or segment.get("state", "")


def sentences(segment: Any, target: Any) -> list[tuple[Any, Any]]:
    """The source and the target of each sentence, if a tool has divided the paragraph."""
    marks = "//{*}mrk[@mtype='seg']"
    sources = {x.get("mid"): x for x in segment.iterfind("{*}seg-source" + marks)}
    found = ((sources.get(x.get("mid")), x) for x in target.iterfind("." + marks))
    return [(source, x) for source, x in found if source is not None]


def _is_draft(segment: Any, target: Any) -> bool:
    state = state_of(segment, target)
    return segment.get("approved") != "yes" and (state in NOT_BEGUN or state.startswith("needs-"))


def _languages(unit: Any, source: Any, target: Any) -> tuple[str, str]:
    own = f"{xml_files.XML}lang"
    first = inherited(unit, "source-language") or inherited(unit, "srcLang") or source.get(own, "")
    second = inherited(unit, "target-language") or inherited(unit, "trgLang") or target.get(own, "")
    first, second = tag_of(first), tag_of(second)
    return first or "source", "target" if second in ("", first) else second
