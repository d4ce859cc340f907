"""The bytes of a file, which may be packed with gzip or be the one file in a zip."""

import contextlib
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

HEAD_BYTES = 1 << 16
ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"

# What translators have that we do not read, by its first bytes, and the way from there.
_NOT_TEXT = {
    rb"%PDF-\d": "a PDF file. Save its text as plain text",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file (xls, doc). Save it as xlsx or as text",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled MO file. `msgunfmt` makes a PO file of it",
    rb"SQLite format 3\0": "an SQLite database, as Trados' memories are. Export it as TMX",
    rb"PAR1\x15": "a Parquet file. Save it as JSON Lines or CSV",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file. Save it as JSON Lines or CSV",
    rb"BZh\d1AY&SY": "packed with bzip2. Unpack it",
    rb"\xfd7zXZ": "packed with xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard. Unpack it",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it",
    rb"(?s).{257}ustar(\0|  \0)": "a tar archive. Unpack it",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0": "a picture, not text",
    rb"\{\\rtf1": "an RTF document. Save it as plain text",
}
_NOT_ARCHIVES = {
    "word/document.xml": "a Word document. Save its text as plain text, or its table as xlsx",
    "ppt/presentation.xml": "a PowerPoint file. Save its text as plain text",
    "xl/workbook.bin": "a binary Excel workbook. Save it as xlsx",
    "META-INF/manifest.xml": "an OpenDocument file. Save it as xlsx or as text",
    "META-INF/container.xml": "an EPUB book. Save its text as plain text",
}
_BESIDE_THE_DATA = re.compile(r"(?i)\.|(readme|licen[cs]e|copying)\b|thumbs\.db")


def display_name(path: PathLike | None) -> str:
    """How messages call `path`."""
    return "standard input" if path is None else str(path)


@contextlib.contextmanager
def open_bytes(path: PathLike | None) -> Iterator[io.BufferedReader]:
    """Open `path` (None: standard input), unpacked. A workbook is the one zip that stays whole."""
    name = display_name(path)
    try:
        with contextlib.ExitStack() as stack:

            def buffered(stream: Any) -> io.BufferedReader:
                return stack.enter_context(io.BufferedReader(stream, HEAD_BYTES))

            file = buffered(io.FileIO(0 if path is None else path, closefd=path is not None))
            if file.peek().startswith(ZIP) and file.seekable():
                archive = stack.enter_context(zipfile.ZipFile(file))
                if "xl/workbook.xml" in archive.namelist():
                    file.seek(0)
                else:
                    file = buffered(_only_member(name, archive))
            elif name.lower().endswith(".gz") or file.peek().startswith(_GZIP):
                file = buffered(gzip.GzipFile(fileobj=file))
            for signature, what in _NOT_TEXT.items():
                if re.match(signature, file.peek()):
                    raise InputError(f"{name} is {what}.")
            yield file
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error) as error:
        is_zip = isinstance(error, zipfile.BadZipFile) or name.lower().endswith((".zip", ".xlsx"))
        kind = "zip or xlsx" if is_zip else "gzip"
        raise InputError(f"{name} is not a whole {kind} file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None


def _only_member(name: str, archive: zipfile.ZipFile) -> IO[bytes]:
    for member, what in _NOT_ARCHIVES.items():
        if member in archive.namelist():
            raise InputError(f"{name} is {what}.")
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
