"""What SRT and WebVTT share: a cue's lines are translated as one text, and wrapped again."""

import bisect
import itertools
import unicodedata
from collections.abc import Iterator
from typing import Any

import regex

from keras_transformer.corpora.lines import read_text
from keras_transformer.documents import segments
from keras_transformer.documents.document import TextDocument
from keras_transformer.documents.segments import Code, Parts
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

TIME = r"\d+:\d\d?(?::\d\d?)?(?:[,.:]\d+)?"
_LINE_WIDTH = 42  # a longer cue of one line gets a second, as subtitlers' guides have it
_TAG = r"</?[A-Za-z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}"
_BREAK = r"(?<! ) *\\(?:[Nh]|n(?![a-z])) *"
_FRAME = r"[\[\]♪♫]"  # round a sound, a name or a song
_UNSEEN = rf"(?:[\s\p{{Cf}}]|&(?:lrm|rlm|nbsp);|{_TAG})*"
_DASH = r"[\p{Pd}−]"
_ARROW = r"(?:>>+|(?:&gt;){2,})"
# JOHN:, MAN #2:, DR. O'NEIL (V.O.): or Speaker 1:
_LABEL = (
    r"(?:(?:Ma?c|D[ei])?\p{Lu}[\p{Lu}\d .'’#&-]{0,30}|\p{Lu}\p{Ll}+ #?\d\d? ?)"
    r"(?:\([^()]*\)|\[[^\[\]]*\])?:(?=\s|$|<)"
)
_TURN = regex.compile(rf"{_UNSEEN}?(?:{_DASH}(?!{_DASH}|\d)|{_ARROW}|<v[ .]|{_LABEL})")
# These start a turn only beside another: "-20 degrees" and "Note: " are no speakers.
_MAY_BE_A_TURN = regex.compile(rf"{_UNSEEN}(?:{_DASH}|\p{{Lu}}\p{{Ll}}+: )")
_STANDS_ALONE = regex.compile(
    rf"{_UNSEEN}(?:{_DASH} *)?(?:{_LABEL}|\[[^\[\]]*\]|\([^()]*\)|[♪♫][^♪♫]*[♪♫]){_UNSEEN}$"
)
_ENDS_A_SENTENCE = regex.compile(rf"(?r)[.!?…。！？][\"'”»]?{_UNSEEN}$")


class Cues(TextDocument):
    """Subtitles. A format says which lines are a cue's text, and how that is escaped."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        super().__init__(path, read_text(path, encoding))

    def escape(self, text: str) -> str:
        """How `text` is written in a cue."""
        return text

    def unescape(self, text: str) -> str:
        """What `text` in a cue means."""
        return text

    def timings(self, pattern: Any) -> list[int]:
        """The indices of the lines that give a cue's times, which match `pattern`."""
        found = [index for index, line in enumerate(self.lines) if "->" in line]
        for index in found:
            line = self.lines[index]
            if regex.match(r"\s*\d+:\S*\s*-->|.*-->\s*\d+:", line) and not pattern.match(line):
                raise InputError(
                    f"{self.name}, line {index + 1}: these times cannot be read. Mend them."
                )
        return [index for index in found if pattern.match(self.lines[index])]

    def add_cue(self, first: int, stop: int) -> None:
        """Take those lines as a cue's text. What each speaker says is a segment."""
        self.check_length(first + 1, "\n".join(self.lines[first:stop]))
        turns: list[list[int]] = []
        for index in range(first, stop):
            if self.lines[index].strip():
                if not turns or self._starts_a_turn(index, turns[-1]):
                    turns.append([])
                turns[-1].append(index)
        for turn in turns:
            self._add_turn(turn, is_alone=len(turns) == 1)

    def _starts_a_turn(self, index: int, turn: list[int]) -> bool:
        line, before = self.lines[index], self.lines[index - 1]
        if turn[-1] != index - 1 or _TURN.match(line) or _STANDS_ALONE.match(before):
            return True
        follows_one = _MAY_BE_A_TURN.match(self.lines[turn[0]]) or _ENDS_A_SENTENCE.match(before)
        return bool(follows_one and _MAY_BE_A_TURN.match(line))

    def _add_turn(self, turn: list[int], is_alone: bool) -> None:
        start, stop = self.starts[turn[0]], self.starts[turn[-1] + 1] - 1
        text = segments.unwrapped(self.text[start:stop])
        dash = rf"{_DASH}(?!{_DASH}|\d)" if is_alone else f"{_DASH}(?!{_DASH})"
        found = regex.match(rf"{_UNSEEN}(?:(?:{dash}|{_ARROW})\s*(?:{_LABEL})?|{_LABEL}) *", text)
        speaker = found[0] if found else ""
        parts = segments.rewritten(_parts(text[len(speaker) :]), self.unescape)

        def spellings(translation: Parts) -> Iterator[str]:
            atoms = list(self._atoms(translation))
            grew = sum(width for _, width in atoms) > max(_LINE_WIDTH, len(text))
            yield _wrapped(atoms, max(len(turn), 1 + (is_alone and grew)))
            yield _wrapped(atoms, 1)

        def structure(typed: str) -> object:
            first, *others = typed.removeprefix(speaker).split("\n")
            return (
                bool(_TURN.match(first)),
                any(_TURN.match(line) or not line.strip() for line in others),
                any(regex.match(rf"\s*-?{TIME}\s*-+>", line) for line in (first, *others)),
                regex.findall(f"{_TAG}|{_BREAK}", typed.replace(" \\", "\\").replace("\n", " ")),
            )

        parts = [Code("cut", speaker), *parts]
        self.add_in_place(turn[0] + 1, (start, stop), parts, spellings, structure)

    def _atoms(self, parts: Parts) -> Iterator[tuple[str, int]]:
        """Each character as it is written, and each code, with its width on the screen."""
        for part in parts:
            if isinstance(part, Code):
                yield part.original, int(bool(regex.fullmatch(_FRAME, part.original)))
            else:
                for character in regex.sub("(?<!-)-{2,}>", "→", part):
                    is_wide = unicodedata.east_asian_width(character) in "WF"
                    yield self.escape(character), 1 + is_wide


def _parts(text: str) -> Parts:
    aside = regex.match(rf"{_UNSEEN}(\()[^()]*(\))", text)  # (laughs), and not a word (or two)
    ends = (aside.start(1), aside.start(2)) if aside else ()
    # YouTube gives each word a time and tags of its own, and a translation may have fewer words.
    times_words = len(regex.findall(r"<\d", text)) > 1

    def read(match: Any) -> Parts:
        if match["round"]:
            return [Code("cut", match[0]) if match.start() in ends else match[0]]
        if match["tag"]:
            return [Code("mark", match[0]) if times_words else segments.tag_code(match[0])]
        return [Code("cut" if match["cut"] else "break", match[0])]

    next_speaker = rf"(?<=[.!?]) +{_DASH} "
    tag = f"(?:{_TAG})+" if times_words else _TAG
    pattern = rf"(?P<tag>{tag})|(?P<round>[()])|(?P<cut>{_FRAME}|{next_speaker})|{_BREAK}"
    return segments.cut_out(text, pattern, read)


def _wrapped(atoms: list[tuple[str, int]], count: int) -> str:
    """The text in up to `count` lines of about equal width."""
    texts = [text for text, _ in atoms]
    ends = list(itertools.accumulate(width for _, width in atoms))
    places = [i for i in range(1, len(atoms) - 1) if 0 < ends[i - 1] < ends[i] < ends[-1]]
    places = [i for i in places if _may_break(atoms, i)]
    first = 0  # of the places that are still free
    for line in range(1, count):
        aim = ends[-1] * line / count
        after = bisect.bisect(places, aim, first, key=lambda i: ends[i - 1])
        if near := places[max(first, after - 1) : after + 1]:
            best = min(near, key=lambda i: abs(ends[i - 1] - aim))
            texts[best] = "\n" + texts[best].strip(" ")
            first = bisect.bisect(places, best + 1)
    return "".join(texts)


def _may_break(atoms: list[tuple[str, int]], index: int) -> bool:
    """At a space or inside Chinese and Japanese, but never before a dash or a closing mark."""
    (before, width_before), (this, width), (after, _) = atoms[index - 1 : index + 2]
    if this == " ":
        return after not in " -–—?!:;»" and before not in " «"
    is_hangul = "\uac00" <= this <= "\ud7a3"  # Korean has spaces
    return width == width_before == 2 and this.isalpha() and not is_hangul
