"""WebVTT subtitles."""

import html
import re

from keras_transformer.documents.cues import TIME, Cues
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}")


class Vtt(Cues):
    """A cue's text runs from its times to an empty line. Notes, styles and ids stay."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path, encoding)
        if not self.text.lstrip().startswith("WEBVTT"):
            raise InputError(f"{path} does not start with WEBVTT. If it is SubRip, name it .srt.")
        for timing in self.timings(_TIMING):
            stop = timing + 1
            while not self._ends_cue(stop, timing):
                stop += 1
            self.add_cue(timing + 1, stop)

    def escape(self, text: str) -> str:
        """With `&amp;`, `&lt;` and `&gt;`."""
        return html.escape(text, quote=False)

    def unescape(self, text: str) -> str:
        """Without character references."""
        return re.sub(r"&#?\w{1,32};", lambda match: html.unescape(match[0]), text)

    def _ends_cue(self, index: int, timing: int) -> bool:
        line, after, later = [*self.lines[index : index + 3], "", "", ""][:3]
        if not line or _TIMING.match(line):
            return True
        # A line of spaces is text to YouTube, and the end of a cue to someone who types.
        is_last = index > timing + 1 and (after.startswith("NOTE") or _TIMING.match(later))
        return bool(line.isspace() and is_last)
