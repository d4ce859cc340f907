"""The one way to write an output: checked before the work, and then whole or not at all."""

import contextlib
import errno
import gzip
import hashlib
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from keras_transformer.errors import InputError

FORMAT_VERSION = 3  # of model folders and exports
PathLike: TypeAlias = str | os.PathLike[str]
STANDARD_INPUT, STANDARD_OUTPUT = 0, 1  # as file descriptors
UNFINISHED = ".unfinished-"  # starts the name of what is being written
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_output(output: PathLike, *inputs: PathLike | int | None) -> None:
    """Refuse a file that cannot be written, is read-only, or is one of the `inputs`."""
    path = Path(output)
    if path.is_dir() or not os.path.isdir(os.path.dirname(output) or os.curdir):
        raise InputError(f"Cannot write {output}: it must be a file in an existing folder.")
    if is_among(path, *inputs):
        raise InputError(f"{output} is also an input. Choose another output.")
    require_writable(output)


def require_writable(output: PathLike) -> None:
    """Refuse a file or a folder that is read-only, or that cannot be made."""
    exists = os.path.exists(output)
    path = Path(output) if exists else _nearest(_real(output))
    if not (exists or path.is_dir()):
        raise InputError(f"Cannot write {output}: {path} is not a folder.")
    if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:  # root may write anything
        raise InputError(f"Cannot write {output}: {'it' if exists else 'its folder'} is read-only.")


def is_among(file: PathLike | int, *others: PathLike | int | None) -> bool:
    """Whether `file`, a path or a descriptor, is a regular file that one of `others` names too."""
    found = (other for other in others if other is not None and os.path.exists(other))
    return os.path.isfile(file) and any(os.path.samefile(file, other) for other in found)


def check_new_folder(path: PathLike) -> None:
    """Refuse a folder that cannot be written, or is anything but absent or empty."""
    if os.path.exists(path) and (not os.path.isdir(path) or contents(Path(path))):
        raise InputError(f"{path} already exists and is not an empty folder. Choose another place.")
    require_writable(path)


def sha256_of(path: Path) -> str:
    """The checksum of a file."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(folder: Path) -> list[str]:
    """The names in `folder`, but for what a new volume has and what a killed writer has left."""
    return [name for name in os.listdir(folder) if not name.startswith((UNFINISHED, "lost+found"))]


@contextlib.contextmanager
def replacing_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` only if the block ends without an error.

    An old file keeps its mode and owner, and a link is followed. A device or a pipe is yielded
    as it is. The file that a shell has opened as `/dev/stdout` is added to.
    """
    check_output(path)
    target = _real(path)
    if os.path.exists(path) and not target.is_file():
        with _naming(path):
            yield Path(path)
        return
    is_stream = str(path).startswith(_OPEN_STREAMS)
    beside = os.access(target.parent, os.W_OK) and not is_stream
    folder = target.parent if beside else Path(tempfile.gettempdir())
    with _naming(path), _unfinished(folder, target.name) as temporary:
        temporary.touch(0o600 if target.exists() else 0o666)
        if beside and target.exists():
            _copy_permissions(target, temporary)
        yield temporary
        if is_stream:
            with open(temporary, "rb") as new, open(path, "ab") as file:
                shutil.copyfileobj(new, file)
            return
        _sync(temporary)
        try:
            os.replace(temporary, target)
        except OSError:  # a file that is itself a mount point, or in a folder that is not ours
            if not target.is_file():
                raise
            with _uninterrupted():
                _overwrite(target, temporary)


def write_file(path: PathLike, content: bytes | str) -> None:
    """`replacing_file` for what is in memory. Text is written as UTF-8, and a `.gz` packed."""
    data = content.encode() if isinstance(content, str) else content
    with replacing_file(path) as temporary:
        temporary.write_bytes(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `path` only if the block ends without an error."""
    check_new_folder(path)
    target = _real(path)
    with _naming(path), _unfinished(_nearest(target), target.name) as temporary:
        temporary.mkdir()
        yield temporary
        for file in filter(Path.is_file, temporary.rglob("*")):
            _sync(file)
        check_new_folder(path)  # something may have filled it meanwhile
        if target.exists():  # it stays, with its mode: it may be a mount point
            with _uninterrupted():
                for entry in sorted(temporary.iterdir(), key=os.path.getmtime):  # the manifest last
                    entry.rename(target / entry.name)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.rename(target)


@contextlib.contextmanager
def _unfinished(folder: Path, name: str) -> Iterator[Path]:
    """A new name in `folder`. What has it is removed after the block, or on SIGTERM."""
    path = folder / f"{UNFINISHED}{uuid.uuid4().hex[:8]}-{name[-50:]}"

    def remove() -> None:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()

    def terminate(number: int, _: Any) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process outlives that signal

    with _handling([n for n in _TERMINATIONS if signal.getsignal(n) == signal.SIG_DFL], terminate):
        try:
            yield path
        finally:
            remove()


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block has ended."""
    caught: list[int] = []
    with _handling([signal.SIGINT, *_TERMINATIONS], lambda number, _: caught.append(number)):
        yield
    for number in caught:
        signal.raise_signal(number)


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Give these signals to `handler` during the block. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextlib.contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    """Make an error name `path`, and not a temporary file or, on a full disk, none."""
    try:
        yield
    except Exception as error:
        for number in DISK_FULL:  # TensorFlow and HDF5 have errors of their own for this
            if not isinstance(error, InputError) and os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number), str(path)) from error
        if isinstance(error, OSError) and UNFINISHED in str(error.filename):
            error.filename = str(path)
        raise


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _nearest(path: Path) -> Path:
    """`path`, or else the nearest folder above it that exists."""
    return next(filter(Path.exists, (path, *path.parents)))


def _copy_permissions(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        for owner in (old.stat().st_uid, -1):  # only root can give a file away
            with contextlib.suppress(OSError):
                os.chown(new, owner, old.stat().st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copystat(old, new)  # with any access control list


def _overwrite(target: Path, source: Path) -> None:
    """Copy in place. What is beyond the old end goes first, so that a full disk costs nothing."""
    size = target.stat().st_size
    with open(source, "rb") as new:
        try:
            new.seek(size)
            with open(target, "ab") as file:
                shutil.copyfileobj(new, file)
        except OSError:
            os.truncate(target, size)
            raise
        new.seek(0)
        with open(target, "rb+") as file:
            shutil.copyfileobj(new, file)
            file.truncate()


def _sync(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())
