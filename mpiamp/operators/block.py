"""What every kind of matrix offers to the solvers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpiamp.arrays import Array

if TYPE_CHECKING:
    from mpiamp.denoisers.base import Denoiser


class Survey(NamedTuple):
    """What one pass learns about each column, over the block's own rows."""

    mean: Array
    spread: Array
    """The sum of |entry - mean|^2."""
    correlation: Array
    """A^H y."""


class ColumnStep(NamedTuple):
    """The outcome of `Block.column_sweep`."""

    f: Array
    x: Array
    product: Array
    statistics: Array


class Block(ABC):
    """A rank's own rows or columns of A.

    Vectors are float64, or complex128 if A or y is complex. The products take one vector, or a stack of
    them of shape (K, length) that share one pass over A, and return new arrays.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    """Of the stored entries."""
    nbytes: int = 0
    """Memory that holds the entries."""
    explicit: bool = True
    """False for an operator whose entries cost a product per column."""
    row_energy: float | None = None
    """c, if the whole A is known to satisfy A A^H = c I. Its columns are then not scaled one by one."""
    groups: Array | None = None
    """Natural groups of coefficients, such as wavelet subbands: one label per column."""

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """A x."""

    @abstractmethod
    def adjoint(self, z: Array) -> Array:
        """A^H z."""

    @abstractmethod
    def survey(self, y: Array) -> Survey:
        """Column statistics and A^H y. A NaN or Inf among the entries shows as one in `spread`."""

    @abstractmethod
    def panel(self, rows: slice, columns: slice | Array) -> Array:
        """Those entries as a dense array, which may be a view and must not be changed."""

    def columns(self, index: Array) -> Block:
        """The block of just those columns."""
        return ColumnSubset(self, index)

    def columns_again(self, index: Array, earlier: Block, kept: Array) -> Block:
        """As `columns`, where the first ones are at the positions `kept` in an earlier answer."""
        return self.columns(index)

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        """z = target - A x, and A^H z: one iteration's work under a row split."""
        z = target - self.forward(x)
        return z, self.adjoint(z)

    def column_sweep(
        self,
        z: Array,
        base: Array,
        denoiser: Denoiser,
        tau2: float,
        scale: Array,
        origin: Array | None = None,
    ) -> ColumnStep:
        """f = base + scale A^H z, x = eta(f), and A (scale x - origin): that under a column split."""
        f = base + scale * self.adjoint(z)
        x, statistics = denoiser.apply(f, tau2)
        return ColumnStep(f, x, self.forward(scale * x if origin is None else scale * x - origin), statistics)


class ColumnSubset(Block):
    """Some columns of another block, without a copy. Each product costs as much as the whole block's."""

    def __init__(self, whole: Block, index: Array) -> None:
        self._whole, self._index = whole, index
        self.shape = (whole.shape[0], len(index))
        self.dtype, self.explicit = whole.dtype, whole.explicit

    def forward(self, x: Array) -> Array:
        padded = np.zeros((*x.shape[:-1], self._whole.shape[1]), x.dtype)
        padded[..., self._index] = x
        return self._whole.forward(padded)

    def adjoint(self, z: Array) -> Array:
        return self._whole.adjoint(z)[..., self._index]

    def survey(self, y: Array) -> Survey:
        return Survey(*(part[..., self._index] for part in self._whole.survey(y)))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return self._whole.panel(rows, self._index[columns])
