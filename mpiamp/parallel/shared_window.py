"""One copy per node of a matrix whose rows are spread over the ranks."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine import memory
from mpiamp.parallel.world import World

BACKING = "/dev/shm"
"""Where MPI libraries keep shared windows. Writing past its size kills the process without a message."""


@contextmanager
def whole_on_each_node(
    world: World, comm: MPI.Intracomm, own_rows: Array, piece_bytes: int
) -> Iterator[Array]:
    """All ranks' rows in rank order, in memory that the ranks of a node share. Collective.

    The array is read-only, and must not be touched after the block.
    """
    ends = np.cumsum(world.each(len(own_rows)))
    shape = (int(ends[-1]), own_rows.shape[1])
    nbytes = shape[0] * shape[1] * own_rows.itemsize
    with world.together():
        _require_room(nbytes)

    node = comm.Split_type(MPI.COMM_TYPE_SHARED, key=world.rank)
    assert isinstance(node, MPI.Intracomm)
    leads = node.rank == 0
    window = MPI.Win.Allocate_shared(nbytes if leads else 0, own_rows.itemsize, comm=node)
    whole = np.asarray(window.Shared_query(0)[0])[:nbytes].view(own_rows.dtype).reshape(shape)
    parts = np.split(whole, ends[:-1])
    window.Lock_all(MPI.MODE_NOCHECK)
    parts[world.rank][...] = own_rows
    _make_visible(window, world)
    if node.size < world.size:
        _exchange(world, comm, node, parts, piece_bytes)
        _make_visible(window, world)
    whole.flags.writeable = False

    yield whole
    # Not in a `finally`: freeing is collective, and would hang a rank that has failed alone.
    window.Unlock_all()
    window.Free()
    node.Free()


def _require_room(nbytes: int) -> None:
    what = "a copy of all of A on each node (--blocks all)"
    memory.require(nbytes, what)
    if os.path.isdir(BACKING) and nbytes > (free := shutil.disk_usage(BACKING).free):
        raise InputError(
            f"{what} needs {memory.in_words(nbytes)} in {BACKING}, which has {memory.in_words(free)} free. "
            "Use --blocks own"
        )


def _make_visible(window: MPI.Win, world: World) -> None:
    window.Sync()
    world.barrier()
    window.Sync()


def _exchange(
    world: World, comm: MPI.Intracomm, node: MPI.Intracomm, parts: list[Array], piece_bytes: int
) -> None:
    """The first rank of each node sends its node's parts to the first ranks of the others."""
    leaders = comm.Split(0 if node.rank == 0 else MPI.UNDEFINED, world.rank)
    senders = world.share(node.bcast(leaders.rank if node.rank == 0 else None))
    if node.rank == 0:
        for sender, part in zip(senders, parts, strict=True):
            flat = part.reshape(-1).view(np.uint8)
            for start in range(0, len(flat), piece_bytes):
                leaders.Bcast(flat[start : start + piece_bytes], sender)
        leaders.Free()
