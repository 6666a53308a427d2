"""A World on an MPI communicator."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.parallel.world import World

T = TypeVar("T")

MESSAGE_BYTES = 1 << 30
"""Longer arrays travel in pieces, because MPI libraries before version 4 count in 32 bits."""


class MpiWorld(World):
    """Constructing one is collective."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        # Blocking and nonblocking collectives do not match each other, so all ranks must choose alike.
        self._crowded = False
        self._crowded = any(self.share(self.placement.core_share < 1))

    def sum(self, array: Array) -> Array:
        total = np.array(array, order="C")
        for piece in _pieces(total):
            self._call(self.comm.Allreduce, self.comm.Iallreduce, MPI.IN_PLACE, piece)
        return total

    def sum_at_root(self, array: Array) -> Array:
        total = np.array(array, order="C")
        for piece in _pieces(total):
            buffers = (piece, None) if self.rank else (MPI.IN_PLACE, piece)
            self._call(self.comm.Reduce, self.comm.Ireduce, *buffers)
        return total

    def broadcast(self, array: Array) -> Array:
        copy = np.array(array, order="C")
        self._spread(copy, root=0)
        return copy

    def concatenate(self, part: Array) -> Array:
        ends = np.cumsum(self.share(len(part)))
        whole = np.empty((ends[-1], *part.shape[1:]), part.dtype)
        parts = np.split(whole, ends[:-1])
        parts[self.rank][...] = part
        if whole.nbytes <= MESSAGE_BYTES:
            buffer = [whole, [each.size for each in parts]]
            self._call(self.comm.Allgatherv, self.comm.Iallgatherv, MPI.IN_PLACE, buffer)
        else:
            for root, each in enumerate(parts):
                self._spread(each, root)
        return whole

    def share(self, value: T) -> list[T]:
        self._meet_if_crowded()
        with self._waiting():
            return self.comm.allgather(value)

    def agree(self, value: T) -> T:
        self._meet_if_crowded()
        with self._waiting():
            return self.comm.bcast(value)

    def barrier(self) -> None:
        self._call(self.comm.Barrier, self.comm.Ibarrier)

    def abort(self, exit_code: int) -> None:
        # The reason has been given. MPICH would add a line that reads like a second fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        self.comm.Abort(exit_code)

    def _spread(self, array: Array, root: int) -> None:
        for piece in _pieces(array):
            self._call(self.comm.Bcast, self.comm.Ibcast, piece, root)

    def _meet_if_crowded(self) -> None:
        if self._crowded:
            self.barrier()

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


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    step = MESSAGE_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, flat.size, step))
