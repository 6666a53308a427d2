"""Some consecutive rows of a rank's block, for a StoIHT block or a scripted rank."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.standardised import Standardised


class Rows:
    """A_B and y_B, without a copy. Only a dense block is cheaper to sweep in part than whole."""

    def __init__(self, block: Standardised, y: Array, rows: slice) -> None:
        self.y = y[rows]
        self._rows = rows
        if isinstance(block.raw, DenseBlock):
            block = Standardised(DenseBlock(block.raw.panel(rows, slice(None))), block.scale, block.shift)
        self._block = block

    def __len__(self) -> int:
        return len(self.y)

    def sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        """z = target - A_B x, and A_B^H z."""
        if self._block.shape[0] == len(self):
            return self._block.row_sweep(x, target)
        z = target - self._block.forward(x)[self._rows]
        padded = np.zeros(self._block.shape[0], z.dtype)
        padded[self._rows] = z
        return z, self._block.adjoint(padded)
