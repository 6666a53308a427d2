"""Sweeps on the compact copy that still converge to the exact matrix's answer. Nothing here communicates."""

from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import ColumnStep
from mpiamp.operators.compact import COPY_ERROR
from mpiamp.operators.standardised import Scaled
from mpiamp.solvers.lockstep import ColumnSweep, RowSweep, Run

_EARLY_ANCHOR = 2.0
"""Where one anchor is to serve to the end, it is set while the step is still this multiple of the copy's
error."""
_LATE_ANCHOR = 0.1
"""Where an anchor reads a file, it waits until the step is this share of the copy's error, so that it gains
all that the copy can give."""
_SHARE_OF_RESIDUAL = 0.1
"""An error of this size in a residual adds 1% to its energy."""


class Anchor(NamedTuple):
    """Two vectors, and their products with the exact block."""

    x: Array
    forward: Array
    z: Array
    adjoint: Array


class Anchored:
    """Sweeps that take from the copy only the change since the anchor, the last sweep on the exact block.

    Their error is COPY_ERROR times that change, so it vanishes as the iteration settles. Without a copy all
    sweeps are exact.
    """

    def __init__(self, exact: Scaled, compact: Scaled | None, dtype: np.dtype, in_file: bool = False) -> None:
        self.exact, self.compact, self._in_file = exact, compact, in_file
        x, z = (np.zeros(length if compact else 0, dtype) for length in exact.shape[::-1])
        self.anchor = Anchor(x, z, z, x)
        self.drift = 0.0
        """At least the distance of x from the anchor."""
        self.due = False
        """Whether the next sweep is exact."""

    def anchor_at(self, x: Array, z: Array, drift: float, due: bool) -> None:
        self.anchor = Anchor(x, self.exact.forward(x), z, self.exact.adjoint(z))
        self.drift, self.due = drift, due

    def moved(self, step: float, negligible: float = 0.0) -> float:
        """Note that x has moved by `step` in the last sweep; returns how wrong that sweep can have been.

        If the run will end at a `negligible` step, one anchor serves, and is set in good time.
        """
        self.drift = 0.0 if self.due or not self.compact else self.drift + step
        error = COPY_ERROR * self.drift
        share = _LATE_ANCHOR if self._in_file else _EARLY_ANCHOR if error > negligible > 0 else 1
        self.due = step < error * share
        return error

    def fitted(self, target: Array, z: Array) -> None:
        """In place of `moved`, for a method whose x never rests: the error must be small beside the last
        row sweep's z."""
        if self.compact:
            change = energy(target - z - self.anchor.forward)
            self.due = COPY_ERROR**2 * change > _SHARE_OF_RESIDUAL**2 * energy(z)

    def row_sweep(self, x: Array, target: Array) -> Run[tuple[Array, Array]]:
        anchor = self.anchor
        if self.compact and not self.due:
            z, back = yield RowSweep(self.compact, x - anchor.x, target - anchor.forward - anchor.z)
            return anchor.z + z, anchor.adjoint + back
        z, back = yield RowSweep(self.exact, x, target)
        if self.compact:
            self.anchor = Anchor(x, target - z, z, back.copy())
        return z, back

    def column_sweep(self, z: Array, base: Array, denoiser: Denoiser, tau2: float) -> Run[ColumnStep]:
        anchor = self.anchor
        step: ColumnStep
        if self.compact and not self.due:
            step = yield ColumnSweep(
                self.compact, z - anchor.z, base + anchor.adjoint, denoiser, tau2, anchor.x
            )
            return step._replace(product=anchor.forward + step.product)
        step = yield ColumnSweep(self.exact, z, base, denoiser, tau2, None)
        if self.compact:
            self.anchor = Anchor(step.x, step.product, z, step.f - base)
        return step
