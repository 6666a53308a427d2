"""A Board on a one-sided MPI window.

A rank stores its slot in its own window with plain writes. Its peers fetch it with Rget under one Lock_all:
one request in flight per peer, tested and never waited for. Put, Accumulate and Flush are avoided, since
they wait for a target that sleeps, or for a lock that a stopped rank holds.

A large slot can take several iterations to cross a network, and would arrive torn every time. So it has a
second, steady copy, which its owner leaves alone for as long as it finds such reads to take.
"""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.parallel import codec
from mpiamp.parallel.board import Board, Coding
from mpiamp.parallel.world import World

CHECKSUM, VERSION, BODY = 0, 1, 2
"""Places in a copy of a slot, in 64-bit words. The checksum covers all that follows it."""
LIVE, STEADY = 0, 1
LARGE_BYTES = 1 << 18
STEADY_READS = 3
"""The steady copy is kept for this many times the longest recent read."""
FRAGMENT_BYTES = 1 << 13
"""Without RDMA, a call into MPI may move as little as this."""


@dataclass
class _Peer:
    """What a rank knows about its reads of one other rank."""

    inbox: Array
    request: MPI.Request | None = None
    reading: Array | None = None
    """What the last request was to fill."""
    version: int = 0
    latest: int = 0
    """The version that it was last heard to have."""
    asked_at: float = 0.0
    seconds: float = 0.0
    """How long the last read took."""
    far: bool = False
    """Whether the last read was still under way after the call that began it."""
    torn_in_a_row: int = 0


class RmaBoard(Board):
    """Constructing one is collective."""

    def __init__(
        self, world: World, comm: MPI.Intracomm, slot: np.dtype, coding: Coding | None = None
    ) -> None:
        super().__init__(np.zeros(world.size, slot), world.rank, coding)
        self._world, self._comm = world, comm
        self._words = self.slots.view(np.uint64).reshape(self.size, -1)
        length = BODY + self._words.shape[1]
        self._peers = {
            rank: _Peer(np.zeros(length, np.uint64)) for rank in range(self.size) if rank != self.rank
        }
        self._large = slot.itemsize > LARGE_BYTES
        self._steady_since = 0.0

        copies = length * (1 + self._large)
        nbytes = 8 * (copies + self._further_words())
        self._window = MPI.Win.Allocate(nbytes, 8, comm=comm)
        self._memory: Array = np.asarray(self._window.tomemory())[:nbytes].view(np.uint64)
        self._copies = self._memory[:copies].reshape(-1, length)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        self._memory[:] = 0
        self._window.Sync()
        # The first read of a peer may have to connect to it, which waits: do that while all are present.
        self.settle()

    def publish(self) -> None:
        super().publish()
        self._show()

    def _show(self) -> None:
        live = self._copies[LIVE]
        live[BODY:] = self._words[self.rank]
        live[VERSION] += 1
        live[CHECKSUM] = native.checksum(live[VERSION:])
        if self._large:
            self._renew_steady_copy(STEADY_READS * max(peer.seconds for peer in self._peers.values()))
        self._window.Sync()

    def refresh(self, linger: float = 0.0) -> None:
        self._world.require_all_alive()  # A read from a dead rank's window would go on succeeding.
        self.serve()
        now = time.perf_counter()
        for rank, peer in self._peers.items():
            if peer.request is None:
                self._ask(rank, peer)
                peer.far = not self._collect(rank, peer)
        self._drain(now + linger)

    def serve(self) -> None:
        # Without RDMA, data move only while both ends are inside MPI, and only a little per call.
        far_bytes = sum(peer.far for peer in self._peers.values()) * self.slots.itemsize
        for _ in range(1 + far_bytes // FRAGMENT_BYTES):
            self._comm.Iprobe(self.rank)
        for rank, peer in self._peers.items():
            self._collect(rank, peer)

    def settle(self) -> None:
        self._renew_steady_copy(0.0)
        self._window.Sync()
        self._world.barrier()
        self._drain(math.inf)
        self.refresh(math.inf)
        self._world.barrier()

    def close(self) -> None:
        self._window.Unlock_all()
        del self._copies, self._memory
        self._window.Free()

    def _renew_steady_copy(self, after_seconds: float) -> None:
        if self._large and (now := time.perf_counter()) >= self._steady_since + after_seconds:
            self._copies[STEADY], self._steady_since = self._copies[LIVE], now

    def _further_words(self) -> int:
        """What the window holds behind the copies of the slot."""
        return 0

    def _ask(self, rank: int, peer: _Peer) -> None:
        copy = STEADY if self._large and peer.far and peer.torn_in_a_row > 1 else LIVE
        self._fetch(rank, peer, peer.inbox, copy * len(peer.inbox))

    def _fetch(self, rank: int, peer: _Peer, inbox: Array, place: int) -> None:
        self._world.sent(inbox.nbytes)
        peer.reading, peer.asked_at = inbox, time.perf_counter()
        peer.request = self._window.Rget([inbox, MPI.UINT64_T], rank, (place, inbox.size, MPI.UINT64_T))

    def _collect(self, rank: int, peer: _Peer) -> bool:
        """Take in the reply from that rank, if it has come. Returns whether no read of it is under way."""
        if peer.request is None or not peer.request.Test():
            return peer.request is None
        peer.request, peer.seconds = None, time.perf_counter() - peer.asked_at
        self._take(rank, peer)
        return peer.request is None

    def _take(self, rank: int, peer: _Peer) -> None:
        inbox = peer.inbox
        is_new = inbox[VERSION] > peer.version
        if is_new and inbox[CHECKSUM] != native.checksum(inbox[VERSION:]):
            self.torn_reads += 1
            peer.torn_in_a_row += 1
        else:
            peer.torn_in_a_row = 0
            if is_new:
                peer.version, self._words[rank] = int(inbox[VERSION]), inbox[BODY:]

    def _drain(self, deadline: float) -> None:
        while time.perf_counter() < deadline and any(
            peer.request is not None for peer in self._peers.values()
        ):
            self._world.require_all_alive()
            self.serve()
            os.sched_yield()


class CodedRmaBoard(RmaBoard):
    """Behind the slot lies a ring of its last versions, each with a packet in place of the vector.

    A peer reads the version number, and then the entries that it lacks. If it has fallen so far behind that
    they would outweigh the slot, it reads that. The ring is twice as long, so that they are rarely
    overwritten meanwhile.
    """

    def __init__(self, world: World, comm: MPI.Intracomm, slot: np.dtype, coding: Coding) -> None:
        self._bits, self._start = coding.bits, codec.in_rows(coding.start, 1)[0]
        self._packet_bytes = codec.packet_bytes(len(self._start), coding.bits)
        self._head = BODY + slot.itemsize // 8 - len(self._start)
        """Words of an entry before its packet."""
        self._entry = self._head + -(-self._packet_bytes // 8)
        self._most = max(slot.itemsize // (8 * self._entry), 1)
        super().__init__(world, comm, slot, coding)

    def publish(self) -> None:
        version = int(self._copies[LIVE, VERSION]) + 1
        Board.publish(self)
        entry = self._memory[self._place(version) :][: self._entry]
        entry[VERSION], entry[BODY : self._head] = version, self._words[self.rank, len(self._start) :]
        entry[self._head :].view(np.uint8)[: self._packet_bytes] = self._packet
        entry[CHECKSUM] = native.checksum(entry[VERSION:])
        self._show()

    def _further_words(self) -> int:
        return 2 * self._most * self._entry

    def _place(self, version: int) -> int:
        return self._copies.size + version % (2 * self._most) * self._entry

    def _ask(self, rank: int, peer: _Peer) -> None:
        self._fetch(rank, peer, np.zeros(1, np.uint64), VERSION)

    def _take(self, rank: int, peer: _Peer) -> None:
        reading = peer.reading
        assert reading is not None
        if reading is peer.inbox:
            return super()._take(rank, peer)
        if reading.ndim == 1:
            peer.latest = int(reading[0])
        for entry in reading if reading.ndim == 2 else ():
            if entry[VERSION] != peer.version + 1 or entry[CHECKSUM] != native.checksum(entry[VERSION:]):
                self.torn_reads += 1
                return None
            words, length = self._words[rank], len(self._start)
            vector, packet = words[np.newaxis, :length].view(float), entry[self._head :].view(np.uint8)
            if not peer.version:
                vector[:] = self._start
            codec.add_decoded(packet[np.newaxis, : self._packet_bytes], self._bits, vector)
            words[length:], peer.version = entry[BODY : self._head], peer.version + 1
        if (lacking := peer.latest - peer.version) > self._most:
            super()._ask(rank, peer)
        elif lacking > 0:
            count = min(
                lacking, 2 * self._most - (peer.version + 1) % (2 * self._most)
            )  # to the end of the ring
            self._fetch(rank, peer, np.zeros((count, self._entry), np.uint64), self._place(peer.version + 1))
        self._collect(rank, peer)
        return None
