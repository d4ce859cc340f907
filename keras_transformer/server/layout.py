"""From one text of a request to its sentences, and from their translations back to a text."""

from collections.abc import Iterable
from itertools import islice

from keras_transformer.documents.html import Html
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
        self._text, self._page = text, Html(text, "q") if format == "html" else None
        lines = filter(None, map(str.strip, text.splitlines()))
        paragraphs = self._page.texts if self._page else dict.fromkeys(lines)
        self._paragraphs = {x: _sentences(x, preparation) for x in paragraphs}
        self.sentences = [sentence for some in self._paragraphs.values() for sentence in some]

    def join(self, translations: Iterable[str]) -> tuple[str, bool]:
        """The translation of the whole, given that of each sentence, and whether it is complete.

        In HTML, a paragraph whose translation would break the markup is left as it was.
        """
        stream, found = iter(translations), {"": ""}
        for paragraph, some in self._paragraphs.items():
            column = PYTHON.array(list(islice(stream, len(some))))[:, None]
            found[paragraph] = sentences.join(PYTHON, column, PYTHON.full([len(some)], 0), 1)[0, 0]
        if self._page:
            left = self._page.fill(found)
            return self._page.written(), not left
        lines = self._text.splitlines(keepends=True)
        return "".join(x.replace(x.strip(), found[x.strip()], 1) for x in lines), True


def _sentences(paragraph: str, preparation: Preparation) -> list[str]:
    def fits(text: str) -> bool:
        return len(text) <= LONGEST_SENTENCE

    whole = PYTHON.array([paragraph])
    found = sentences.split(PYTHON, preparation, whole)[0] if preparation.split_sentences else whole
    return [piece for sentence in found for piece in pieces.halved(sentence, preparation, fits)]
