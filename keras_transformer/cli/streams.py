"""Reading lines as they arrive, and writing results without losing any."""

import contextlib
import gzip
import io
import itertools
import os
import queue
import select
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from keras_transformer.corpora.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.files import (
    STANDARD_INPUT,
    STANDARD_OUTPUT,
    PathLike,
    is_among,
    replacing_file,
)

_LINES_IN_A_CHUNK = 4096
_CHARACTERS_IN_A_CHUNK = 1_000_000


def checked_lines(path: str | None, encoding: str) -> tuple[Iterator[str], int | None]:
    """The lines of `path` (None: standard input) and, for a regular file, their number.

    A fault anywhere in such a file, or in a line that is already waiting, is raised at once.
    """
    lines = read_lines(path, encoding)
    if path is not None and os.path.isfile(path):
        return lines, sum(1 for _ in read_lines(path, encoding))
    if path is not None or (os.name == "posix" and select.select([STANDARD_INPUT], [], [], 0)[0]):
        lines = itertools.chain(list(itertools.islice(lines, 1)), lines)
    return lines, None


def chunks_as_they_come(lines: Iterator[str]) -> Iterator[list[str]]:
    """Group `lines` without waiting for more: a file gives big chunks, a typist one line each.

    An error in reading is raised after the lines before it have been yielded.
    """
    waiting: queue.Queue[str | Exception | None] = queue.Queue(64)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[str] = []
    characters = 0
    while True:
        try:
            item = waiting.get(timeout=0.02 if chunk else None)
        except queue.Empty:
            yield chunk
            chunk, characters = [], 0
            continue
        if not isinstance(item, str):
            break
        chunk.append(item)
        characters += len(item)
        if len(chunk) == _LINES_IN_A_CHUNK or characters > _CHARACTERS_IN_A_CHUNK:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
    if item is not None:
        raise item


def check_standard_output(*inputs: PathLike | int | None) -> None:
    """Refuse, before any work, to print results that would go nowhere or into an input."""
    if sys.stdout is None:
        raise InputError("Cannot write standard output: it is closed.")
    if is_among(STANDARD_OUTPUT, *inputs):
        raise InputError("Standard output is also an input. Choose another output.")


@contextlib.contextmanager
def open_output(output: str | None) -> Iterator[IO[str]]:
    """Open `output` (None: standard output) as UTF-8.

    A file gets only a complete result. After bad input or Ctrl-C, the lines so far lie beside it.
    """
    try:
        with _standard_output() if output is None else _file(output) as file:
            yield file
    except BrokenPipeError:  # the reader has seen enough, as `head` does. click ends quietly
        raise
    except OSError as error:
        name = "standard output" if output is None else output
        raise InputError(f"Cannot write {name}: {error.strerror}.") from None


@contextlib.contextmanager
def _standard_output() -> Iterator[IO[str]]:
    check_standard_output()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError:  # Python would try the unwritten rest again as it exits
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        raise


@contextlib.contextmanager
def _file(output: str) -> Iterator[IO[str]]:
    with replacing_file(output) as temporary:
        try:
            with open(temporary, "wb") as raw:
                packed = gzip.GzipFile(output, "wb", fileobj=raw) if output.endswith(".gz") else raw
                with io.TextIOWrapper(packed, "utf-8", newline="\n") as file:
                    yield file
        except (InputError, KeyboardInterrupt):
            if temporary != Path(output) and temporary.stat().st_size:
                kept = temporary.with_name(f"partial-{os.getpid()}-{Path(output).name}")
                temporary.rename(kept)
                print(f"{output} is not written; the lines so far are in {kept}.", file=sys.stderr)
            raise
