"""From one text of a request to its sentences, and from their translations back to a text."""

from collections.abc import Callable, Iterable
from itertools import islice

from keras_transformer.server import markup
from keras_transformer.text.preparation import pieces, sentences
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.strings import PYTHON

LONGEST_SENTENCE = 1000  # characters. Other requests get their turn between the pieces of more


class Layout:
    """A text's sentences, and all that stands between them.

    In plain text each line is a paragraph, as in LibreTranslate, and the line ends stay.

    Attributes:
        sentences: What is to be translated.
    """

    def __init__(self, text: str, format: str, preparation: Preparation) -> None:
        self._parts: list[str | tuple[int, Callable[[str], str]]] = []
        self.sentences: list[str] = []

        def add(paragraph: str, restore: Callable[[str], str]) -> None:
            body = paragraph.strip()
            if not body:
                self._parts.append(restore(paragraph))
                return
            start, _, end = paragraph.partition(body)
            some = _sentences(body, preparation)
            self._parts.append((len(some), lambda text: restore(start + text + end)))
            self.sentences += some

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
                count, restore = part
                column = PYTHON.array(list(islice(stream, count)))[:, None]
                part = restore(sentences.join(PYTHON, column, PYTHON.full([count], 0), 1)[0, 0])
            result.append(part)
        return "".join(result)


def _sentences(paragraph: str, preparation: Preparation) -> list[str]:
    def fits(text: str) -> bool:
        return len(text) <= LONGEST_SENTENCE

    whole = PYTHON.array([paragraph])
    found = sentences.split(PYTHON, preparation, whole)[0] if preparation.split_sentences else whole
    return [piece for sentence in found for piece in pieces.halved(sentence, preparation, fits)]
