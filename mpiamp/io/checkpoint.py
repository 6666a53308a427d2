"""The checkpoint file: HDF5 with a checksum at its end. Only rank 0 touches it. See docs/clusters.md."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.atomic import replacing_together, writing
from mpiamp.io.formats.stored import reading
from mpiamp.io.hdf5_output import as_json, editing
from mpiamp.io.output import check_target
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.stamp import STAMP, check_version
from mpiamp.parallel.world import World
from mpiamp.problem import Problem
from mpiamp.solvers.state import State

_SEAL = b"\nmpiamp checkpoint sha256 "
_SEAL_BYTES = len(_SEAL) + 64


class Section(NamedTuple):
    """One group of the file."""

    facts: dict[str, Any]
    """JSON values. Rank 0's are stored."""
    arrays: State


def check_path(path: str, world: World, inputs: Iterable[Any] = (), result: str | None = None) -> None:
    """Refuses a path that cannot be written, or that holds anything but a whole checkpoint. Collective."""
    with world.together():
        if is_per_rank(path):
            raise InputError(f"one checkpoint serves all ranks, so its name takes no {{rank}}: {path}")
        if result and os.path.realpath(for_rank(result, world.rank)) == os.path.realpath(path):
            raise InputError(f"the checkpoint and the result are the same file, {path}")
    check_target(path, [Path(path).suffix.lower()], inputs, world)
    with world.together():
        if world.rank == 0:
            if os.path.exists(path):
                _require_seal(path)
            _remove_leftovers(path)


def write(path: str, problem: Problem, sections: Mapping[str, Section], extend: bool = False) -> None:
    """Replaces the file, atomically. With `extend` it keeps its other sections. Collective."""
    world = problem.world
    facts = {name: section.facts for name, section in sections.items()}
    blocks = _blocks(problem)
    arrays = _gathered(problem, sections)
    with replacing_together(path, world.rank == 0, world) as temporary, world.together(), writing(path):
        try:
            if temporary is not None:
                _fill(temporary, path if extend and os.path.exists(path) else None, facts, blocks, arrays)
        finally:
            # Gathering is collective, so it goes on to its end whatever has become of the file.
            for _ in arrays:
                pass


def read(path: str, problem: Problem, name: str) -> Section | None:
    """This rank's part of a section, if any, of a file that has passed `check_path`. Collective."""
    world = problem.world
    with ExitStack() as stack:
        group, index = None, None
        with world.together(), reading(path):
            if world.rank == 0 and os.path.exists(path):
                # It is only ever replaced whole, and many cluster file systems have no locks.
                file = stack.enter_context(h5py.File(path, "r", locking=False))
                check_version(file.attrs, path)
                if (group := file.get(name)) is not None:
                    index = _index(group)
        if (index := world.agree(index)) is None:
            return None
        facts, blocks, entries = index
        same_blocks = blocks == _blocks(problem)
        arrays, parts = State(), {"like_x": problem.columns, "like_y": problem.rows}
        for key, shape, dtype in entries:
            kind, label = key.split("/", 1)
            if kind == "private" and not same_blocks:
                continue
            whole = world.broadcast(np.empty(shape, dtype) if group is None else group[key][...])
            if kind != "private":
                getattr(arrays, kind)[label] = whole[parts[kind]].copy() if kind in parts else whole
            elif label.startswith(f"{world.rank}/"):
                arrays.private[label.split("/", 1)[1]] = whole
    return Section(facts, arrays)


def _blocks(problem: Problem) -> list[list[int]]:
    rows, columns = problem.rows, problem.columns
    return problem.world.share([int(rows.start), int(rows.stop), int(columns.start), int(columns.stop)])


def _gathered(problem: Problem, sections: Mapping[str, Section]) -> Iterator[tuple[str, Array]]:
    """Every array whole, one at a time so that no rank holds more. Each step is collective."""
    world = problem.world
    distributed = "like_y" if problem.split == "rows" else "like_x"
    for name, (_, arrays) in sections.items():
        for kind in ("like_x", "like_y", "replicated"):
            for label, part in sorted(getattr(arrays, kind).items()):
                yield f"{name}/{kind}/{label}", world.concatenate(part) if kind == distributed else part
        own = {label: np.asarray(part) for label, part in arrays.private.items()}
        layouts = world.share([(label, part.shape, part.dtype) for label, part in own.items()])
        for rank, layout in enumerate(layouts):
            for label, shape, dtype in layout:
                flat = own[label].ravel() if rank == world.rank else np.empty(0, dtype)
                yield f"{name}/private/{rank}/{label}", world.concatenate(flat).reshape(shape)


def _fill(
    path: Path,
    earlier: str | None,
    facts: Mapping[str, Any],
    blocks: list[list[int]],
    arrays: Iterator[tuple[str, Array]],
) -> None:
    if earlier is not None:
        shutil.copyfile(earlier, path)
        os.truncate(path, path.stat().st_size - _SEAL_BYTES)
    with editing(path, "w" if earlier is None else "r+") as file:
        file.attrs.update(STAMP)
        for name, own in facts.items():
            file.pop(name, None)
            file.create_group(name).attrs.update(facts=as_json(own), blocks=as_json(blocks))
        for key, array in arrays:
            file[key] = array
    with open(path, "r+b") as stream:
        stream.write(_seal(stream, path.stat().st_size))


def _index(group: h5py.Group) -> tuple[Any, Any, list[tuple[str, tuple[int, ...], str]]]:
    keys: list[str] = []
    group.visit(keys.append)
    nodes = ((key, group[key]) for key in keys)
    entries = [(key, node.shape, node.dtype.str) for key, node in nodes if isinstance(node, h5py.Dataset)]
    return json.loads(group.attrs["facts"]), json.loads(group.attrs["blocks"]), entries


def _seal(stream: BinaryIO, length: int) -> bytes:
    """What follows the next `length` bytes in a whole checkpoint."""
    digest = hashlib.sha256()
    for start in range(0, length, 1 << 22):
        digest.update(stream.read(min(1 << 22, length - start)))
    return _SEAL + digest.hexdigest().encode()


def _require_seal(path: str) -> None:
    """This comes before HDF5 sees the file, since on a damaged one it can crash or return wrong numbers."""
    with reading(path), open(path, "rb") as stream:
        length = max(0, os.path.getsize(path) - _SEAL_BYTES)
        stream.seek(length)
        found = stream.read()
        stream.seek(0)
        if not found.startswith(_SEAL) or found != _seal(stream, length):
            fault = "is damaged" if found.startswith(_SEAL) else "is no checkpoint of mpiamp, or is damaged"
            raise InputError(f"{path} {fault}. It is left as it is: name another checkpoint, or delete it")


def _remove_leftovers(path: str) -> None:
    """Removes what a run that was killed in the middle of a write left beside this checkpoint."""
    final = Path(os.path.realpath(path))
    # A long name is cut short in those of its temporary files, which could then be another job's.
    if len(final.stem) < 40:
        pattern = f".{glob.escape(final.stem)}.{'[0-9a-f]' * 8}.partial{glob.escape(Path(path).suffix)}"
        for leftover in final.parent.glob(pattern):
            with suppress(OSError):
                leftover.unlink()
