"""Records in a one-sided MPI window, which their owner writes and other ranks read, and nobody waits for.

A rank stores records in its own window with plain writes. Its peers fetch them with Rget under one Lock_all,
with requests that are tested and never waited for. Put, Accumulate and Flush are avoided, since they wait
for a target that sleeps, or for a lock that a stopped rank holds.

A large record can take several iterations to cross a network, and would arrive torn every time. So it has a
second, steady copy, which its owner leaves alone for as long as it finds such reads to take.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Sequence

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.parallel.world import World

CHECKSUM, VERSION, BODY = 0, 1, 2
"""Places in a record, in 64-bit words. The checksum covers all that follows it."""
LIVE, STEADY = 0, 1
"""The two copies."""
LARGE_BYTES = 1 << 18
"""A record above this size has a steady copy, which takes no memory until some read is not served at once."""
STEADY_READS = 3
"""The steady copy is kept for this many times the longest recent read."""
FRAGMENT_BYTES = 1 << 13
"""Without RDMA, a call into MPI may move as little as this."""


class Window:
    """Every rank has the same tables, each of so many records with so many words in their body.

    Constructing and closing one are collective.
    """

    def __init__(self, world: World, comm: MPI.Intracomm, tables: Sequence[tuple[int, int]]) -> None:
        self.world, self._comm = world, comm
        self.reads: list[Read] = []
        shapes = [(1 + (8 * words > LARGE_BYTES), count, BODY + words) for count, words in tables]
        self._starts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        self._window = MPI.Win.Allocate(8 * self._starts[-1], 8, comm=comm)
        memory = np.asarray(self._window.tomemory())[: 8 * self._starts[-1]].view(np.uint64)
        self.tables: list[Array] = list(map(np.reshape, np.split(memory, self._starts[1:-1]), shapes))
        """By copy, record and word."""
        self._steady_since = [0.0] * len(tables)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        for table in self.tables:
            table[LIVE], table[..., :BODY] = 0, 0
        self._window.Sync()

    def bodies(self, table: int, dtype: np.dtype) -> Array:
        """This rank's records, to be changed in place. Readers drop a changed one until it is sealed."""
        return self.tables[table][LIVE, :, BODY:].view(dtype)[:, 0]

    def seal(self, table: int, version: int, numbers: Iterable[int]) -> None:
        for number in numbers:
            record = self.tables[table][LIVE, number]
            record[VERSION] = version
            record[CHECKSUM] = native.checksum(record[VERSION:])
        copies, now = self.tables[table], time.perf_counter()
        seconds = [read.seconds for read in self.reads if read.far] if len(copies) > 1 else []
        if seconds and now >= self._steady_since[table] + STEADY_READS * max(seconds):
            copies[STEADY], self._steady_since[table] = copies[LIVE], now
        self._window.Sync()

    def place(self, table: int, record: int, copy: int = LIVE) -> int:
        _, count, length = self.tables[table].shape
        return int(self._starts[table] + (copy * count + record) * length)

    def fetch(self, rank: int, place: int, inbox: Array) -> MPI.Request:
        self.world.sent(inbox.nbytes)
        return self._window.Rget([inbox, MPI.UINT64_T], rank, (place, inbox.size, MPI.UINT64_T))

    def ask(self, reads: Iterable[Read], linger: float, expecting: bool) -> None:
        """Begins those reads, and gives all replies so many seconds. Unless it is `expecting` news, it asks
        first for just the version, where replies come at once."""
        self.world.require_all_alive()  # A read from a dead rank's window would go on succeeding.
        for read in reads:
            read.ask(expecting)
        self._drain(time.perf_counter() + linger)

    def serve(self) -> None:
        """Answers other ranks' reads, and takes in the replies to this one's."""
        # Without RDMA, data move only while both ends are inside MPI, and only a little per call.
        for _ in range(1 + sum(read.body.nbytes for read in self.reads if read.far) // FRAGMENT_BYTES):
            self._comm.Iprobe(self.world.rank)
        for read in self.reads:
            read.collect()

    def _drain(self, deadline: float) -> None:
        """Serves until no read is under way, or until that time."""
        while time.perf_counter() < deadline and any(read.request is not None for read in self.reads):
            self.world.require_all_alive()
            self.serve()
            os.sched_yield()

    def meet(self) -> None:
        """After this a read finds everything that was written before. Collective."""
        self._window.Sync()
        self.world.barrier()
        self._drain(math.inf)
        for read in self.reads:
            read.torn_in_a_row = 0  # The live copies are at rest now.

    def close(self) -> None:
        self._window.Unlock_all()
        self.tables, self.reads = [], []
        self._window.Free()


class Read:
    """Keeps `body` equal to the latest whole version of another rank's record, with one request at a time.

    Reads of records that stand in for each other share their `body` and its `version`, which has no axes.
    """

    def __init__(
        self, window: Window, rank: int, table: int, record: int, body: Array, version: Array
    ) -> None:
        self.window, self.rank, self.body, self.version = window, rank, body, version
        self._places = [window.place(table, record, copy) for copy in range(len(window.tables[table]))]
        self.request: MPI.Request | None = None
        self.torn = 0
        """Copies that were dropped because their owner was writing."""
        self.seconds = 0.0
        """How long the last request took."""
        self.far = False
        """Whether the last one was still under way after the call that began it."""
        self._inbox: list[Array] = []
        self._asked_at, self.torn_in_a_row = 0.0, 0
        window.reads.append(self)

    def ask(self, expecting: bool) -> None:
        """Begins a request, unless one is under way."""
        if self.request is None:
            self._begin(expecting or self.far)
            self.far = not self.collect()

    def collect(self) -> bool:
        """Takes in the reply, if it has come. Returns whether no request is under way."""
        while self.request is not None and self.request.Test():
            self.request, self.seconds = None, time.perf_counter() - self._asked_at
            self._take(self._inbox.pop())
        return self.request is None

    def _begin(self, whole: bool) -> None:
        if whole:
            self._fetch_record()
        else:
            self._fetch(self._places[LIVE] + VERSION, (1,))

    def _fetch_record(self) -> None:
        self._fetch(
            self._places[-1 if self.far and self.torn_in_a_row > 1 else LIVE], (BODY + len(self.body),)
        )

    def _fetch(self, place: int, shape: tuple[int, ...]) -> None:
        self._inbox, self._asked_at = [np.empty(shape, np.uint64)], time.perf_counter()
        self.request = self.window.fetch(self.rank, place, self._inbox[0])

    def _take(self, reply: Array) -> None:
        if len(reply) == 1:
            if reply[0] > self.version:
                self._fetch_record()
        elif (is_new := reply[VERSION] > self.version) and not is_whole(reply):
            self.torn, self.torn_in_a_row = self.torn + 1, self.torn_in_a_row + 1
        else:
            self.torn_in_a_row = 0
            if is_new:
                self.version[()], self.body[:] = reply[VERSION], reply[BODY:]


def is_whole(record: Array) -> bool:
    return bool(record[CHECKSUM] == native.checksum(record[VERSION:]))


def as_words(records: Array) -> Array:
    """A view of a vector of structured records, with a row for each."""
    return records.view(np.uint64).reshape(len(records), -1)
