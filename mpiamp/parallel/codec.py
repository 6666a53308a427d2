"""Vectors in a few bits per entry.

A sender codes the change since what it has sent so far. So rounding errors do not pile up, they vanish as an
iteration settles, and its fixed point stays where it was. An entry that is clipped is made up for next time.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from mpiamp.arrays import Array, as_reals, energy

_STEP_BYTES = 8


@cache
def quantiser(bits: int) -> tuple[float, float]:
    """The best step of 2^bits even levels for a standard normal variable (Max 1960), and its mean square
    error."""

    def distortion(step: float) -> float:
        edge = 2 ** (bits - 1) * step
        top, tail, density = (
            edge - step / 2,
            math.erfc(edge / math.sqrt(2)),
            math.exp(-(edge**2) / 2) / math.sqrt(math.pi / 2),
        )
        return (1 - tail) * step**2 / 12 + (1 + top**2) * tail + (edge - 2 * top) * density

    return min(
        ((step, distortion(step)) for step in np.geomspace(2, 12, 200) / 2**bits), key=lambda each: each[1]
    )


def packet_bytes(length: int, bits: int) -> int:
    """For so many real numbers."""
    return _STEP_BYTES + -(-length * bits // 8)


def encode(changes: Array, bits: int) -> Array:
    """A packet of bytes for each row of real numbers: its step, and then its levels bit plane by bit
    plane."""
    steps = (
        quantiser(bits)[0] * np.sqrt(np.vecdot(changes, changes) / max(changes.shape[1], 1))[:, np.newaxis]
    )
    scaled = np.floor(changes / np.where(steps > 0, steps, 1)) + 2 ** (bits - 1)
    levels = np.fmin(np.fmax(scaled, 0), 2**bits - 1).astype(np.uint16)
    planes = levels[:, np.newaxis] & (1 << np.arange(bits, dtype=np.uint16))[:, np.newaxis] > 0
    return np.hstack([steps.view(np.uint8), np.packbits(planes.reshape(len(changes), -1), axis=1)])


def decode(packets: Array, length: int, bits: int) -> Array:
    """What `encode` was given, but for rounding."""
    steps = packets[:, :_STEP_BYTES].copy().view(float)
    planes = np.unpackbits(packets[:, _STEP_BYTES:], axis=1, count=length * bits).reshape(
        len(packets), bits, length
    )
    levels = np.sum(planes << np.arange(bits, dtype=np.uint16)[:, np.newaxis], axis=1, dtype=np.uint16)
    return (levels + (0.5 - 2 ** (bits - 1))) * steps


class Sender:
    """Keeps what the receivers have of some rows of real numbers. All start from the same `known`."""

    def __init__(self, known: Array, bits: int) -> None:
        self.known, self._bits = known, bits
        self.error = 0.0
        """The energy of what they lack."""

    def packets(self, rows: Array) -> Array:
        """Those that bring the receivers up to date."""
        packets = encode(rows - self.known, self._bits)
        self.known = self.known + decode(packets, rows.shape[1], self._bits)
        self.error = energy(rows - self.known)
        return packets


def in_rows(vector: Array, count: int) -> Array:
    """Its real numbers, padded with zeros and cut into so many rows."""
    reals = as_reals(np.ascontiguousarray(vector))
    return np.append(reals, np.zeros(-len(reals) % count)).reshape(count, -1)
