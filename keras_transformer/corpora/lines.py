"""Lines of text from a file, a `.gz` file or standard input."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from typing import IO

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS

_UNDECODED = re.compile("[\ud800-\udfff]")  # undecodable bytes arrive as surrogates


def display_name(path: PathLike | None) -> str:
    """How messages call `path`."""
    return "standard input" if path is None else str(path)


def read_lines(path: PathLike | None, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of `path` (None: standard input) without their endings or byte-order mark."""
    name, number = display_name(path), 0
    try:
        with _open(path, encoding) as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 2):
                number += 1
                line = line.removesuffix("\n").removesuffix("\r")
                if _UNDECODED.search(line):
                    raise UnicodeError
                if "\0" in line:
                    raise InputError(
                        f"{name}, line {number}: a NUL character, so not {encoding.upper()} text. "
                        "Remove it or, if the file is UTF-16, give --encoding utf-16-le."
                    )
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{name}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters in a line. Put one sentence on each line."
                    )
                yield line.removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(
            f"{name}, line {max(number, 1)}: not {encoding.upper()} text. Save the file as UTF-8, "
            "or name its encoding with --encoding (such as cp1252 or utf-16)."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def _open(path: PathLike | None, encoding: str) -> IO[str]:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, utf-16 or cp1252."
        ) from None
    if path is not None and str(path).lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding=encoding, errors="surrogateescape", newline="\n")
    return open(
        0 if path is None else path,
        encoding=encoding,
        errors="surrogateescape",
        newline="\n",
        closefd=path is not None,
    )
