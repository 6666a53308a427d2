"""Column scaling and mean removal, without a second copy of A."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import Block, ColumnStep


class Standardised:
    """(A - 1 shift^T) diag(scale), for the block A. The methods mean what they do on a Block."""

    def __init__(self, raw: Block, scale: Array, shift: Array | None) -> None:
        self.raw, self.scale, self.shift = raw, scale, shift
        self.shape = raw.shape

    def forward(self, x: Array) -> Array:
        scaled = self.scale * x
        return self.raw.forward(scaled) - self._shift_forward(scaled)

    def adjoint(self, z: Array) -> Array:
        return self.scale * (self.raw.adjoint(z) - self._shift_adjoint(z))

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        scaled = self.scale * x
        z, back = self.raw.row_sweep(scaled, target + self._shift_forward(scaled))
        if self.shift is not None:
            back -= self._shift_adjoint(z)
        back *= self.scale
        return z, back

    def column_sweep(
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, origin: Array | None = None
    ) -> ColumnStep:
        """f = base + A^H z, x = eta(f), and A (x - origin)."""
        scaled_origin = None if origin is None else self.scale * origin
        if self.shift is None:
            return self.raw.column_sweep(z, base, denoiser, tau2, self.scale, scaled_origin)
        base = base - self.scale * self._shift_adjoint(z)
        step = self.raw.column_sweep(z, base, denoiser, tau2, self.scale, scaled_origin)
        moved = step.x if origin is None else step.x - origin
        return step._replace(product=step.product - self._shift_forward(self.scale * moved))

    def columns(self, index: Array) -> Standardised:
        return self._around(self.raw.columns(index), index)

    def columns_again(self, index: Array, earlier: Standardised, kept: Array) -> Standardised:
        return self._around(self.raw.columns_again(index, earlier.raw, kept), index)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        """Those entries as a new dense array in double precision."""
        entries = self.raw.panel(rows, columns)
        if self.shift is not None:
            entries = entries - self.shift[columns]
        return entries * self.scale[columns]

    def _around(self, raw: Block, index: Array) -> Standardised:
        return Standardised(raw, self.scale[index], None if self.shift is None else self.shift[index])

    def _shift_forward(self, scaled: Array) -> Array | float:
        return 0.0 if self.shift is None else (scaled @ self.shift)[..., np.newaxis]

    def _shift_adjoint(self, z: Array) -> Array | float:
        return 0.0 if self.shift is None else self.shift.conj() * z.sum(axis=-1, keepdims=True)
