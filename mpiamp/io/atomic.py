"""Files that appear whole or not at all."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiamp.errors import InputError, MpiampError, writing
from mpiamp.parallel.world import World

_LONGEST_STEM = 40
"""A longer name is cut short in those of its hidden files, which could then be another job's."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a hidden file beside `path`, with the same suffix, that replaces it if the body succeeds.

    On any failure the earlier file stays as it was. An OSError becomes an InputError. Not collective.
    """
    with replacing_together(os.fspath(path), True, World()) as temporary, writing(path):
        assert temporary is not None
        yield temporary


@contextmanager
def replacing_together(path: str, writes: bool, world: World, most: int = 0o777) -> Iterator[Path | None]:
    """`replacing` on the ranks that write, so that either all their files are replaced or none. Collective.

    The body may communicate, and must raise its InputErrors on every rank. A link at `path` keeps pointing
    to the new file, which gets no permission beyond `most`.
    """
    final = Path(os.path.realpath(path))
    new, earlier = (_hidden(path, os.urandom(4).hex()) for _ in range(2))
    existed, replaced = os.path.exists(final), False
    try:
        with world.together(), writing(path):
            if writes:
                require_ordinary(path)
                # What replaces a private file must not be readable by others even while it is being written.
                new.touch(0o600 if existed else 0o666 & most, exist_ok=False)
        yield new if writes else None
        with world.together(), writing(path):
            if writes:
                _sync(new, os.O_RDWR)  # The last step at which a full disk can show.
                # There may be no earlier file, and some file systems have no modes or no hard links.
                with suppress(OSError):
                    new.chmod(final.stat().st_mode & most)
                with suppress(OSError):
                    os.link(final, earlier)
        with world.together(), writing(path):
            if writes:
                os.replace(new, final)
                replaced = True
                # The new name survives a power cut only once its folder is synced, which not all allow.
                with suppress(OSError):
                    _sync(final.parent, os.O_RDONLY)
    except MpiampError:
        if replaced:
            with suppress(OSError):
                os.replace(earlier, final) if existed else final.unlink()
        raise
    finally:
        for hidden in (new, earlier):
            with suppress(OSError):
                hidden.unlink()


def require_ordinary(path: str | os.PathLike[str]) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "no ordinary file"
        raise InputError(f"cannot write {path}: it is {what}")


def try_writing(path: str | os.PathLike[str]) -> None:
    """Raises OSError if the hidden file cannot be made."""
    (hidden := _hidden(path, os.urandom(4).hex())).touch(exist_ok=False)
    hidden.unlink()


def remove_leftovers(path: str) -> None:
    """Removes what a run that was killed in the middle of a write left beside that file."""
    final = Path(os.path.realpath(path))
    if len(final.stem) < _LONGEST_STEM:
        pattern = f".{glob.escape(final.stem)}.{'[0-9a-f]' * 8}.partial{glob.escape(Path(path).suffix)}"
        for leftover in final.parent.glob(pattern):
            with suppress(OSError):
                leftover.unlink()


def _hidden(path: str | os.PathLike[str], tag: str) -> Path:
    final = Path(os.path.realpath(path))
    return final.with_name(f".{final.stem[:_LONGEST_STEM]}.{tag}.partial{Path(path).suffix}")


def _sync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
