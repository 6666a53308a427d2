"""A Board for many ranks, on which each holds and reads about twice the length of x, however many they are.

The long fields are cut into one shard for each rank. Rank j reads shard j of every slot, along with the short
fields, and offers each rank the sum over all the others. A rank reads those sums, and adds its own latest
part. That is a reduce-scatter and an all-gather, made of reads that nobody waits for.

Each shard has deputies, which take over while its owner is slow or stopped.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.parallel.board import MEAN, Board, Fields, Sums, slot_type
from mpiamp.parallel.window import Read, Window, as_words
from mpiamp.parallel.world import World

_HOLDERS = 3
"""The owner of a shard and its deputies. They lie far apart, so that one slow node holds only one of them."""
_PATIENCE = 2.5
"""A rank is slow if the average rank publishes more than so many times between two of its versions."""
_PIECES = _HOLDERS
"""The table of a rank's own shards. Those before it hold the sums that it offers as each kind of holder."""


class ShardedBoard(Board):
    """Its `slots` have only the short fields. Constructing one is collective."""

    def __init__(self, world: World, comm: MPI.Intracomm, fields: Fields, sums: Sums) -> None:
        short, size = [field for field in fields if field[0] not in sums.names], world.size
        super().__init__(np.zeros(size, slot_type(short)), world.rank, None, sums)
        self.draft, self._short = np.zeros((), slot_type(fields)), [field[0] for field in short]
        long = [(name, self.draft[name].dtype, (-(-self.draft[name].size // size),)) for name in sums.names]
        self._parts = {name: np.zeros((2, size, *width), dtype) for name, dtype, width in long}
        """Of each long field by shard, the sum over the others and this rank's own part."""
        moments = [("moments", float, sums.weigh(self.slots).shape[1:])] if sums.weigh else []
        self._own = np.zeros(size, slot_type([*short, *long]))
        self._others = np.zeros(size, slot_type([*long, *moments]))
        """The same two as they travel, with a record for each shard."""
        tables = [(size, each.itemsize // 8) for each in [self._others] * _HOLDERS + [self._own]]
        self._window, self._version = Window(world, comm, tables), 0
        self._held, self._source = cache(self._hold), cache(self._read_of_sum)
        self._summed, self._stamps = [0] * _HOLDERS, [0] * size

        self._ranks = (np.arange(size)[:, np.newaxis] + np.arange(_HOLDERS) * size // _HOLDERS) % size
        """Those that hold each shard."""
        self._shards = np.argmax(self._ranks == self.rank, axis=0).tolist()
        """Those that this rank holds."""
        self._holders = [0] * size
        """For each shard, the first of them that is not slow."""
        self._versions, self._heard_at, self._interval = np.zeros((3, size))
        # The first read of a peer may have to connect to it, which waits: do that while all are present.
        self.settle()

    def publish(self) -> None:
        for name in self._short:
            self._own[name] = self.draft[name]
        for name, parts in self._parts.items():
            self.parts(name)[1] = self.draft[name]
            self._own[name] = parts[1]
        self._version += 1
        self._window.write(_PIECES, as_words(self._own), self._version)
        self._note_slots()

    def parts(self, name: str) -> Array:
        field = self.draft[name]
        return self._parts[name].reshape(2, -1)[:, : field.size].reshape(2, *field.shape)

    def mean(self) -> tuple[Array, Array]:
        assert self.sums.weigh
        own, (others, view) = self.sums.weigh(self.slots)[self.rank], self._parts[MEAN]
        moments = self._others["moments"] + own
        mean = (others + own[0] * view) / np.where(moments[:, :1] > 0, moments[:, :1], 1)
        return mean.ravel()[: len(self.draft[MEAN])], moments

    def listen(self) -> None:
        self._read_pieces(0.0, expecting=False)

    def refresh(self, linger: float = 0.0) -> None:
        self._read_pieces(linger / 2, expecting=True)
        self._read_sums(self._holders, linger / 2)

    def serve(self) -> None:
        self._window.serve()
        self._note_slots()

    def settle(self) -> None:
        self._window.meet()
        self._read_pieces(math.inf, expecting=False)
        self._window.meet()
        self._read_sums([0] * self.size, math.inf)
        self.torn_reads = sum(read.torn for read in self._window.reads)
        self._window.world.barrier()

    def close(self) -> None:
        self._window.close()
        del self._held, self._source

    def _hold(self, holder: int) -> tuple[Array, list[Read]]:
        """All ranks' pieces of the shard that this rank holds in that place, and the reads of them."""
        pieces = np.zeros_like(self._own)
        return pieces, [
            Read(self._window, rank, _PIECES, self._shards[holder], body)
            for rank, body in enumerate(as_words(pieces))
            if rank != self.rank
        ]

    def _read_of_sum(self, shard: int, holder: int) -> Read | None:
        rank = int(self._ranks[shard, holder])
        body = np.zeros(self._others.itemsize // 8, np.uint64)
        return None if rank == self.rank else Read(self._window, rank, holder, self.rank, body)

    def _read_pieces(self, linger: float, expecting: bool) -> None:
        self._window.serve()
        self._window.ask(self._held(0)[1], linger, expecting)
        self._note_slots()
        self._note_pace()
        self._offer_sums(0)
        for holder, shard in enumerate(self._shards):
            if 0 < holder == self._holders[shard]:
                self._window.ask(self._held(holder)[1], 0.0, expecting)
                self._offer_sums(holder)

    def _note_slots(self) -> None:
        pieces = self._held(0)[0]
        pieces[self.rank] = self._own[self.rank]
        self.slots[self._short] = pieces[self._short]

    def _note_pace(self) -> None:
        """Time is told by the mean of the ranks' versions, which needs no clock."""
        heard = [read.version for read in self._held(0)[1]]
        heard.insert(self.rank, self._version)
        versions, now = np.array(heard, float), sum(heard) / self.size
        new = versions > self._versions
        np.divide(now - self._heard_at, versions - self._versions, self._interval, where=new)
        self._versions, self._heard_at[new] = versions, now
        quick = np.maximum(self._interval, now - self._heard_at) <= _PATIENCE
        self._holders = quick[self._ranks].argmax(axis=1).tolist()

    def _offer_sums(self, holder: int) -> None:
        (pieces, reads), shard = self._held(holder), self._shards[holder]
        if self._summed[holder] == (summed := self._version + sum(read.version for read in reads)):
            return
        self._summed[holder], pieces[self.rank] = summed, self._own[shard]
        offers, terms = np.zeros_like(self._others), {name: pieces[name] for name in self.sums.names}
        if self.sums.weigh:
            terms["moments"] = moments = self.sums.weigh(pieces)
            terms[MEAN] = moments[:, :1] * terms[MEAN]
        for name, term in terms.items():
            np.subtract(term.sum(axis=0), term, out=offers[name])
        # A reader can compare these versions among the holders, and the owner wins a tie.
        stamp = _HOLDERS * (int(self._versions.sum()) + 1) - holder
        self._window.write(holder, as_words(offers), stamp)
        if stamp > self._stamps[shard]:
            self._others[shard], self._stamps[shard] = offers[self.rank], stamp

    def _read_sums(self, holders: list[int], linger: float) -> None:
        reads, words = list(map(self._source, range(self.size), holders)), as_words(self._others)
        self._window.ask(filter(None, reads), linger, expecting=True)
        for shard, read in enumerate(reads):
            if read and read.version > self._stamps[shard]:
                words[shard], self._stamps[shard] = read.body, read.version
        for name, parts in self._parts.items():
            parts[0] = self._others[name]
