"""Translating a document, and writing it whole or not at all."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from keras_transformer.corpora.glossary import read_glossary
from keras_transformer.documents.document import Document
from keras_transformer.documents.formats import SUFFIXES, read_document
from keras_transformer.errors import InputError, TooLongError, name_lines
from keras_transformer.files import PathLike, check_output, write_file

_TEXTS_IN_A_CHUNK = 512


class Translates(Protocol):
    """A `Translator`, or anything else with its `translate`."""

    @property
    def translate(self) -> Callable[..., Sequence[str]]: ...


class Counts(NamedTuple):
    """How many segments were translated, had a translation already, and had to be left."""

    translated: int
    kept: int
    left: int


def translate_file(
    translator: Translates,
    path: PathLike,
    output: PathLike,
    *,
    encoding: str = "utf-8",
    target_language: str | None = None,
    **options: Any,
) -> Counts:
    """Translate a PO, XLIFF, SRT, VTT, Markdown or HTML file, and change nothing but its text.

    Args:
        translator: A `Translator`.
        path: The document. Its extension gives the format.
        output: Where to write it, in UTF-8. It cannot be `path`.
        encoding: Of `path`, unless the file itself says.
        target_language: A code to write into a PO or XLIFF file that names none, or into HTML.
        **options: Those of `Translator.translate`, such as `glossary` and `beam_size`.
    """
    glossary = options.get("glossary")
    check_output(output, path, None if isinstance(glossary, Mapping) else glossary)
    check_same_format(path, output)
    document = read_document(path, encoding, target_language)
    return translate_document(translator, document, output, **options)


def check_same_format(path: PathLike, output: PathLike) -> None:
    """Refuse an `output` whose name promises another format."""
    path, output = Path(path), Path(output)
    formats = {SUFFIXES.get(file.suffix.lower()) for file in (path, output)}
    if len(formats - {None}) > 1:
        raise InputError(f"Formats are not converted: the output must end in {path.suffix} too.")


def translate_document(
    translator: Translates,
    document: Document,
    output: PathLike,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> Counts:
    """Translate what `read_document` gave. `progress` hears how many of the texts are done."""
    if "glossary" in options:
        options["glossary"] = read_glossary(options["glossary"])
    found = _translations(translator, document.texts, progress, {"too_long": "split"} | options)
    left = document.fill(found)
    if left:
        warnings.warn(
            "Left untranslated, since the translation failed the check or would have changed the "
            f"markup or the placeholders: {name_lines(sorted({line - 1 for line in left}))}.",
            stacklevel=2,
        )
    if document.attribute_lines:
        warnings.warn(
            "Text in attributes, such as alt and title, is not translated: "
            f"{name_lines(sorted({line - 1 for line in document.attribute_lines}))}.",
            stacklevel=2,
        )
    write_file(output, document.content())
    return Counts(len(document.segments) - len(left), document.kept, len(left))


def _translations(
    translator: Translates,
    lines: dict[str, int],
    progress: Callable[[int, int], None],
    options: dict[str, Any],
) -> dict[str, str]:
    """The translation of each text. It is blank if it failed the check."""
    texts = list(lines)
    found: dict[str, str] = {}
    for done in range(0, len(texts), _TEXTS_IN_A_CHUNK):
        chunk = texts[done : done + _TEXTS_IN_A_CHUNK]
        failed: list[int] = []
        options = options | {"on_failure": failed.extend}
        try:  # the translator would name a place in `chunk`, not a line of the file
            results = translator.translate(chunk, **options | {"too_long": "stop"})
        except TooLongError as error:
            long = sorted({lines[chunk[index]] - 1 for index in (error.index, *error.others)})
            if options["too_long"] == "stop":
                raise TooLongError(long[0], error.length, error.limit, others=long[1:]) from None
            effect = "copied" if options["too_long"] == "copy" else "translated in pieces"
            warnings.warn(
                f"A sentence is over the model's limit of {error.limit} tokens, and so {effect}: "
                f"{name_lines(long)}.",
                stacklevel=3,
            )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Over the model's limit")
                results = translator.translate(chunk, **options)
        found |= dict(zip(chunk, results, strict=True)) | {chunk[i]: "" for i in failed}
        progress(len(found), len(texts))
    return found
