"""An 8-bit copy of a dense block, and what takes its place if the block has 8 bits itself."""

from collections.abc import Callable
from copy import copy

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.operators.block import CompactCopy, Products, Survey
from mpiamp.operators.lines import Lines
from mpiamp.operators.packed import PackedBlock, RoughCodes

COPY_ERROR = 0.015
"""The relative error of a product with the copy: rounding, and as much clipping as is accepted."""
_TYPICAL_LEVEL = 27.0
"""An entry of typical size becomes this, so entries up to 4.7 times that size are not clipped."""
SAMPLE_ROWS = 48
"""Enough rows to guess each column's size to about 10%."""
_VECTOR_ERROR = 3e-4
"""The relative error of a vector that is rounded to 14 bits."""


def gain_for(power: Array) -> Array:
    """The factor on each column before it is rounded, from the mean square of its real numbers."""
    return _TYPICAL_LEVEL / np.sqrt(np.where(power > 0, power, 1.0))


class Compact(Lines, CompactCopy):
    """round(A diag(gain)) as int8."""

    single = True

    def __init__(self, shape: tuple[int, int], by_rows: bool, dtype: np.dtype, power: Array) -> None:
        """`power` is a guess at each column's mean square: the true one is found while the copy is filled."""
        self.shape, self.by_rows, self.dtype = shape, by_rows, dtype
        self._parts = 2 if dtype.kind == "c" else 1
        self.lines = np.empty((shape[not by_rows], self._parts * shape[by_rows]), np.int8)
        self.peak, self.nbytes = np.zeros(len(self.lines)), self.lines.nbytes
        self.gain = gain_for(power / self._parts)

    def rows(self, rows: slice) -> Products:
        part, (first, end, _) = copy(self), rows.indices(self.shape[0])
        entries = slice(self._parts * first, self._parts * end)
        part.lines = self.lines[rows] if self.by_rows else self.lines[:, entries]
        part.shape = end - first, self.shape[1]
        return part

    def joined(self, join: Callable[[Array], Array]) -> CompactCopy:
        (m, n), whole = self.shape, copy(self)
        rows = self.lines if self.by_rows else self.lines.reshape(n, m, self._parts).transpose(1, 0, 2)
        whole.lines, whole.by_rows = join(rows.reshape(m, n * self._parts)), True
        whole.shape = len(whole.lines), n
        return whole

    def error(self, variance: Array) -> float:
        # Heavy tails get clipped, and a column that the guess overrated gets rounded too coarsely.
        levels = (self.gain**2 * variance / self._parts)[variance > 0]
        if not (self.lines.size and levels.size):
            return 0.0
        clipping = energy(np.maximum(self.peak - 127, 0)) / self.lines.size
        return float((clipping + 1 / 12) * np.mean(1 / levels) * self.shape[0] * self.shape[1])


class Bytes(Compact):
    """An int8 block's own entries, multiplied with rounded vectors."""

    def __init__(self, exact: Lines, mean: Array) -> None:
        self.shape, self.by_rows = exact.shape, exact.by_rows
        self.dtype, self.lines = exact.dtype, exact.lines
        self.gain, self.nbytes, self._parts, self._mean = np.ones(len(mean)), 0, 1, mean

    def error(self, variance: Array) -> float:
        live = variance > 0
        return float(self.shape[0] * _VECTOR_ERROR**2 * np.sum(self._mean[live] ** 2 / variance[live]))


class PackedBytes(RoughCodes):
    """A 2-bit copy of an int8 block. Some of its rows are cheaper to take from the block."""

    def __init__(self, packed: PackedBlock, exact: Lines, survey: Survey) -> None:
        super().__init__(packed, survey)
        self._bytes = Bytes(exact, survey.mean)

    def rows(self, rows: slice) -> Products:
        return self if len(range(self.shape[0])[rows]) == self.shape[0] else self._bytes.rows(rows)

    def joined(self, join: Callable[[Array], Array]) -> CompactCopy:
        return self._bytes.joined(join)
