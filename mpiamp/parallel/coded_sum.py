"""The sum over ranks of a vector that changes from one iteration to the next, in a few bits per entry."""

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.parallel import codec
from mpiamp.parallel.guard import unguarded
from mpiamp.parallel.world import World


class CodedSum:
    """Like an Allreduce, each rank adds up one piece of the vector and then shows it to all. Both steps are
    coded.

    All ranks must know `total`, the sum of each one's `own`: the first change is taken from there. Every rank
    gets the same bits. Making one is not collective.
    """

    def __init__(self, world: World, bits: int, own: Array, total: Array) -> None:
        self._world, self._bits, self._like = unguarded(world), bits, total
        self._others = np.arange(world.size) != world.rank
        own_rows, self._total = codec.in_rows(own, world.size), codec.in_rows(total, world.size)
        self._parts = codec.Sender(own_rows[self._others], bits)
        self._from_others = (self._total - own_rows)[[world.rank]]
        self._piece = codec.Sender(self._total[[world.rank]], bits)

    @property
    def error(self) -> float:
        """This rank's share of the energy of the last sum's error."""
        return self._parts.error + self._piece.error

    def __call__(self, own: Array) -> Array:
        """Collective."""
        world, rows = self._world, codec.in_rows(own, self._world.size)
        packets = self._parts.packets(rows[self._others])
        (received,) = world.all_to_all([packets.ravel()], self._others * packets.shape[1])
        codec.add_decoded(received.reshape(packets.shape), self._bits, self._from_others)
        packet = self._piece.packets(self._from_others + rows[world.rank])
        codec.add_decoded(world.stack(packet[0]), self._bits, self._total)
        return self._total.flatten()[: as_reals(self._like).size].view(self._like.dtype)
