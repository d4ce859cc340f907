"""Writing files and folders whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from keras_transformer.errors import InputError

FORMAT_VERSION = 3  # of model folders and exports
PathLike: TypeAlias = str | os.PathLike[str]
UNFINISHED = ".unfinished-"  # starts the name of what is being written


@contextlib.contextmanager
def replacing_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block ends without an error."""
    path = Path(path)
    temporary = _beside(path)
    try:
        yield temporary
        _sync(temporary)
        os.replace(temporary, path)
    except OSError as error:
        raise _naming(error, path) from None
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `path` only if the block ends without an error."""
    require_vacant(path)
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _beside(path)
    temporary.mkdir()
    try:
        yield temporary
        for file in filter(Path.is_file, temporary.rglob("*")):
            _sync(file)
        os.replace(temporary, path)  # fails if something has filled `path` meanwhile
    except OSError as error:
        raise _naming(error, path) from None
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def require_vacant(path: PathLike) -> None:
    """Refuse a `path` that is anything but absent or an empty folder."""
    path = Path(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists and is not an empty folder. Choose another place.")


def _naming(error: OSError, path: Path) -> OSError:
    """A full disk's error names no file, or the temporary one."""
    if error.errno and (error.filename is None or UNFINISHED in str(error.filename)):
        error.filename = str(path)
    return error


def _beside(path: Path) -> Path:
    return path.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:8]}-{path.name}")


def _sync(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())
