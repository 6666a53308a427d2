"""The one rule for writing: an output is never an input, and replaces only an output of its own kind."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from mpiamp.errors import InputError
from mpiamp.io.atomic import Replacement, writing
from mpiamp.io.kinds import Kind, kind_of
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.parallel.world import World

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


def suffix_among(path: str, suffixes: Collection[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    return suffix


def check_target(
    path: str, suffixes: Collection[str], inputs: Iterable[Any], world: World, kind: Kind | None = None
) -> None:
    """`check_file` for each rank that will write, against the inputs of all ranks. Collective."""
    every_input = {os.fspath(each) for some in world.share(list(inputs)) for each in some}
    own = for_rank(path, world.rank)
    places = world.share((os.uname().nodename, os.path.realpath(own)))
    with world.together():
        suffix_among(path, suffixes)
        if is_per_rank(path) and (first := places.index(places[world.rank])) != world.rank:
            raise InputError(f"cannot write {own}: it is the same file as {for_rank(path, first)}")
        if world.rank == 0 or is_per_rank(path):
            check_file(own, every_input, kind)


def check_file(path: str | os.PathLike[str], inputs: Iterable[str], kind: Kind | None) -> None:
    """Refuses an output that is an input under any name, or that could not be written. Not collective.

    A file that is there must be empty or of that `kind`. With no kind, it is for the caller to judge.
    """
    with writing(path):
        exists = os.path.exists(path)
        for each in inputs:
            if exists and os.path.exists(each) and os.path.samefile(path, each):
                raise InputError(f"the output {path} would overwrite the input {each}")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise InputError(f"cannot write {path}: there is no folder {folder}")
        Replacement(path).close()
        if exists and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is write-protected")
        if exists and kind is not None and os.path.getsize(path) and (found := kind_of(path)) != kind:
            what = f"a {found}" if found else f"a file that is no {kind} of mpiamp"
            raise InputError(
                f"cannot write {path}: it would replace {what}, and a {kind} replaces only a {kind}. "
                "Choose another name, or delete the file"
            )
