"""Lines of text from a file, a packed file or standard input."""

import codecs
import io
import re
from collections.abc import Callable, Iterator

import webencodings

from keras_transformer.corpora.opening import display_name, open_bytes
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS

MAX_WHOLE_BYTES = 100_000_000  # of a file that is held in memory


def read_lines(path: PathLike | None, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of `path` (None: standard input) without their endings or byte-order mark."""
    name, number = display_name(path), 0
    with open_bytes(path) as stream:
        head, encoding = decode_head(stream.peek(), encoding)
        # Where LF is the rule, a stray CR must not shift the lines of one of two files.
        ends_at_cr = len(re.findall("\r(?!\n)", head)) > 3 * head.count("\n")
        file = io.TextIOWrapper(stream, encoding, newline=None if ends_at_cr else "\n")
        try:
            while line := file.readline(MAX_LINE_CHARACTERS + 2):
                number += 1
                line = line.removesuffix("\n").removesuffix("\r")
                if "\0" in line:
                    raise _not_text(name, number, encoding)
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{name}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters in a line. Put one sentence on each line."
                    )
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # it lies some lines ahead
                number += error.object.count(b"\r" if ends_at_cr else b"\n", 0, error.start)
            raise _not_text(name, number + 1, encoding) from None


def read_whole(path: PathLike) -> bytes:
    """The bytes of a file that cannot be streamed."""
    with open_bytes(path) as file:
        content = file.read(MAX_WHOLE_BYTES + 1)
    if len(content) > MAX_WHOLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_WHOLE_BYTES // 10**6} MB. Split it.")
    return content


def read_text(
    path: PathLike, encoding: str, declared: Callable[[str], str | None] = lambda head: None
) -> str:
    """A whole file, with its line ends and any byte-order mark.

    `declared` finds the encoding that its start names. That counts unless another than UTF-8 is
    given, or an editor has saved the file in UTF-8 and left the name.
    """
    content = read_whole(path)
    shows_utf_8 = not content.isascii() and content.decode(errors="ignore").encode() == content
    if encoding == "utf-8" and not shows_utf_8:
        encoding = declared(content[: 1 << 16].decode("latin-1")) or encoding
    _, encoding = decode_head(content[:4], encoding)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(path, content.count(b"\n", 0, error.start) + 1, encoding) from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1, encoding)
    return text


def decode_head(head: bytes, encoding: str) -> tuple[str, str]:
    """The start of a file as text, and its encoding: a byte-order mark overrules the one given."""
    try:
        "".encode(encoding)
        given = webencodings.Encoding(encoding, codecs.lookup(encoding))
    except LookupError:
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, utf-16 or cp1252."
        ) from None
    if given.codec_info.name.startswith("utf-32"):  # its mark starts like that of UTF-16
        return head.decode(encoding, "replace"), encoding
    text, found = webencodings.decode(head, given)
    return text, found.name


def _not_text(name: PathLike, number: int, encoding: str) -> InputError:
    return InputError(
        f"{name}, line {number}: not {encoding.upper()} text (it has an invalid byte or a NUL). "
        "Save it as plain text in UTF-8, or give --encoding (such as cp1252 or utf-16-le)."
    )
