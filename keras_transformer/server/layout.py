"""From one text of a request to its sentences, and from their translations back to a text."""

import re
from collections.abc import Callable, Iterable
from itertools import islice

from keras_transformer.server import markup
from keras_transformer.text.preparation.pieces import Pieces, cut
from keras_transformer.text.preparation.rules import Preparation

LONGEST_SENTENCE = 1000  # characters. Other requests get their turn between the pieces of more


class Layout:
    """A text's sentences, and all that stands between them.

    In plain text each line is a paragraph, as in LibreTranslate, and the line ends stay.

    Attributes:
        sentences: What is to be translated.
    """

    def __init__(self, text: str, format: str, preparation: Preparation, language: str) -> None:
        self._parts: list[str | tuple[Pieces, Callable[[str], str]]] = []
        self.sentences: list[str] = []

        def add(paragraph: str, restore: Callable[[str], str]) -> None:
            body = paragraph.strip()
            start, _, end = paragraph.partition(body) if body else (paragraph, "", "")
            pieces = Pieces(start, _sentences(body, preparation, language) if body else [], end)
            self._parts.append((pieces, restore))
            self.sentences += pieces.texts

        if format == "html":
            for part in markup.paragraphs(text):
                if isinstance(part, str):
                    self._parts.append(part)
                else:
                    add(part.text, part.restore)
        else:
            for line in text.splitlines(keepends=True):
                add(line, str)

    def join(self, translations: Iterable[str]) -> str:
        """The translation of the whole, given that of each sentence."""
        stream, result = iter(translations), []
        for part in self._parts:
            if not isinstance(part, str):
                pieces, restore = part
                part = restore(pieces.join(list(islice(stream, len(pieces.texts)))))
            result.append(part)
        return "".join(result)


def _sentences(paragraph: str, preparation: Preparation, language: str) -> list[str]:
    """The splitter cuts right after a full stop, but a closing tag there ends that sentence."""
    first, *rest = cut(paragraph, preparation, language, lambda x: len(x) <= LONGEST_SENTENCE).texts
    sentences = [first]
    for piece in rest:
        words = re.sub(r"^(?:</\w+>)+", "", piece)
        sentences[-1] += piece.removesuffix(words)
        sentences += [words.lstrip()] if words else []
    return sentences
