"""Which format a document has, by its name."""

from collections.abc import Callable
from pathlib import Path

from keras_transformer.corpora.languages import agree, is_code, tag_of
from keras_transformer.corpora.opening import open_bytes
from keras_transformer.documents.document import Document
from keras_transformer.documents.html import read_html
from keras_transformer.documents.markdown import Markdown
from keras_transformer.documents.po import Po
from keras_transformer.documents.srt import Srt
from keras_transformer.documents.vtt import Vtt
from keras_transformer.documents.xliff import Xliff
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

SUFFIXES: dict[str, Callable[[PathLike, str, str | None], Document]] = {
    **dict.fromkeys([".po", ".pot"], Po),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], Xliff),
    ".srt": Srt,
    ".vtt": Vtt,
    **dict.fromkeys([".md", ".markdown"], Markdown),
    **dict.fromkeys([".html", ".htm", ".xhtml"], read_html),
}


def read_document(
    path: PathLike, encoding: str = "utf-8", target_language: str | None = None
) -> Document:
    """Read a file to translate. `translate_file` describes the arguments."""
    if target_language is not None and not is_code(target_language):
        raise InputError(f"--target-language is a code such as de or pt-BR, not {target_language}.")
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        with open_bytes(path):  # names a missing file, and one that is no text
            raise InputError(
                f"{path} ends in none of {', '.join(SUFFIXES)}. Rename it or, for plain lines of "
                "text, use the translate command."
            )
    document = SUFFIXES[suffix](path, encoding, target_language)
    declared = document.target_language
    if (
        target_language
        and is_code(declared)
        and not agree(tag_of(declared), tag_of(target_language))
    ):
        raise InputError(
            f"{path} is for translations into {declared}, but --target-language is "
            f"{target_language}. Use that language's file, or change the language in this one."
        )
    return document
