"""What SRT and WebVTT share: a cue's lines are translated as one text, and wrapped again."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

from keras_transformer.corpora.lines import decode_whole, read_whole
from keras_transformer.documents import segments
from keras_transformer.documents.segments import Code, Parts, Segment, TextDocument
from keras_transformer.files import PathLike

TIME = r"\d+:\d\d?(?::\d\d?)?(?:[,.:]\d+)?"
_LINE_WIDTH = 42  # a longer cue of one line gets a second, as subtitlers' guides have it
_TAG = r"</?[A-Za-z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}"
_BREAK = r" *\\(?:[Nh]|n(?![a-z])) *"
_FRAME = r"[\[\]♪♫]"  # round a sound, a name or a song
_LEADING_TAGS = rf"(?:\s|{_TAG})*"
_SPEAKER = r"(?:[-–—]|>>|&gt;&gt;)(?![-–—\d]) *"
_NAME = r"[A-Z][A-Z .]+: "
_TURN = re.compile(rf"{_LEADING_TAGS}?(?:{_SPEAKER}|<v[ .]|{_NAME})")


class Cues(TextDocument):
    """Subtitles. A format says which lines are a cue's text, and how that is escaped."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        super().__init__(decode_whole(path, read_whole(path), encoding))
        self.lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def escape(self, text: str) -> str:
        """How `text` is written in a cue."""
        return text

    def unescape(self, text: str) -> str:
        """What `text` in a cue means."""
        return text

    def add_cue(self, first: int, stop: int) -> None:
        """Take those lines as a cue's text. What each speaker says is a segment."""
        turns: list[list[int]] = []
        for index in range(first, stop):
            if self.lines[index].strip():
                if not turns or turns[-1][-1] != index - 1 or _TURN.match(self.lines[index]):
                    turns.append([])
                turns[-1].append(index)
        for turn in turns:
            self._add_turn(turn, is_alone=len(turns) == 1)

    def _add_turn(self, turn: list[int], is_alone: bool) -> None:
        start, stop = self._starts[turn[0]], self._starts[turn[-1] + 1] - 1
        text = segments.unwrapped(self.text[start:stop])
        found = re.match(f"{_LEADING_TAGS}(?:{_SPEAKER}(?:{_NAME})?|{_NAME})", text)
        speaker = found[0] if found else ""
        parts = _parts(text[len(speaker) :])
        parts = [
            Code("cut", speaker),
            *(self.unescape(x) if isinstance(x, str) else x for x in parts),
        ]

        def put(translation: Parts) -> None:
            if not segments.is_unchanged(parts, translation):
                atoms = list(self._atoms(translation))
                grew = sum(width for _, width in atoms) > max(_LINE_WIDTH, len(text))
                self.replace(start, stop, _wrapped(atoms, max(len(turn), 1 + (is_alone and grew))))

        self.segments.append(Segment(turn[0] + 1, parts, put))

    def _atoms(self, parts: Parts) -> Iterator[tuple[str, int]]:
        """Each character as it is written, and each tag, with its width on the screen."""
        for part in parts:
            if isinstance(part, Code):
                yield part.original, len(part.original) * bool(re.fullmatch(_FRAME, part.original))
            else:
                for character in part.replace("-->", "→"):
                    is_wide = unicodedata.east_asian_width(character) in "WF"
                    yield self.escape(character), 1 + is_wide


def _parts(text: str) -> Parts:
    aside = re.match(rf"{_LEADING_TAGS}(\()[^()]*(\))", text)  # (laughs), and not a word (or two)
    ends = (aside.start(1), aside.start(2)) if aside else ()

    def code(match: re.Match[str]) -> str | Code:
        if match["round"]:
            return Code("cut", match[0]) if match.start() in ends else match[0]
        if match["tag"]:
            return segments.tag_code(match[0])
        return Code("cut" if match["frame"] else "break", match[0])

    pattern = rf"(?P<tag>{_TAG})|(?P<round>[()])|(?P<frame>{_FRAME})|{_BREAK}"
    return segments.cut_out(text, pattern, code)


def _wrapped(atoms: list[tuple[str, int]], count: int) -> str:
    """The text in up to `count` lines of about equal width."""
    texts = [text for text, _ in atoms]
    ends = list(itertools.accumulate(width for _, width in atoms))
    places = [i for i in range(1, len(atoms) - 1) if 0 < ends[i - 1] < ends[i] < ends[-1]]
    places = [i for i in places if _may_break(atoms, i)]
    for line in range(1, count):
        if places:
            best = min(places, key=lambda i: abs(ends[i - 1] - ends[-1] * line / count))
            texts[best] = "\n" + texts[best].strip(" ")
            places = [i for i in places if i > best + 1]
    return "".join(texts)


def _may_break(atoms: list[tuple[str, int]], index: int) -> bool:
    """At a space or inside Chinese and Japanese, but never before a dash or a closing mark."""
    (before, width_before), (this, width), (after, _) = atoms[index - 1 : index + 2]
    if this == " ":
        return after not in " -–—?!:;»" and before not in " «"
    is_hangul = "\uac00" <= this <= "\ud7a3"  # Korean has spaces
    return width == width_before == 2 and this.isalpha() and not is_hangul
