"""Translation memories in TMX 1.1 to 1.4."""

from collections import Counter
from collections.abc import Iterator

from keras_transformer.corpora import xml_files
from keras_transformer.corpora.inline_codes import read_inline
from keras_transformer.corpora.languages import Unit, agree, tag_of
from keras_transformer.files import PathLike


def units(path: PathLike, dropped: Counter[str]) -> Iterator[Unit]:
    """Yield each `<tu>`, with the memory's source language first."""
    source = ""
    for element in xml_files.stream(path, "header", "tu"):
        if xml_files.name_of(element) == "header":
            source = tag_of(element.get("srclang", ""))
            continue
        unit: Unit = {}
        for variant in element.iterchildren("{*}tuv"):
            tag = tag_of(variant.get(f"{xml_files.XML}lang") or variant.get("lang", ""))
            for segment in variant.iterchildren("{*}seg"):
                unit.setdefault(tag, read_inline(segment))
        first = tag_of(element.get("srclang", "")) if source in ("", "*all*") else source
        yield {t: unit[t] for t in sorted(unit, key=lambda t: (t != first, not agree(t, first)))}
