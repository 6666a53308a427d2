"""An 8-bit copy of a dense block, and sweeps on it that still converge to the exact matrix's answer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import ColumnStep, Likeness
from mpiamp.operators.lines import Lines
from mpiamp.operators.standardised import Scaled

COPY_ERROR = 0.015
"""The relative error of a product with the copy: rounding, and as much clipping as is accepted."""
_TYPICAL_LEVEL = 27.0
"""An entry of typical size becomes this, so entries up to 4.7 times that size are not clipped."""
_IN_GOOD_TIME = 2.0
SAMPLE_ROWS = 48
"""Enough rows to guess each column's size to about 10%."""
LEAST_BYTES = 16e6
"""A smaller A stays in cache, where a copy gains nothing."""


class Compact(Lines, Likeness):
    """round(A diag(gain)) as int8."""

    single = True

    def __init__(self, exact: Lines, power: Array) -> None:
        """`power` is a guess at each column's mean square: the true one is found while the copy is filled."""
        self.shape, self.by_rows, self.dtype = exact.shape, exact.by_rows, exact.dtype
        self.lines = np.empty(exact.lines.shape, np.int8)
        self.peak, self.nbytes = np.zeros(len(self.lines)), self.lines.nbytes
        self._parts = 2 if self.dtype.kind == "c" else 1
        self.gain = _TYPICAL_LEVEL / np.sqrt(np.where(power > 0, power / self._parts, 1.0))

    def error(self, variance: Array) -> float:
        # Heavy tails get clipped, and a column that the guess overrated gets rounded too coarsely.
        levels = (self.gain**2 * variance / self._parts)[variance > 0]
        if not (self.lines.size and levels.size):
            return 0.0
        clipping = energy(np.maximum(self.peak - 127, 0)) / self.lines.size
        return float((clipping + 1 / 12) * np.mean(1 / levels) * self.shape[0] * self.shape[1])


class Anchor(NamedTuple):
    """Two vectors, and their products with the exact block."""

    x: Array
    forward: Array
    z: Array
    adjoint: Array


class Anchored:
    """Sweeps that take from the copy only the change since the anchor, the last sweep on the exact block.

    Their error is COPY_ERROR times that change, so it vanishes as the iteration settles.
    """

    def __init__(self, exact: Scaled, compact: Scaled, dtype: np.dtype) -> None:
        self._exact, self._compact = exact, compact
        x, z = np.zeros(exact.shape[1], dtype), np.zeros(exact.shape[0], dtype)
        self.anchor = Anchor(x, z, z, x)
        self.drift = 0.0
        """At least the distance of x from the anchor."""
        self.due = False
        """Whether the next sweep is exact."""

    def anchor_at(self, x: Array, z: Array, drift: float, due: bool) -> None:
        self.anchor = Anchor(x, self._exact.forward(x), z, self._exact.adjoint(z))
        self.drift, self.due = drift, due

    def moved(self, step: float, negligible: float) -> float:
        """Note that x has moved by `step` in the last sweep; returns how wrong that sweep can have been.

        If the run will end at a `negligible` step, one anchor serves, and is set in good time.
        """
        self.drift = 0.0 if self.due else self.drift + step
        error = COPY_ERROR * self.drift
        self.due = step < error * (_IN_GOOD_TIME if error > negligible > 0 else 1)
        return error

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        if self.due:
            z, back = self._exact.row_sweep(x, target)
            self.anchor = Anchor(x, target - z, z, back)
            return z, back
        anchor = self.anchor
        z, back = self._compact.row_sweep(x - anchor.x, target - anchor.forward - anchor.z)
        return anchor.z + z, anchor.adjoint + back

    def column_sweep(self, z: Array, base: Array, denoiser: Denoiser, tau2: float) -> ColumnStep:
        if self.due:
            step = self._exact.column_sweep(z, base, denoiser, tau2)
            self.anchor = Anchor(step.x, step.product, z, step.f - base)
            return step
        anchor = self.anchor
        step = self._compact.column_sweep(z - anchor.z, base + anchor.adjoint, denoiser, tau2, anchor.x)
        return step._replace(product=anchor.forward + step.product)
