"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiamp.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path beside `path`, with the same suffix, that replaces it if the body succeeds.

    On any failure the earlier file stays as it was and the temporary one is removed. An OSError becomes
    an InputError. Not collective.
    """
    with writing(path):
        temporary = start_beside(path)
        try:
            yield temporary
            put_in_place(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports the system's refusal to write as the user's error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def start_beside(path: str | os.PathLike[str]) -> Path:
    """Creates an empty hidden file in the folder that `path` really lies in."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise InputError(f"cannot write {path}: it is {'a folder' if final.is_dir() else 'no ordinary file'}")
    temporary = final.with_name(f".{final.stem[:40]}.{os.urandom(4).hex()}.partial{Path(path).suffix}")
    # What replaces a private file must not be readable by others even while it is being written.
    temporary.touch(0o600 if final.exists() else 0o666, exist_ok=False)
    return temporary


def put_in_place(temporary: Path, path: str | os.PathLike[str]) -> None:
    """Flushes `temporary` to the disk and renames it. A link at `path` keeps pointing to the new file."""
    final = os.path.realpath(path)
    with open(temporary, "rb+") as file:
        os.fsync(file.fileno())
    # There may be no earlier file, and some file systems have no modes.
    with suppress(OSError):
        shutil.copymode(final, temporary)
    os.replace(temporary, final)
