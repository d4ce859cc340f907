"""A document, and the guarantee of every format: a translation keeps its segment's structure."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from keras_transformer.documents import segments
from keras_transformer.documents.segments import Parts, Segment
from keras_transformer.documents.stand_ins import Piece, pieces_of
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

MAX_SEGMENT_CHARACTERS = 100_000
MAX_DEPTH = 100  # of lists, quotes or elements inside each other
_LINE_END = "\r{0,3}\n|\r"  # a file that was converted twice has CR CR LF
_EMBEDDED_FILE = re.compile(r"data:[\w/+.=-]+;base64,[\w+/=]+")


class Document:
    """A file that has been read. Each format adds its `segments` and says how it is written.

    Attributes:
        segments: What there is to translate.
        kept: The number of translations that it already has.
        attribute_lines: The line of each tag whose `alt`, `title` or the like stays untranslated.
        target_language: The language of its translations, if it says.
    """

    def __init__(self, name: PathLike) -> None:
        self.name = name
        self.segments: list[Segment] = []
        self.kept = 0
        self.attribute_lines: list[int] = []
        self.target_language = ""

    @functools.cached_property
    def texts(self) -> dict[str, int]:
        """Each different text for the translator, and the line where it first stands."""
        lines: dict[str, int] = {}
        for segment, pieces in zip(self.segments, self._pieces, strict=True):
            for piece in pieces:
                lines.setdefault(piece.text, segment.line)
        lines.pop("", None)
        return lines

    @functools.cached_property
    def _pieces(self) -> list[list[Piece]]:
        return [pieces_of(segment.parts) for segment in self.segments]

    def fill(self, translations: Mapping[str, str]) -> list[int]:
        """Write the translations of `texts`. Returns the line of each segment that had to be left.

        Each is written in the format's syntax and parsed again. It is used only if it then has the
        structure and the placeholders of its source.
        """
        left = []
        for segment, pieces in zip(self.segments, self._pieces, strict=True):
            written = _written(segment, pieces, translations)
            if written is None:
                left.append(segment.line)
            segment.put(written)
        return left

    def content(self) -> bytes:
        """The file, with the translations that have been put into it."""
        raise NotImplementedError

    def check_length(self, line: int, text: str) -> None:
        """Refuse a segment that is too long to parse. A picture in a `data:` URL does not count."""
        if len(_EMBEDDED_FILE.sub("", text)) > MAX_SEGMENT_CHARACTERS:
            raise InputError(
                f"{self.name}, line {line}: this paragraph or message is over the limit of "
                f"{MAX_SEGMENT_CHARACTERS:,} characters. Divide it."
            )

    def check_depth(self, line: int, depth: int) -> None:
        """Refuse markup that is nested too deeply to parse."""
        if depth > MAX_DEPTH:
            raise InputError(
                f"{self.name}, line {line}: markup is nested beyond the limit of {MAX_DEPTH} "
                "levels. Look for a tag that is not closed."
            )


def _written(segment: Segment, pieces: list[Piece], translations: Mapping[str, str]) -> str | None:
    """The plainest spelling of the segment's translation that has the source's structure."""
    parts: Parts = []
    for piece in pieces:
        restored = piece.restored(translations.get(piece.text, ""))
        if restored is None:
            return None
        parts += restored
    wanted = segment.structure(segment.source)
    spellings = segment.spellings(segments.merged(parts))
    return next((text for text in spellings if segment.structure(text) == wanted), None)


class TextDocument(Document):
    """A file in which stretches of characters are replaced, so that all else stays as it is.

    Attributes:
        text: Without a byte-order mark.
    """

    def __init__(self, name: PathLike, text: str, as_lines: bool = True) -> None:
        """With `as_lines`, lines end in LF in `text`, and like the first one in the output."""
        super().__init__(name)
        self.mark = "\ufeff" * text.startswith("\ufeff")
        self.text, self.line_end = text.removeprefix(self.mark), "\n"
        if as_lines and (found := re.search(_LINE_END, text)):
            self.text, self.line_end = re.sub(_LINE_END, "\n", self.text), found[0]
        self._edits: dict[tuple[int, int], str] = {}

    @functools.cached_property
    def lines(self) -> list[str]:
        """Those of `text`."""
        return self.text.split("\n")

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where each line starts in `text`, and where another would."""
        return [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def add_in_place(
        self,
        line: int,
        span: tuple[int, int],
        parts: Parts,
        spellings: Callable[[Parts], Iterable[str]],
        structure: Callable[[str], object],
    ) -> None:
        """Add a segment whose translation replaces that `span` of `text`."""
        source = self.text[slice(*span)]

        def as_typed_first(translation: Parts) -> Iterator[str]:
            if segments.joined(parts).split() == segments.joined(translation).split():
                yield source
            yield from spellings(translation)

        def put(written: str | None) -> None:
            self.replace(*span, written or source)  # which also undoes an earlier `fill`

        if segments.has_words(parts):
            self.segments.append(Segment(line, source, parts, as_typed_first, structure, put))

    def replace(self, start: int, stop: int, text: str) -> None:
        """Write `text` in place of `self.text[start:stop]`."""
        self._edits[start, stop] = text

    def written(self) -> str:
        """The text with its replacements, and the original's line ends and byte-order mark."""
        pieces, done = [self.mark], 0
        for (start, stop), text in sorted(self._edits.items()):
            pieces += self.text[done:start], text
            done = stop
        return "".join([*pieces, self.text[done:]]).replace("\n", self.line_end)

    def content(self) -> bytes:
        """That text in UTF-8."""
        return self.written().encode()
