"""SubRip subtitles."""

import re

from keras_transformer.documents.cues import TIME, Cues
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_TIMING = re.compile(rf"\s*-?{TIME}\s*-+>\s*-?{TIME}")


class Srt(Cues):
    """All between a cue's times and the next cue's number is text. Numbers may be missing."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path, encoding)
        timings = self.timings(_TIMING)
        if not timings:
            raise InputError(f"{path} has no cue: no line like 00:00:01,000 --> 00:00:02,500.")
        for timing, following in zip(timings, [*timings[1:], None], strict=True):
            stop = len(self.lines) if following is None else following
            before = [index for index in range(timing + 1, stop) if self.lines[index].strip()]
            if following and before and self.lines[before[-1]].strip("\ufeff \t").isdecimal():
                is_number = before[-1] == stop - 1 or not self.lines[before[-1] - 1].strip()
                stop = before[-1] if is_number else stop
            self.add_cue(timing + 1, stop)
