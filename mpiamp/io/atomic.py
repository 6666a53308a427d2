"""Files that appear whole or not at all."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mpiamp.errors import InputError, MpiampError
from mpiamp.parallel.world import World

_LONGEST_STEM = 40
"""A longer name is cut short in those of its hidden files, which could then be another job's."""


class Replacement:
    """An empty hidden file, in the folder that `path` really lies in, that is to take its place.

    A link at `path` keeps pointing to the new file. Closing removes whatever hidden file is left.
    The file gets no permission beyond `most`.
    """

    def __init__(self, path: str | os.PathLike[str], most: int = 0o777) -> None:
        self._most = most
        self._final = final = Path(os.path.realpath(path))
        if final.exists() and not final.is_file():
            raise InputError(
                f"cannot write {path}: it is {'a folder' if final.is_dir() else 'no ordinary file'}"
            )
        self.temporary, self._earlier = (
            final.with_name(f".{final.stem[:_LONGEST_STEM]}.{os.urandom(4).hex()}.partial{Path(path).suffix}")
            for _ in range(2)
        )
        self._is_new, self._committed = not final.exists(), False
        # What replaces a private file must not be readable by others even while it is being written.
        self.temporary.touch(0o666 & most if self._is_new else 0o600, exist_ok=False)

    def flush(self) -> None:
        """The last step at which a full disk can show."""
        _sync(self.temporary, os.O_RDWR)
        # There may be no earlier file, and some file systems have no modes.
        with suppress(OSError):
            self.temporary.chmod(self._final.stat().st_mode & self._most)

    def keep_earlier(self) -> None:
        """Lets `undo` bring the earlier file back, on file systems that have hard links."""
        with suppress(OSError):
            os.link(self._final, self._earlier)

    def commit(self) -> None:
        os.replace(self.temporary, self._final)
        self._committed = True
        # The new name survives a power cut only once its folder is synced, which not every system allows.
        with suppress(OSError):
            _sync(self._final.parent, os.O_RDONLY)

    def undo(self) -> None:
        with suppress(OSError):
            if self._committed and self._is_new:
                self._final.unlink()
            elif self._committed:
                os.replace(self._earlier, self._final)

    def close(self) -> None:
        self.temporary.unlink(missing_ok=True)
        self._earlier.unlink(missing_ok=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path beside `path`, with the same suffix, that replaces it if the body succeeds.

    On any failure the earlier file stays as it was and the temporary one is removed. An OSError becomes
    an InputError. Not collective.
    """
    with writing(path), closing(Replacement(path)) as replacement:
        yield replacement.temporary
        replacement.flush()
        replacement.commit()


@contextmanager
def replacing_together(path: str, writes: bool, world: World, most: int = 0o777) -> Iterator[Path | None]:
    """`replacing` on the ranks that write, so that either all their files are replaced or none. Collective.

    The body may communicate, and must raise its InputErrors on every rank.
    """
    own = None
    try:
        with world.together(), writing(path):
            own = Replacement(path, most) if writes else None
        yield own.temporary if own else None
        several = sum(world.each(writes)) > 1
        with world.together(), writing(path):
            if own:
                own.flush()
                if several:
                    own.keep_earlier()
        with world.together(), writing(path):
            if own:
                own.commit()
    except MpiampError:
        if own:
            own.undo()
        raise
    finally:
        if own:
            own.close()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports the system's refusal to write as the user's error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def backup_name(path: str) -> str:
    """The first of PATH.~1~, PATH.~2~ and so on that is free."""
    return next(name for count in itertools.count(1) if not os.path.lexists(name := f"{path}.~{count}~"))


def remove_leftovers(path: str) -> None:
    """Removes what a run that was killed in the middle of a write left beside that file."""
    final = Path(os.path.realpath(path))
    if len(final.stem) < _LONGEST_STEM:
        pattern = f".{glob.escape(final.stem)}.{'[0-9a-f]' * 8}.partial{glob.escape(Path(path).suffix)}"
        for leftover in final.parent.glob(pattern):
            with suppress(OSError):
                leftover.unlink()


def _sync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
