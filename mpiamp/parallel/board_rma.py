"""A Board in one-sided MPI windows, on which a rank reads at most four times the length of x.

The long fields are cut into S shards, and rank p holds shard p mod S: it reads that piece of every slot, with
the short fields. A few ranks have one shard, and so read each other's slots whole. With more, each holder
offers every rank the sum of its shard over all the others. A rank reads each sum from the holder that has the
latest news, and adds its own part. That is a reduce-scatter and an all-gather which nobody waits for.
"""

import math

import numpy as np
from mpi4py import MPI

from mpiamp.arrays import Array
from mpiamp.parallel import codec
from mpiamp.parallel.board import MEAN, Board, Coding, Fields, Sums, shard_count, slot_type
from mpiamp.parallel.window import BODY, LIVE, VERSION, Read, Window, as_words, is_whole
from mpiamp.parallel.world import World

_PIECES, _SUMS, _RING = range(3)
"""The tables: a rank's slot by shard, the sums that it offers each rank, and its last versions, coded."""


class RmaBoard(Board):
    """The long fields of its `slots` have only this rank's shard. Constructing one is collective."""

    def __init__(
        self, world: World, comm: MPI.Intracomm, fields: Fields, coding: Coding | None, sums: Sums
    ) -> None:
        size, draft = world.size, np.zeros((), slot_type([*fields, ("heard", np.int64)]))
        self.shards = shards = shard_count(size, coding.bits if coding else 64) if sums.names else 1
        coding, self._cut = coding if shards == 1 else None, sums.names * (shards > 1)
        long = [(name, draft[name].dtype, (-(-draft[name].size // shards),)) for name in self._cut]
        short = [field for field in (*fields, ("heard", np.int64)) if field[0] not in self._cut]
        super().__init__(np.zeros(size, slot_type([*long, *short])), world.rank, coding, sums)
        self.draft, self._short = draft, [name for name, *_ in short]
        moments = sums.weigh(self.slots).shape[1:] if sums.weigh else (1,)
        self._others = np.zeros(shards, slot_type([*long, ("moments", float, moments)]))
        """By shard, the sums over all other ranks."""
        self._versions, self._stamps = np.zeros(size, np.int64), np.zeros(shards, np.int64)
        """Of each slot, and of each of those sums. A sum's is the total of the versions that went into it."""

        words, ring = as_words(self.slots), (0, 0)
        if coding:
            self._start = codec.in_rows(coding.start, 1)[0]
            packet = -(-codec.packet_bytes(len(self._start), coding.bits) // 8)
            entry = words.shape[1] - len(self._start) + packet
            ring = 2 * max(words.shape[1] // (BODY + entry), 1), entry
        offers = size * (shards > 1), self._others.itemsize // 8
        self._window = window = Window(world, comm, [(shards, words.shape[1]), offers, ring])
        self._pieces = window.bodies(_PIECES, self.slots.dtype)
        self._reads = [
            _CodedRead(window, rank, words[rank], self._versions[rank, ...], self._start, coding.bits)
            if coding
            else Read(window, rank, _PIECES, self.rank % shards, words[rank], self._versions[rank, ...])
            for rank in range(size)
            if rank != self.rank
        ]
        self._sources = [
            [
                Read(window, rank, _SUMS, self.rank, body, self._stamps[shard, ...])
                for rank in range(shard, size, shards)
            ]
            for shard, body in enumerate(as_words(self._others))
            if shard != self.rank % shards
        ]
        """For each other shard, the reads of its sum from each holder."""
        # The first read of a peer may have to connect to it, which waits: do that while all are present.
        self.settle()

    def publish(self) -> None:
        self._versions[self.rank] += 1
        version, self.draft["heard"] = int(self._versions[self.rank]), self._versions.sum()
        if self.shards == 1:
            super().publish()
            self._window.tables[_PIECES][LIVE, 0, BODY:] = as_words(self.slots)[self.rank]
        else:
            self._pieces[self._short] = self.draft[self._short]
            for name in self._cut:
                whole, pieces = self.draft[name].ravel(), self._pieces[name]
                pieces[:] = np.pad(whole, (0, pieces.size - len(whole))).reshape(pieces.shape)
            self.slots[self.rank] = self._pieces[self.rank % self.shards]
        if self._sender:
            ring = self._window.tables[_RING][LIVE, :, BODY:].view(np.uint8)
            short = as_words(self.slots)[self.rank, len(self._start) :].view(np.uint8)
            ring[version % len(ring), : len(short) + len(self._packet)] = np.append(short, self._packet)
            self._window.seal(_RING, version, [version % len(ring)])
        self._window.seal(_PIECES, version, range(self.shards))

    def parts(self, name: str) -> Array:
        if self.shards == 1:
            return super().parts(name)
        field, both = self.draft[name], np.array([self._others[name], self._pieces[name]])
        return both.reshape(2, -1)[:, : field.size].reshape(2, *field.shape)

    def mean(self) -> tuple[Array, Array]:
        if self.shards == 1:
            return super().mean()
        assert self.sums.weigh
        own = self.sums.weigh(self.slots)[self.rank]
        moments, mean = self._others["moments"] + own, self._others[MEAN] + own[0] * self._pieces[MEAN]
        mean /= np.where(moments[:, :1] > 0, moments[:, :1], 1)
        return mean.ravel()[: len(self.draft[MEAN])], moments

    def refresh(self, linger: float = 0.0) -> None:
        self._read_pieces(linger if self.shards == 1 else linger / 2, expecting=True)
        self._read_sums(linger / 2)

    def listen(self) -> None:
        self._read_pieces(0.0, expecting=False)

    def serve(self) -> None:
        self._window.serve()

    def settle(self) -> None:
        self._window.meet()
        self._read_pieces(math.inf, expecting=True)
        if self.shards > 1:
            self._window.meet()
            self._window.ask([read for reads in self._sources for read in reads], math.inf, expecting=False)
        self.torn_reads = sum(read.torn for read in self._window.reads)
        self._window.world.barrier()

    def close(self) -> None:
        self._pieces = self._pieces.copy()
        self._window.close()

    def _read_pieces(self, linger: float, expecting: bool) -> None:
        self._window.serve()
        self._window.ask(self._reads, linger, expecting)
        if self.shards > 1 and self._versions.sum() > self._stamps[self.rank % self.shards]:
            self._offer_sums()

    def _offer_sums(self) -> None:
        offers, shard = self._window.bodies(_SUMS, self._others.dtype), self.rank % self.shards
        offers["moments"] = self.sums.weigh(self.slots) if self.sums.weigh else 0
        for name in self._cut:
            np.multiply(self.slots[name], offers["moments"][:, :1] if name == MEAN else 1, out=offers[name])
        for name in (*self._cut, "moments"):
            np.subtract(offers[name].sum(axis=0), offers[name], out=offers[name])
        self._others[shard], self._stamps[shard] = offers[self.rank], self._versions.sum()
        self._window.seal(_SUMS, int(self._stamps[shard]), range(self.size))

    def _read_sums(self, linger: float) -> None:
        if self._sources:
            heard = self.slots["heard"].tolist()
            latest = [max(reads, key=lambda read: heard[read.rank]) for reads in self._sources]
            self._window.ask(latest, linger, expecting=True)


class _CodedRead(Read):
    """Reads the version number, and then the entries of the ring that it lacks.

    An entry is a slot with a packet in place of the vector. A reader so far behind that they would outweigh
    the slot reads that. The ring is twice as long, so they are rarely overwritten meanwhile.
    """

    def __init__(
        self, window: Window, rank: int, body: Array, version: Array, start: Array, bits: int
    ) -> None:
        super().__init__(window, rank, _PIECES, 0, body, version)
        self._start, self._bits, self._latest = start, bits, 0

    def _begin(self, whole: bool) -> None:
        super()._begin(whole=False)

    def _take(self, reply: Array) -> None:
        if reply.ndim == 1 and len(reply) > 1:
            return super()._take(reply)
        if reply.ndim == 1:
            self._latest = int(reply[0])
        for entry in reply if reply.ndim == 2 else ():
            if int(entry[VERSION]) != self.version + 1 or not is_whole(entry):
                self.torn += 1
                return None
            self._add(entry)
        _, count, words = self.window.tables[_RING].shape
        if (lacking := self._latest - int(self.version)) > count // 2:
            self._fetch_record()
        elif lacking > 0:
            first = int(self.version + 1) % count
            self._fetch(self.window.place(_RING, first), (min(lacking, count - first), words))  # to its end
        return None

    def _add(self, entry: Array) -> None:
        length = len(self._start)
        vector, end = self.body[np.newaxis, :length].view(float), BODY + len(self.body) - length
        if not self.version:
            vector[:] = self._start
        packet = entry[end:].view(np.uint8)[: codec.packet_bytes(length, self._bits)]
        codec.add_decoded(packet[np.newaxis], self._bits, vector)
        self.body[length:], self.version[()] = entry[BODY:end], entry[VERSION]
