"""The distributed problem that solvers see: unit columns, no dominant mean, and y of unit power."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.operators.standardised import Standardised
from mpiamp.parallel.world import World
from mpiamp.result import Split


@dataclass(frozen=True)
class Problem:
    """One rank's view of y = A x + noise after standardisation; `standardise` makes it.

    Under a row split, vectors like y are local parts and vectors like x are replicated. Under a column
    split it is the other way round. A solver that uses the collective methods below works under both.
    """

    world: World
    split: Split
    shape: tuple[int, int]
    """(m, N) of the whole A."""
    rows: slice
    columns: slice
    """The place of this rank's block in the whole A."""
    block: Standardised
    """Its columns have norm 1 over all rows, but for those that carry no information, which are 0."""
    y: Array
    """Has mean square 1 over all rows, unless nothing is left to explain: then it is 0 and so is `y_unit`."""
    correlation: Array
    """A^H y, over all rows."""
    y_unit: float
    """A residual of 1 here is a residual of `y_unit` to the user."""
    x_unit: float
    """The same for x, at a column of typical norm."""
    given_y: Array
    """The user's y, which goes with `block.raw`."""
    means: tuple[Array, Any] | None
    """Of the columns and of y, if an intercept is fitted."""
    precision: float
    """The relative residual that rounding of the user's A and y can explain."""
    mean_kept: float = 1.0
    """The factor by which the means of y and of the columns were shrunk."""
    compact: Standardised | None = None
    """An 8-bit likeness of `block`, on all ranks or on none."""

    def zeros(self) -> Array:
        """A new x of zeros."""
        return np.zeros(self.block.shape[1], self.y.dtype)

    def forward(self, x: Array) -> Array:
        """A x. Collective."""
        return self.add_column_parts(self.block.forward(x))

    def adjoint(self, z: Array) -> Array:
        """A^H z. Collective."""
        return self.add_row_parts(self.block.adjoint(z))

    def residual_and_gradient(self, x: Array, y: Array) -> tuple[Array, Array]:
        """r = y - A x and A^H r, in one pass where the split allows. Collective."""
        if self.split == "rows":
            r, back = self.block.row_sweep(x, y)
            return r, self.world.sum(back)
        r = y - self.forward(x)
        return r, self.adjoint(r)

    def restricted(self, index: Array) -> Problem:
        """The problem with only those local columns in its block. `shape` stays that of the whole A."""
        return replace(self, block=self.block.columns(index), compact=None)

    def add_row_parts(self, part: Array) -> Array:
        """Completes an array that is a sum over this rank's rows. Collective."""
        return self.world.sum(part) if self.split == "rows" else part

    def add_column_parts(self, part: Array) -> Array:
        """Completes an array that is a sum over this rank's columns. Collective."""
        return self.world.sum(part) if self.split == "columns" else part

    def over_rows(self, scalars: Any) -> Array:
        """Completes scalars that are sums over this rank's rows. Collective.

        The answer is the same to the last bit on every rank, even on unlike processors, so it is safe to
        branch on.
        """
        return (self.world.sum if self.split == "rows" else self.world.broadcast)(np.asarray(scalars))

    def over_columns(self, scalars: Any) -> Array:
        """As `over_rows`, for sums over this rank's columns."""
        return (self.world.sum if self.split == "columns" else self.world.broadcast)(np.asarray(scalars))

    def to_user(self, x: Array) -> Array:
        """x in the units of the user's A and y."""
        return x * (self.block.scale * self.y_unit)

    def intercept(self, x: Array) -> Any:
        """The user's intercept that goes with x. Collective."""
        if self.means is None:
            return 0.0
        column_means, y_mean = self.means
        return (y_mean - self.over_columns(column_means @ self.to_user(x))).item()

    def true_residual(self, x: Array) -> float:
        """||y - A x - intercept|| for the user's own A and y. Collective."""
        fitted = self.add_column_parts(self.block.raw.forward(self.to_user(x)))
        return float(np.sqrt(self.over_rows(energy(self.given_y - fitted - self.intercept(x)))))
