"""Vectors in a few bits per entry.

A sender codes the change since what it has sent so far. So rounding errors do not pile up, they vanish as an
iteration settles, and its fixed point stays where it was. An entry that is clipped is made up for next time.
"""

import math
from functools import cache

import numpy as np

from mpiamp.arrays import Array, as_reals, energy
from mpiamp.machine.kernels import native

packet_bytes, add_decoded = native.packet_bytes, native.add_decoded


@cache
def quantiser(bits: int) -> tuple[float, float]:
    """The best step of 2^bits even levels for a standard normal variable (Max 1960), and its mean square
    error."""

    def distortion(step: float) -> float:
        edge = 2 ** (bits - 1) * step
        top, tail = edge - step / 2, math.erfc(edge / math.sqrt(2))
        density = math.exp(-(edge**2) / 2) / math.sqrt(math.pi / 2)
        return (1 - tail) * step**2 / 12 + (1 + top**2) * tail + (edge - 2 * top) * density

    best = min(np.geomspace(2, 12, 200) / 2**bits, key=distortion)
    return best, distortion(best)


class Sender:
    """Keeps what the receivers have of some rows of real numbers. All start from the same `known`, which this
    takes over. A receiver brings its own up to date with `add_decoded`."""

    def __init__(self, known: Array, bits: int) -> None:
        self.known, self._bits = known, bits
        self.error = 0.0
        """The energy of what they lack."""

    def packets(self, rows: Array) -> Array:
        """One for each row."""
        packets = np.empty((len(rows), packet_bytes(rows.shape[1], self._bits)), np.uint8)
        native.encode(rows - self.known, self._bits, quantiser(self._bits)[0], packets)
        add_decoded(packets, self._bits, self.known)
        self.error = energy(rows - self.known)
        return packets


def in_rows(vector: Array, count: int) -> Array:
    """Its real numbers, padded with zeros and cut into so many rows."""
    reals = as_reals(np.ascontiguousarray(vector))
    return np.append(reals, np.zeros(-len(reals) % count)).reshape(count, -1)
