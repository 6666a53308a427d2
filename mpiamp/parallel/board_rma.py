"""A Board on which each of a few ranks reads every other's whole slot, from a one-sided MPI window."""

from __future__ import annotations

import math

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.parallel import codec
from mpiamp.parallel.board import Board, Coding, Sums
from mpiamp.parallel.window import BODY, VERSION, Read, Window, as_words, is_whole
from mpiamp.parallel.world import World

_SLOT = 0
"""The table that holds the slot."""
_RING = 1
"""The table that holds its last versions in coded form."""


class RmaBoard(Board):
    """Constructing one is collective.

    With a `coding`, a ring holds the slot's last versions, each with a packet in place of the vector.
    """

    def __init__(
        self, world: World, comm: MPI.Intracomm, slot: np.dtype, coding: Coding | None, sums: Sums | None
    ) -> None:
        super().__init__(np.zeros(world.size, slot), world.rank, coding, sums)
        self._words, self._version = as_words(self.slots), 0
        tables = [(1, slot.itemsize // 8)]
        if coding:
            self._start = codec.in_rows(coding.start, 1)[0]
            packet_words = -(-codec.packet_bytes(len(self._start), coding.bits) // 8)
            words = slot.itemsize // 8 - len(self._start) + packet_words
            tables.append((2 * max(slot.itemsize // (8 * (BODY + words)), 1), words))
        self._window = window = Window(world, comm, tables)
        self._reads = [
            _CodedRead(window, rank, body, self._start, coding.bits)
            if coding
            else Read(window, rank, _SLOT, 0, body)
            for rank, body in enumerate(self._words)
            if rank != self.rank
        ]
        # The first read of a peer may have to connect to it, which waits: do that while all are present.
        self.settle()

    def publish(self) -> None:
        super().publish()
        self._version, own = self._version + 1, self._words[self.rank]
        if self._sender:
            packet = np.pad(self._packet, (0, -len(self._packet) % 8)).view(np.uint64)
            entry = np.concatenate([own[len(self._start) :], packet])
            first = self._version % self._window.tables[_RING].shape[1]
            self._window.write(_RING, entry[np.newaxis], self._version, first)
        self._window.write(_SLOT, own[np.newaxis], self._version)

    def refresh(self, linger: float = 0.0) -> None:
        self._window.serve()
        self._window.ask(self._reads, linger, expecting=True)

    def listen(self) -> None:
        self._window.serve()
        self._window.ask(self._reads, 0.0, expecting=False)

    def serve(self) -> None:
        self._window.serve()

    def settle(self) -> None:
        self._window.meet()
        self.refresh(math.inf)
        self.torn_reads = sum(read.torn for read in self._reads)
        self._window.world.barrier()

    def close(self) -> None:
        self._window.close()


class _CodedRead(Read):
    """Reads the version number, and then the entries of the ring that it lacks.

    If it has fallen so far behind that they would outweigh the slot, it reads that. The ring is twice as
    long, so that they are rarely overwritten meanwhile.
    """

    def __init__(self, window: Window, rank: int, body: Array, start: Array, bits: int) -> None:
        super().__init__(window, rank, _SLOT, 0, body)
        self._start, self._bits, self._latest = start, bits, 0

    def _begin(self, whole: bool) -> None:
        super()._begin(whole=False)

    def _take(self, reply: Array) -> None:
        if reply is self.inbox:
            return super()._take(reply)
        if reply.ndim == 1:
            self._latest = int(reply[0])
        for entry in reply if reply.ndim == 2 else ():
            if entry[VERSION] != self.version + 1 or not is_whole(entry):
                self.torn += 1
                return None
            self._add(entry)
        _, count, words = self.window.tables[_RING].shape
        if (lacking := self._latest - self.version) > count // 2:
            self._fetch_record()
        elif lacking > 0:
            first = (self.version + 1) % count
            entries = np.zeros((min(lacking, count - first), words), np.uint64)  # to the end of the ring
            self._fetch(self.window.place(_RING, first), entries)
        return None

    def _add(self, entry: Array) -> None:
        length = len(self._start)
        vector, end = self.body[np.newaxis, :length].view(float), BODY + len(self.body) - length
        if not self.version:
            vector[:] = self._start
        packet = entry[end:].view(np.uint8)[: codec.packet_bytes(length, self._bits)]
        codec.add_decoded(packet[np.newaxis], self._bits, vector)
        self.body[length:], self.version = entry[BODY:end], self.version + 1
