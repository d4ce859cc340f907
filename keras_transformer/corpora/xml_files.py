"""Parsing XML that anyone may have written: nothing is fetched, and entities are bounded."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from lxml import etree

from keras_transformer.corpora.lines import read_whole
from keras_transformer.corpora.opening import open_bytes
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

XML = "{http://www.w3.org/XML/1998/namespace}"
# libxml2 refuses entities that multiply the text, and without `huge_tree` a text of over 10 MB.
_SAFE: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False}


def name_of(element: Any) -> str:
    """An element's name without its namespace. A comment has none."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def inherited(element: Any, attribute: str) -> str | None:
    """The value of `attribute` on `element`, or on the nearest one around it that has it."""
    while element is not None and element.get(attribute) is None:
        element = element.getparent()
    return None if element is None else element.get(attribute)


def root_name(path: PathLike) -> str:
    """The name of the outermost element."""
    with open_bytes(path) as file, _named_faults(path):
        return name_of(next(etree.iterparse(file, ("start",), **_SAFE))[1])


def stream(path: PathLike, *names: str) -> Iterator[Any]:
    """Yield each element of one of these names, and then forget it and all that came before."""
    with open_bytes(path) as file, _named_faults(path):
        for _, element in etree.iterparse(file, tag=[f"{{*}}{name}" for name in names], **_SAFE):
            yield element
            element.clear()
            while (parent := element.getparent()) is not None:
                while element.getprevious() is not None:
                    del parent[0]
                element = parent


def parse(path: PathLike) -> Any:
    """The whole tree, with its comments and CDATA sections."""
    with _named_faults(path):
        return etree.parse(
            io.BytesIO(read_whole(path)), etree.XMLParser(strip_cdata=False, **_SAFE)
        )


@contextlib.contextmanager
def _named_faults(path: PathLike) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        mend = "Correct it, or export the file again."
        if "encoding" in error.msg or (error.lineno == 1 and "Blank needed" in error.msg):
            mend = "Its first line must name the encoding that it is saved in."
        raise InputError(f"{path} is not well-formed XML: {error.msg}. {mend}") from None
