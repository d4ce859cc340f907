"""The bytes of a file, which may be packed with gzip or be the one file in a zip."""

import contextlib
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePath, PurePosixPath
from typing import IO, Any

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_HEAD_BYTES = 1 << 16  # what `peek` shows
ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"  # a workbook is a zip too
_NOT_READ = (".docx", ".ods", ".odt", ".parquet", ".pdf", ".rtf")
_BESIDE_THE_DATA = re.compile(r"(?i)\.|(readme|licen[cs]e|copying)\b|thumbs\.db")


def display_name(path: PathLike | None) -> str:
    """How messages call `path`."""
    return "standard input" if path is None else str(path)


def extension_of(path: PathLike) -> str:
    """In lower case, and `.tmx` for `memory.tmx.gz` or `memory.tmx.zip` too."""
    return PurePath(str(path).lower().removesuffix(".gz").removesuffix(".zip")).suffix


@contextlib.contextmanager
def open_bytes(path: PathLike | None) -> Iterator[io.BufferedReader]:
    """Open `path` (None: standard input), unpacked. A workbook is the one zip that stays whole."""
    name = display_name(path)
    if (extension := extension_of(name)) in _NOT_READ:
        raise InputError(
            f"{name}: {extension[1:].upper()} files are not read. Save its text as plain text, or "
            "its table as xlsx or CSV."
        )
    try:
        with contextlib.ExitStack() as stack:

            def buffered(stream: Any) -> io.BufferedReader:
                return stack.enter_context(io.BufferedReader(stream, _HEAD_BYTES))

            file = buffered(io.FileIO(0 if path is None else path, closefd=path is not None))
            if file.peek().startswith(ZIP) and file.seekable():
                archive = stack.enter_context(zipfile.ZipFile(file))
                if "xl/workbook.xml" in archive.namelist():
                    file.seek(0)
                else:
                    file = buffered(_only_member(name, archive))
            elif name.lower().endswith(".gz") or file.peek().startswith(_GZIP):
                file = buffered(gzip.GzipFile(fileobj=file))
            yield file
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error) as error:
        is_zip = isinstance(error, zipfile.BadZipFile) or name.lower().endswith((".zip", ".xlsx"))
        kind = "zip or xlsx" if is_zip else "gzip"
        raise InputError(f"{name} is not a whole {kind} file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    members = [
        member.filename
        for member in archive.infolist()
        if not (member.is_dir() or _BESIDE_THE_DATA.match(PurePosixPath(member.filename).name))
    ]
    if len(members) != 1:
        raise InputError(
            f"{name} is a zip of {len(members)} files ({', '.join(map(repr, members[:5]))}), not "
            "of one. Unpack it, and name the files to read."
        )
    try:
        return archive.open(members[0])
    except RuntimeError:
        raise InputError(f"{name} has a password, or a rare compression. Unpack it.") from None
