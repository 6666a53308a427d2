"""An 8-bit copy of a dense block, and sweeps on it that still converge to the exact matrix's answer."""

from __future__ import annotations

import numpy as np

from mpiamp import memory
from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import Block, ColumnStep, Survey
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.standardised import Standardised

COPY_ERROR = 0.015
"""The relative error of a product with the copy: rounding, and as much clipping as is accepted."""
_TYPICAL_LEVEL = 27.0
"""An entry of typical size becomes this, so entries up to 4.7 times that size are not clipped."""
_SAMPLE_ROWS = 48
_LEAST_BYTES = 16e6
"""A smaller block stays in cache, where a copy gains nothing."""


class CompactBlock(DenseBlock):
    """round(A diag(gain)) as int8. It offers the products and sweeps only."""

    single = True

    def __init__(self, exact: DenseBlock) -> None:
        self.shape, self.by_rows, self.dtype = exact.shape, exact.by_rows, exact.dtype
        self.lines = np.empty(exact.lines.shape, np.int8)
        self.gain = _gain(exact)

    def standardised_like(self, exact: Standardised) -> Standardised:
        shift = None if exact.shift is None else exact.shift * self.gain
        return Standardised(self, exact.scale / self.gain, shift)


def survey_and_copy(block: Block, y: Array, neighbours: int) -> tuple[Survey, CompactBlock | None]:
    """The block's survey and, from the same pass, its copy if that is worth having.

    `neighbours` is the number of ranks that draw on this node's memory.
    """
    if not isinstance(block, DenseBlock) or not _affordable(block, neighbours):
        return block.survey(y), None
    copy = CompactBlock(block)
    peak = np.zeros(len(copy.lines))
    survey = block.survey(y, (copy.gain, copy.lines, peak))
    # Heavy tails get clipped, and a column that the sample overrated gets rounded too coarsely.
    clipping = energy(np.maximum(peak - 127, 0)) / copy.lines.size
    levels = (copy.gain**2 * survey.spread / (copy.lines.size / block.shape[1]))[survey.spread > 0]
    if not (levels.size and (clipping + 1 / 12) * np.mean(1 / levels) <= COPY_ERROR**2):
        return survey, None
    block.spare_bytes -= copy.lines.nbytes
    return survey, copy


def _affordable(block: DenseBlock, neighbours: int) -> bool:
    if block.dtype == np.int8 or block.nbytes < _LEAST_BYTES or block.shape[0] < 2 * _SAMPLE_ROWS:
        return False
    return block.lines.size <= block.spare_bytes - 20e6 and memory.fits(2 * neighbours * block.lines.size)


def _gain(block: DenseBlock) -> Array:
    """Per column, from a few rows, since the copy is made in the pass that finds the true norms."""
    # Evenly spaced rows where those are cheap to fetch, else the first ones.
    step = block.shape[0] // _SAMPLE_ROWS if block.by_rows else 1
    sample = DenseBlock(block.entries[: step * _SAMPLE_ROWS : step]).survey(np.zeros(_SAMPLE_ROWS))
    power = (sample.spread / _SAMPLE_ROWS + np.abs(sample.mean) ** 2) / (2 if block.dtype.kind == "c" else 1)
    return _TYPICAL_LEVEL / np.sqrt(np.where(power > 0, power, 1.0))


class Anchored:
    """Sweeps that take from the copy only the change since the anchor, the last sweep on the exact block.

    Their error is COPY_ERROR times that change, so it vanishes as the iteration settles.
    """

    def __init__(self, exact: Standardised, compact: Standardised) -> None:
        self._exact, self._compact = exact, compact
        self._anchor: tuple[Array, ...] = ()
        self._drift = 0.0
        self._due = False

    def moved(self, step: float) -> float:
        """Note that x has moved by `step` in the last sweep; returns how wrong that sweep can have been."""
        self._drift = 0.0 if self._due else self._drift + step
        error = COPY_ERROR * self._drift
        self._due = step < error
        return error

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        if self._due:
            z, back = self._exact.row_sweep(x, target)
            self._anchor = (x, target, z, back)
            return z, back
        if not self._anchor:
            return self._compact.row_sweep(x, target)
        x0, target0, z0, back0 = self._anchor
        z, back = self._compact.row_sweep(x - x0, target - target0)
        return z0 + z, back0 + back

    def column_sweep(self, z: Array, base: Array, denoiser: Denoiser, tau2: float) -> ColumnStep:
        if self._due:
            step = self._exact.column_sweep(z, base, denoiser, tau2)
            self._anchor = (z, step.f - base, step.x, step.product)
            return step
        if not self._anchor:
            return self._compact.column_sweep(z, base, denoiser, tau2)
        z0, back0, x0, product0 = self._anchor
        step = self._compact.column_sweep(z - z0, base + back0, denoiser, tau2, origin=x0)
        return step._replace(product=product0 + step.product)
