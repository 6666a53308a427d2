"""A Board on a one-sided MPI window.

A rank stores its slot in its own window with plain writes. Its peers fetch it with Rget under one Lock_all:
one request in flight per peer, tested and never waited for. Put, Accumulate and Flush are avoided, since
they wait for a target that sleeps, or for a lock that a stopped rank holds.
"""

from __future__ import annotations

import os

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.kernels import native
from mpiamp.parallel.board import Board
from mpiamp.parallel.mpi_world import MpiWorld

CHECKSUM, VERSION, BODY = 0, 1, 2
"""Places in a window, in 64-bit words. The checksum covers all that follows it."""


class RmaBoard(Board):
    """Constructing one is collective."""

    def __init__(self, world: MpiWorld, slot: np.dtype) -> None:
        super().__init__(np.zeros(world.size, slot), world.rank)
        self._world = world
        self._words = self.slots.view(np.uint64).reshape(self.size, -1)
        length = BODY + self._words.shape[1]
        self._inboxes = {peer: np.zeros(length, np.uint64) for peer in range(self.size) if peer != self.rank}
        self._versions = dict.fromkeys(self._inboxes, 0)
        self._requests: dict[int, MPI.Request] = {}

        self._window = MPI.Win.Allocate(8 * length, 8, comm=world.comm)
        self._shown: Array = np.asarray(self._window.tomemory())[: 8 * length].view(np.uint64)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        self._shown[:] = 0
        self._window.Sync()
        # The first read of a peer may have to connect to it, which waits: do that while all are present.
        self.settle()

    def publish(self) -> None:
        super().publish()
        self._shown[BODY:] = self._words[self.rank]
        self._shown[VERSION] += 1
        self._shown[CHECKSUM] = native.checksum(self._shown[VERSION:])
        self._window.Sync()

    def refresh(self) -> None:
        self.serve()
        for peer, inbox in self._inboxes.items():
            if peer not in self._requests:
                self._requests[peer] = self._window.Rget(inbox, peer)
        self.serve()

    def serve(self) -> None:
        # Where the network has no RDMA, a read is answered only while its target is inside MPI.
        self._world.comm.Iprobe(self.rank)
        for peer in [peer for peer, request in self._requests.items() if request.Test()]:
            del self._requests[peer]
            self._accept(peer)

    def settle(self) -> None:
        self._world.barrier()
        self._drain()
        self.refresh()
        self._drain()
        self._world.barrier()

    def close(self) -> None:
        self._window.Unlock_all()
        del self._shown
        self._window.Free()

    def _accept(self, peer: int) -> None:
        inbox = self._inboxes[peer]
        if inbox[VERSION] <= self._versions[peer]:
            return
        if inbox[CHECKSUM] != native.checksum(inbox[VERSION:]):
            self.torn_reads += 1
            return
        self._versions[peer] = int(inbox[VERSION])
        self._words[peer] = inbox[BODY:]

    def _drain(self) -> None:
        while self._requests:
            self.serve()
            os.sched_yield()
