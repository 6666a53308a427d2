"""A World on an MPI communicator."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.parallel import shared_window
from mpiamp.parallel.board import Board, Coding, Fields, Sums
from mpiamp.parallel.board_rma import RmaBoard
from mpiamp.parallel.placement import Placement, Seat
from mpiamp.parallel.world import World

T = TypeVar("T")

MESSAGE_BYTES = 1 << 30
"""Longer arrays travel in pieces, because MPI libraries before version 4 count in 32 bits."""


@cache
def _seats_key() -> int:
    """Under this a communicator keeps where its ranks run, for later solves."""
    return MPI.Comm.Create_keyval()


@cache
def _duplicate_key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, own: own.Free())


def duplicate(comm: MPI.Intracomm) -> MPI.Intracomm:
    """A communicator on which no message can meet the caller's. Collective the first time.

    It is kept for later solves, and freed with `comm`.
    """
    if (own := comm.Get_attr(_duplicate_key())) is None:
        comm.Set_attr(_duplicate_key(), own := comm.Dup())
    return cast(MPI.Intracomm, own)


class MpiWorld(World):
    """Constructing one is collective."""

    tolerant = False
    """Whether the job goes on when a rank dies."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._join(comm)

    def regroup(self) -> None:
        """Becomes the world of the ranks that are still alive, numbered anew. Collective over those."""
        self._join(cast(MPI.Intracomm, self.comm.Shrink()))

    def require_all_alive(self) -> None:
        if self.tolerant and (self.comm.Is_revoked() or self.comm.Get_failed().size):
            raise MPI.Exception(MPI.ERR_PROC_FAILED)

    def _join(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        # Blocking and nonblocking collectives do not match each other, so all ranks must choose alike.
        self._crowded = False
        known: Any = comm.Get_attr(_seats_key())
        if known is None:
            comm.Set_attr(_seats_key(), known := Placement(self.share(Seat.here()), self.rank))
        self.placement, self._crowded = known, known.crowded
        self.alike = len({seat.arithmetic for seat in self.placement.seats}) == 1

    def sum(self, array: Array) -> Array:
        total = np.array(array, order="C")
        self.sent(total.nbytes, 2 - 2 / self.size)
        for piece in _pieces(total):
            self._call(self.comm.Allreduce, self.comm.Iallreduce, MPI.IN_PLACE, piece)
        return total

    def own_sum(self, vector: Array, counts: Sequence[int]) -> Array:
        own = np.empty(counts[self.rank], vector.dtype)
        self.sent(vector.nbytes - own.nbytes)
        self._call(self.comm.Reduce_scatter, self.comm.Ireduce_scatter, vector, own, list(counts))
        return own

    def broadcast(self, array: Array) -> Array:
        copy = np.array(array, order="C")
        self._spread(copy, root=0)
        return copy

    def concatenate(self, part: Array) -> Array:
        ends = np.cumsum(self.each(len(part)))
        whole = np.empty((ends[-1], *part.shape[1:]), part.dtype)
        parts = np.split(whole, ends[:-1])
        parts[self.rank][...] = part
        if whole.nbytes <= MESSAGE_BYTES:
            self.sent(part.nbytes, self.size - 1)
            buffer = [whole, [each.nbytes for each in parts], MPI.BYTE]
            self._call(self.comm.Allgatherv, self.comm.Iallgatherv, MPI.IN_PLACE, buffer)
        else:
            for root, each in enumerate(parts):
                self._spread(each.reshape(-1).view(np.uint8), root)
        return whole

    def stack(self, row: Array) -> Array:
        rows = np.empty((self.size, *row.shape), row.dtype)
        self.sent(row.nbytes, self.size - 1)
        self._call(self.comm.Allgather, self.comm.Iallgather, np.ascontiguousarray(row), rows.reshape(-1))
        return rows

    def all_to_all(self, vectors: Sequence[Array], counts: Array) -> list[Array]:
        counts, coming = np.array(counts, np.int64), np.empty(self.size, np.int64)
        self._call(self.comm.Alltoall, self.comm.Ialltoall, counts, coming)
        received = [np.empty(coming.sum(), each.dtype) for each in vectors]
        for own, theirs in zip(vectors, received, strict=True):
            self.sent(own.nbytes)
            self._call(self.comm.Alltoallv, self.comm.Ialltoallv, [own, counts], [theirs, coming])
        return received

    def concatenate_at_root(self, part: Array) -> Array:
        ends = np.cumsum(self.each(len(part)))
        if self.rank:
            self._send(part, 0)
            return part
        whole = np.empty((ends[-1], *part.shape[1:]), part.dtype)
        whole[: len(part)] = part
        for rank, place in enumerate(np.split(whole, ends[:-1])[1:], 1):
            self._receive(place, rank)
        return whole

    def scatter(self, parts: Sequence[Array] | None, own: Array) -> None:
        if parts is None:
            return self._receive(own, 0)
        own[...] = parts[0]
        for rank, part in enumerate(parts[1:], 1):
            self._send(part, rank)

    def share(self, value: T) -> list[T]:
        if self._crowded:
            self.barrier()
        self.sent(len(MPI.pickle.dumps(value)), self.size - 1)
        with self._waiting():
            return self.comm.allgather(value)

    def agree(self, value: T) -> T:
        if self._crowded:
            self.barrier()
        if self.rank == 0:
            self.sent(len(MPI.pickle.dumps(value)))
        with self._waiting():
            return self.comm.bcast(value)

    def barrier(self) -> None:
        self._call(self.comm.Barrier, self.comm.Ibarrier)

    def open_board(self, fields: Fields, coding: Coding | None = None, sums: Sums | None = None) -> Board:
        if self.size == 1:
            return super().open_board(fields, None, sums)
        return RmaBoard(self, self.comm, fields, coding, sums or Sums())

    def whole_on_each_node(self, own_rows: Array) -> AbstractContextManager[Array]:
        return shared_window.whole_on_each_node(self, self.comm, own_rows, MESSAGE_BYTES)

    def abort(self, exit_code: int) -> None:
        # The reason has been given. MPICH would add a line that reads like a second fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        self.comm.Abort(exit_code)

    def _send(self, array: Array, rank: int) -> None:
        self.sent(array.nbytes)
        for piece in _pieces(np.ascontiguousarray(array)):
            self._call(self.comm.Send, self.comm.Isend, piece, rank)

    def _receive(self, array: Array, rank: int) -> None:
        for piece in _pieces(array):
            self._call(self.comm.Recv, self.comm.Irecv, piece, rank)

    def _spread(self, array: Array, root: int) -> None:
        self.sent(array.nbytes * (self.rank == root))
        for piece in _pieces(array):
            self._call(self.comm.Bcast, self.comm.Ibcast, piece, root)

    def _call(
        self, blocking: Callable[..., None], start: Callable[..., MPI.Request], *arguments: Any
    ) -> None:
        """Where ranks share cores, a blocking collective would spin on the core that its peer needs."""
        with self._waiting():
            if self._crowded:
                request = start(*arguments)
                while not request.Test():
                    os.sched_yield()
            else:
                blocking(*arguments)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.wait_seconds += time.perf_counter() - started
        self.require_all_alive()  # Open MPI can end a collective that met a death with garbage, and no error.


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    step = MESSAGE_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, flat.size, step))
