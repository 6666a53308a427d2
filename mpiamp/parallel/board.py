"""Where asynchronous ranks leave news for each other: one slot per rank, written by that rank alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpiamp.arrays import Array, as_reals

Fields: TypeAlias = Sequence[tuple[Any, ...]]
"""The layout of a slot, as NumPy's structured types take it."""
MEAN = "view"
"""The field of which ranks take a weighted mean."""
_MOST_READ_WHOLE = 4
"""A rank reads up to so many others' slots whole. Beyond that, sums in shards take fewer bytes."""
_HOLDERS = 3
"""The ranks that hold each shard, at the least. Its news is late only if all of them are slow."""


def shard_count(ranks: int, bits: int = 64) -> int:
    """Into how many shards real ranks cut the long fields, whose entries travel in so many bits."""
    return 1 if (ranks - 1) * bits <= 64 * _MOST_READ_WHOLE else ranks // _HOLDERS


def slot_type(fields: Fields) -> np.dtype:
    """Slots are padded to whole complex numbers, so that BLAS can stride from one to the next."""
    layout = [(name, np.dtype(tuple(kind)) if len(kind) > 1 else kind[0]) for name, *kind in fields]
    padding = -np.dtype(layout).itemsize % 16
    return np.dtype([*layout, ("padding", np.dtype((np.uint8, padding)))])


class Coding(NamedTuple):
    """Asks that a slot's first field, the vector `view`, travel in so many bits. Its field `blur` gets the
    error per entry."""

    bits: int
    start: Array
    """What all ranks take it to be at first."""


class Sums(NamedTuple):
    """The fields whose last axis is as long as x. Ranks see them only through `parts` and `mean`."""

    names: tuple[str, ...] = ()
    weigh: Callable[[Array], Array] | None = None
    """From the short fields of all slots to a row of moments for each, of which the first is its weight."""


class Board:
    """A rank's view of a board in this process's memory. `RmaBoard` overrides the communication.

    Only `settle` and `close` are collective, and nothing else ever waits for another rank. Ranks on a
    scripted clock share one array of slots, and the clock decides when each publishes.
    """

    torn_reads = 0
    """Copies that were dropped because their owner was writing."""

    def __init__(
        self, slots: Array, rank: int, coding: Coding | None = None, sums: Sums | None = None
    ) -> None:
        self.rank, self.size, self.sums = rank, len(slots), sums or Sums()
        self.slots = slots
        """The latest whole copy of each rank's slot, all zeros until it has been heard. Read-only."""
        self.draft: Array = np.zeros((), slots.dtype)
        """This rank's next slot. It keeps its contents when published."""
        self._sender = None
        if coding:
            # A World must load without the native module, so that it can report the lack of one.
            from mpiamp.parallel import codec

            self._sender = codec.Sender(codec.in_rows(coding.start, 1), coding.bits)

    def publish(self) -> None:
        """Show the draft to all ranks."""
        self.slots[self.rank] = self.draft
        if self._sender:
            own, vector = self.slots[self.rank], self.draft["view"]
            self._packet = self._sender.packets(as_reals(vector)[np.newaxis])[0]
            own["view"] = self._sender.known[0].view(vector.dtype)
            own["blur"] = self._sender.error / len(vector)

    def parts(self, name: str) -> Array:
        """A stack whose sum is that of a long field over all slots."""
        return self.slots[name]

    def mean(self) -> tuple[Array, Array]:
        """The weighted mean of the field MEAN, and the sum of its terms' moments: a row for each shard."""
        assert self.sums.weigh
        moments = self.sums.weigh(self.slots)
        total = moments.sum(axis=0, keepdims=True)
        return moments[:, 0] / (total[0, 0] or 1) @ self.slots[MEAN], total

    def refresh(self, linger: float = 0.0) -> None:
        """Bring everything up to date with whatever can be had at once, or within `linger` seconds."""

    def listen(self) -> None:
        """The same for the short fields. It also passes on the news that others need from this rank."""
        self.refresh()

    def serve(self) -> None:
        """Answer other ranks' reads and take in replies, without asking for more. Cheaper than `refresh`."""

    def settle(self) -> None:
        """Give all ranks the same `slots`, with everything published so far. Collective."""

    def close(self) -> None:
        """Follows a `settle`. Collective, so it must not be called while an exception unwinds."""
