"""The one rule for writing: an output is never an input, and replaces only an output of its own kind."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpiamp.errors import InputError, writing
from mpiamp.io.atomic import require_ordinary, try_writing
from mpiamp.io.kinds import SUFFIXES, Kind, kind_of
from mpiamp.io.rank_names import beyond, for_rank, is_per_rank
from mpiamp.parallel.world import World


def check_output(path: str, kind: Kind, inputs: Iterable[Any], world: World) -> None:
    """`check_file` for each rank that will write, against the inputs of all ranks. Collective."""
    every_input = {os.fspath(each) for some in world.share(list(inputs)) for each in some}
    own = for_rank(path, world.rank)
    places = world.share((os.uname().nodename, os.path.realpath(own)))
    with world.together():
        if Path(path).suffix.lower() not in SUFFIXES[kind]:
            raise InputError(f"cannot write {path}: its name must end in one of {', '.join(SUFFIXES[kind])}")
        if is_per_rank(path) and kind != "result":
            raise InputError(f"cannot write {path}: a {kind} is one file, without {{rank}}")
        if is_per_rank(path) and (first := places.index(places[world.rank])) != world.rank:
            raise InputError(f"cannot write {own}: it is the same file as {for_rank(path, first)}")
        for stale in beyond(path, world.size) if world.rank == 0 else ():
            if kind_of(stale) == kind:
                raise InputError(
                    f"{stale} is left from a run on more ranks, and would be taken for a part of this x. "
                    "Delete it, or choose another name"
                )
        if world.rank == 0 or is_per_rank(path):
            check_file(own, every_input, kind)


def check_file(path: str | os.PathLike[str], inputs: Iterable[str], kind: Kind | None) -> None:
    """Refuses an output that is an input under any name, or that could not be written. Not collective.

    A file that is there must be empty or of that `kind`. With no kind, it is for the caller to judge.
    """
    with writing(path):
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise InputError(f"cannot write {path}: there is no folder {folder}")
        if os.path.exists(path):
            for each in inputs:
                if os.path.exists(each) and os.path.samefile(path, each):
                    raise InputError(f"the output {path} would overwrite the input {each}")
            require_ordinary(path)
            if not os.access(path, os.W_OK):
                raise InputError(f"cannot write {path}: it is write-protected")
            if kind is not None and os.path.getsize(path) and (found := kind_of(path)) != kind:
                what = f"a {found}" if found else f"a file that is no {kind} of mpiamp"
                raise InputError(
                    f"cannot write {path}: it would replace {what}, and a {kind} replaces only a {kind}. "
                    "Choose another name, or delete the file"
                )
        try_writing(path)
