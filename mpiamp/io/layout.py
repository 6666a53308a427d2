"""What the problem and result files have in common: their version, and where they may be written."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mpiamp.errors import InputError
from mpiamp.io.atomic import put_in_place, start_beside, writing
from mpiamp.parallel.world import World
from mpiamp.version import __version__

FORMAT_VERSION = 1
STAMP = {"format_version": FORMAT_VERSION, "creator": f"mpiamp {__version__}"}
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
RANK_FIELD = re.compile(r"\{rank(?::(0\d)d?)?\}")
"""{rank}, or {rank:03d} for leading zeros."""


def check_version(attributes: Mapping[str, Any], path: str) -> bool:
    """Whether mpiamp wrote the file. One from a release with a later format is refused."""
    ours = str(attributes.get("creator", "")).startswith("mpiamp")
    if ours and attributes["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {attributes['format_version']}, and this mpiamp reads up to "
            f"{FORMAT_VERSION}. Upgrade mpiamp"
        )
    return ours


def is_per_rank(path: str) -> bool:
    return RANK_FIELD.search(path) is not None


def for_rank(path: str, rank: int) -> str:
    return RANK_FIELD.sub(lambda field: format(rank, field[1] or ""), path)


def suffix_among(path: str, suffixes: Collection[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    return suffix


def check_target(path: str, suffixes: Collection[str], inputs: Iterable[Any], world: World) -> None:
    """Refuses an output that could not be written, or that is an input under any name. Collective."""
    every_input = {os.fspath(each) for some in world.share(list(inputs)) for each in some}
    with world.together():
        suffix_among(path, suffixes)
        if world.rank == 0 or is_per_rank(path):
            own = for_rank(path, world.rank)
            with writing(own):
                for each in every_input:
                    if os.path.exists(own) and os.path.exists(each) and os.path.samefile(own, each):
                        raise InputError(f"the output {own} would overwrite the input {each}")
                if not os.path.isdir(folder := os.path.dirname(own) or "."):
                    raise InputError(f"cannot write {own}: there is no folder {folder}")
                start_beside(own).unlink()
                if os.path.exists(own) and not os.access(own, os.W_OK):
                    raise InputError(f"cannot write {own}: it is write-protected")


@contextmanager
def replacing_together(path: str, writes: bool, world: World) -> Iterator[Path | None]:
    """`replacing` on the ranks that write, where none renames until all have succeeded. Collective.

    The body may communicate, and must raise its InputErrors on every rank.
    """
    temporary = None
    try:
        with world.together(), writing(path):
            if writes:
                temporary = start_beside(path)
        yield temporary
        world.barrier()
        with world.together(), writing(path):
            if temporary is not None:
                put_in_place(temporary, path)
    finally:
        if temporary is not None:
            temporary.unlink(missing_ok=True)
