"""Term bases in TBX, of 2008 and of 2019."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from keras_transformer.corpora import xml_files
from keras_transformer.corpora.languages import Unit, agree, tag_of
from keras_transformer.files import PathLike

_LANGUAGE = f"{xml_files.XML}lang"


def units(path: PathLike, dropped: Counter[str]) -> Iterator[Unit]:
    """Yield each concept's best term in each language, with the file's own language first."""
    for entry in xml_files.stream(path, "termEntry", "conceptEntry"):
        first = tag_of(xml_files.inherited(entry, _LANGUAGE) or "")
        unit: Unit = {}
        for section in entry.iterchildren("{*}langSet", "{*}langSec"):
            terms = sorted(section.iter("{*}term"), key=lambda x: "preferred" not in _status(x))
            for term in terms:
                if not any(word in _status(term) for word in ("deprecated", "superseded")):
                    unit.setdefault(tag_of(section.get(_LANGUAGE, "")), ["".join(term.itertext())])
        yield {tag: unit[tag] for tag in sorted(unit, key=lambda tag: not agree(tag, first))}


def _status(term: Any) -> str:
    return " ".join(note.text or "" for note in term.getparent().iter("{*}termNote"))
