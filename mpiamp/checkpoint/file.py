"""The checkpoint file, which is sealed HDF5. CONTRIBUTING.md gives the format.

Rank 0 writes the main file. In a checkpoint that is kept in parts, every other rank keeps its share of the
arrays in a file of its own, under a tag that the main file names. Parts are written first, and keep what the
main file still names, so a kill at any moment leaves a set that fits together.
"""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import h5py
import numpy as np

from mpiamp.arrays import Array
from mpiamp.checkpoint import seal
from mpiamp.errors import InputError, reading, writing
from mpiamp.io.atomic import remove_leftovers, replacing_together
from mpiamp.io.hdf5_output import editing
from mpiamp.io.output import check_file
from mpiamp.io.rank_names import for_rank, is_per_rank, part_name
from mpiamp.io.stamp import STAMP, as_json, check_version
from mpiamp.parallel.guard import unguarded
from mpiamp.parallel.world import World
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State

_Entries = Iterable[tuple[str, Array]]
_FORMAT_VERSION = 2
_MODE = 0o600
"""A state holds x and the residual, which may be all of y, so only its owner may read it."""


class Section(NamedTuple):
    """One group of the main file."""

    facts: dict[str, Any]
    """JSON values. Rank 0's are stored."""
    arrays: State


class _Index(NamedTuple):
    """What rank 0 tells the others about a section."""

    facts: dict[str, Any]
    blocks: list[list[int]]
    tag: str | None
    entries: list[tuple[str, tuple[int, ...], str]]


def _own_path(path: str, rank: int, private: bool) -> str | None:
    """The file that this rank writes, if any."""
    return part_name(path, rank) if rank == 0 or private or is_per_rank(path) else None


def check_path(
    path: str, world: World, private: bool, inputs: Iterable[Any] = (), result: str | None = None
) -> None:
    """Refuses a path that cannot be written, or that holds anything but a whole checkpoint. Collective."""
    own = _own_path(path, world.rank, private)
    results = [os.path.realpath(for_rank(result, rank)) for rank in range(world.size)] if result else []
    with world.together():
        if own is None:
            return
        if os.path.realpath(own) in results:
            raise InputError(f"the checkpoint and the result are the same file, {own}")
        check_file(own, map(os.fspath, inputs), None)
        if os.path.exists(own):
            seal.require(own)
            with opened(own) as file:
                if file is not None and file.attrs.get("rank", 0) != world.rank:
                    raise InputError(f"{own} is not rank {world.rank}'s file of a checkpoint. {seal.ADVICE}")
        remove_leftovers(own)


def discard(path: str, problem: Problem, keep: bool = False) -> None:
    """Deletes a checkpoint, or keeps it as a numbered backup, so that the solve starts afresh. Collective."""
    world = problem.world
    world.barrier()  # This raises if a rank has died, and so has made a good checkpoint look bad.
    with world.together(), writing(path):
        if (own := _own_path(path, world.rank, problem.private)) and os.path.exists(own):
            if keep:
                backups = (f"{own}.~{count}~" for count in itertools.count(1))
                os.rename(own, next(itertools.filterfalse(os.path.lexists, backups)))
            else:
                os.remove(own)


class CheckpointFile:
    """Constructing one is collective, and so are its methods."""

    def __init__(self, path: str, problem: Problem) -> None:
        world, rows, columns = unguarded(problem.world), problem.rows.own, problem.columns.own
        check_path(path, world, problem.private)
        self._world, self._main = world, for_rank(path, 0)
        self._name, self._own = path, _own_path(path, world.rank, problem.private)
        self._in_parts = world.size > 1 and (problem.private or is_per_rank(path))
        self._divided = "like_y" if problem.split == "rows" else "like_x"
        self._blocks = world.share([rows.start, rows.stop, columns.start, columns.stop])
        self._observed_rows = world.share(problem.fixed.rows.own) if problem.fixed else []
        """A method may keep its state on these, of which covariates leave the problem fewer."""
        self._tags: dict[str, str | None] = {}
        """Of each section that the main file is known to have."""

    def write(self, sections: Mapping[str, Section], keep: Iterable[str] = (), alone: bool = False) -> None:
        """Replaces the checkpoint by those sections and the earlier ones named in `keep`, atomically.

        Rank 0 may call it `alone` if all the arrays are replicated.
        """
        world = World() if alone else self._world
        tag = world.agree(os.urandom(8).hex()) if self._in_parts and not alone else None
        if tag:
            entries = [
                (f"{tag}/{key}", part) for key, part in self._entries(sections, None) if self._is_own(key)
            ]
            groups: dict[str, Any] = {f"{tag}/{name}": {} for name in sections}
            _replace(
                self._own if world.rank else None, world, filter(None, self._tags.values()), groups, entries
            )
        attributes = {
            name: {"facts": as_json(facts), "blocks": as_json(self._blocks), **({"tag": tag} if tag else {})}
            for name, (facts, _) in sections.items()
        }
        entries_at_root = self._entries(sections, None if tag or alone else world)
        _replace(None if world.rank else self._main, world, keep, attributes, entries_at_root)
        self._tags = {name: self._tags.get(name) for name in keep} | dict.fromkeys(sections, tag)

    def read(self, name: str) -> Section | None:
        """This rank's share of a section, if there is one."""
        world = self._world
        with ExitStack() as stack:
            with world.together():
                file = stack.enter_context(opened(None if world.rank else self._main))
                group = None if file is None else file.get(name)
            if (index := world.agree(None if group is None else index_of(group))) is None:
                return None
            self._tags[name] = index.tag
            found = self._own_part(name, index) if index.tag else {}
            for key, shape, dtype in index.entries:
                if not (index.tag and self._is_own(f"{name}/{key}")):
                    whole = None if group is None else group[key][...]
                    found |= self._handed_out(key, whole, shape, dtype, index.blocks == self._blocks)
        arrays = State()
        for key, array in found.items():
            kind, *_, label = key.split("/")
            getattr(arrays, kind)[label] = array
        return Section(index.facts, arrays)

    def _is_own(self, key: str) -> bool:
        return key.split("/")[1] in (self._divided, "private")

    def _entries(self, sections: Mapping[str, Section], world: World | None) -> Iterator[tuple[str, Array]]:
        """This rank's arrays or, given a world, all ranks' at rank 0: one at a time, and collectively."""
        for name, (_, arrays) in sections.items():
            for kind in ("like_x", "like_y", "replicated"):
                for label, part in sorted(getattr(arrays, kind).items()):
                    joined = world and kind == self._divided
                    yield f"{name}/{kind}/{label}", self._world.concatenate_at_root(part) if joined else part
            for label, part in sorted(arrays.private.items()):
                stack = world.concatenate_at_root(part[np.newaxis]) if world else [part]
                for rank, each in enumerate(stack, self._world.rank):
                    yield f"{name}/private/{rank}/{label}", each

    def _own_part(self, name: str, index: _Index) -> dict[str, Array]:
        rank = self._world.rank
        if index.blocks != self._blocks:
            self._world.refuse(
                f"{self._name} is kept in parts, one for each of {len(index.blocks)} ranks, and only ranks "
                f"that hold the same blocks of A can go on from it. {seal.ADVICE}"
            )
        own = part_name(self._name, rank)
        with self._world.together(), opened(own, unchecked=self._own is None) as file:
            if file is None or (group := file.get(f"{index.tag}/{name}" if rank else name)) is None:
                raise InputError(
                    f"{own}, rank {rank}'s part of the checkpoint {self._main}, is missing or of another "
                    f"run. Put it back, or delete {self._main} to start afresh"
                )
            found = {key: group[key][...] for key in _arrays_in(group) if self._is_own(f"{name}/{key}")}
        return found

    def _handed_out(
        self, key: str, whole: Array | None, shape: tuple[int, ...], dtype: str, same_blocks: bool
    ) -> dict[str, Array]:
        """What this rank is to have of an array at rank 0. It receives nothing of any other rank's."""
        world, (kind, *rest) = self._world, key.split("/")
        if kind == self._divided:
            spans = [slice(*(block[:2] if kind == "like_y" else block[2:])) for block in self._blocks]
            spans = spans if spans[-1].stop == shape[0] else self._observed_rows
        elif kind == "private":
            spans = [
                slice(0, shape[0] * (same_blocks and rank == int(rest[0]))) for rank in range(world.size)
            ]
        else:
            return {key: world.broadcast(np.zeros(shape, dtype) if whole is None else whole)}
        span = spans[world.rank]
        own = np.empty((span.stop - span.start, *shape[1:]), dtype)
        world.scatter(None if whole is None else [whole[each] for each in spans], own)
        return {key: own} if kind != "private" or len(own) else {}


def _replace(
    path: str | None, world: World, keep: Iterable[str], attributes: Mapping[str, Any], entries: _Entries
) -> None:
    """Each rank that has a path writes a new file there, with the groups `keep` of the old one."""
    name = path or "the checkpoint"
    with (
        replacing_together(name, path is not None, world, _MODE) as temporary,
        world.together(),
        writing(name),
    ):
        try:
            if temporary is not None:
                with (
                    editing(temporary, "w") as file,
                    opened(path if (kept := set(keep)) else None) as earlier,
                ):
                    file.attrs.update(STAMP, format_version=_FORMAT_VERSION, rank=world.rank)
                    for group in kept.intersection(earlier or ()):
                        file.copy(earlier[group], group)  # type: ignore[index]
                    for group, own in attributes.items():
                        file.create_group(group).attrs.update(own)
                    for key, array in entries:
                        file[key] = array
                seal.append(temporary)
        finally:
            # Gathering is collective, so it goes on to its end whatever has become of the file.
            for _ in entries:
                pass


@contextmanager
def opened(path: str | None, unchecked: bool = False) -> Iterator[h5py.File | None]:
    if path is None or not os.path.exists(path):
        yield None
        return
    if unchecked:
        seal.require(path)
    with reading(path):
        # It is only ever replaced whole, and many cluster file systems have no locks.
        file = h5py.File(path, "r", locking=False)
    with file:
        check_version(file.attrs, path, _FORMAT_VERSION)
        yield file


def _arrays_in(group: h5py.Group) -> list[str]:
    keys: list[str] = []
    group.visit(keys.append)
    return [key for key in keys if isinstance(group[key], h5py.Dataset)]


def index_of(group: h5py.Group) -> _Index:
    entries = [(key, group[key].shape, group[key].dtype.str) for key in _arrays_in(group)]
    facts, blocks = (json.loads(group.attrs[name]) for name in ("facts", "blocks"))
    return _Index(facts, blocks, group.attrs.get("tag"), entries)
