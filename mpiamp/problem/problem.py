"""The distributed problem that solvers see: unit columns, no dominant mean, and y of unit power."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.operators.standardised import Scaled, Standardised
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis
from mpiamp.problem.fixed import Fixed
from mpiamp.problem.watch import Watch
from mpiamp.result import Split

T = TypeVar("T")

_LARGEST_MEAN = 1e9
"""The energy of the column means up to which a Gram matrix still resolves everything else."""
_THIN_FROM = 1 << 22
"""Entries below which dense work is quick, however sparse A is."""
LARGE_FROM = 1 << 20
"""Entries above which an operator is not worth writing out."""
_LEAST_NOISE = 1e-24
"""A variance that is all rounding error, beside a y of unit power."""
_COVER = 8
"""Enough columns that several are in use even if a sign constraint silences half of them."""


@dataclass(frozen=True)
class Problem:
    """One rank's view of y = A x + noise after standardisation; `standardise` makes it.

    Vectors like y have an entry for each of `rows.own`, and vectors like x for each of `columns.own`. A
    solver that uses the collective methods here and on the two axes works under either split.
    """

    world: World
    """Guarded if the rows are private."""
    split: Split
    shape: tuple[int, int]
    """(m, N) of the whole A."""
    rows: Axis
    columns: Axis
    watch: Watch

    block: Standardised
    """Its columns have norm 1 over all rows, but for those that carry no information, which are 0."""
    compact: Scaled | None
    """An 8-bit copy of `block`, on all ranks or on none."""
    explicit: bool
    """False if any rank knows its block only by its products."""
    stored_bytes: int
    """Of all blocks."""
    row_energy: float | None
    """c, if the user's A is known to satisfy A A^H = c I. Its columns are then scaled alike."""
    mean_kept: float
    """The factor by which the means of y and of the columns were shrunk."""

    y: Array
    """Has mean square 1 over all rows, unless nothing is left to explain: then it is 0 and so is `y_unit`.
    Under `joint` it is a stack, and so is x."""
    correlation: Array
    """A^H y, over all rows."""
    y_unit: float
    """A residual of 1 here is a residual of `y_unit` to the user."""
    x_unit: float
    """The same for x, at a column of typical norm."""
    given_y: Array
    """The user's y."""
    means: tuple[Array, Any] | None
    """Of the columns and of y, if an intercept is fitted."""
    column_means: Array
    """The user's."""
    precision: float
    """The relative residual that rounding of the user's A and y can explain."""

    fixed: Fixed | None = None
    """Set if there are absent or repeated rows, weights, covariates or classes. "The user's" A and y above
    are then the adjusted ones, and `shape[0]` is the number of rows that the covariates leave."""
    on_device: bool = False
    """Whether any rank's entries lie outside the host's memory."""
    in_file: bool = False
    """Whether any rank's entries stay in their file."""
    spare_bytes: float = math.inf
    """The most that a memory budget leaves any rank for Gram matrices."""
    workspace_bytes: int = 128 << 20
    """What Gram matrices and their factors may take on a rank, whatever the size of its block."""
    memo: dict[Callable[[Problem], Any], Any] = field(default_factory=dict)
    """The values of `once`. All right-hand sides share it, and every other view of A has its own."""

    @property
    def private(self) -> bool:
        """Whether only products with A may leave a rank."""
        return self.block.sealed

    @property
    def has_fixed_effects(self) -> bool:
        """Whether an intercept or covariates are fitted."""
        return self.means is not None or (self.fixed is not None and self.fixed.basis.shape[1] > 0)

    @property
    def thin(self) -> bool:
        """Whether A is large and so sparse that products with it cost little beside dense work."""
        entries = math.prod(self.shape)
        return self.explicit and entries > _THIN_FROM and self.stored_bytes < entries / 4

    @property
    def large_operator(self) -> bool:
        """Whether A is known by its products, and too large to write out."""
        return not self.explicit and math.prod(self.shape) > LARGE_FROM

    def once(self, find: Callable[[Problem], T]) -> T:
        """find(self), which may be collective, and must depend on A alone.

        Its value must not refer to the problem: that cycle would keep A in memory after the solve.
        """
        if find not in self.memo:
            self.memo[find] = find(self)
        found: T = self.memo[find]
        return found

    def zeros(self) -> Array:
        """A new x of zeros."""
        return np.zeros((*self.y.shape[:-1], self.block.shape[1]), self.y.dtype)

    def cover(self) -> Array:
        """A few local columns for a sparse method to keep in use, if the columns are private.

        With one nonzero in a rank's part of x, A x would be that column.
        """
        live = np.flatnonzero(self.block.scale) if self.columns.secret else np.empty(0, np.int64)
        return live[:: max(len(live) // _COVER, 1)][:_COVER]

    def covered(self, index: Array) -> Array:
        """Local columns to fit: alike on the ranks that share them, and never just one or two of a private
        rank's."""
        index = self.columns.agree(np.asarray(index, np.int64))
        few = self.columns.secret and len(index) in (1, 2)
        return np.concatenate([index, np.setdiff1d(self.cover(), index)]) if few else index

    def forward(self, x: Array) -> Array:
        """A x. Collective."""
        return self.columns.sum(self.block.forward(x))

    def adjoint(self, z: Array) -> Array:
        """A^H z. Collective."""
        return self.rows.sum(self.block.adjoint(z))

    def residual_and_gradient(self, x: Array, y: Array) -> tuple[Array, Array]:
        """r = y - A x and A^H r, in one pass where the split allows. Collective."""
        if self.split == "rows":
            r, back = self.block.row_sweep(x, y)
            return r, self.world.sum(back)
        r = y - self.forward(x)
        return r, self.adjoint(r)

    def norm(self, z: Array) -> float:
        """Of a vector like y. Collective."""
        return math.sqrt(self.rows.total(energy(z)))

    def kurtosis(self, z: Array) -> float:
        """Of the entries of a vector like y, or of a stack. It is 3 if they are real and Gaussian.
        Collective."""
        sizes = squares(z)
        second, fourth, count = self.rows.total([sizes.sum(), energy(sizes), sizes.size]).tolist()
        return float(count * fourth / second / second) if fourth else 0.0

    def residual(self, x: Array) -> float:
        """||y - A x||. Collective."""
        return self.norm(self.y - self.forward(x))

    def roughly(self) -> Problem:
        """For products alone, and on the compact copy if there is one."""
        return self if self.compact is None else replace(self, block=cast(Standardised, self.compact))

    def restricted(self, index: Array) -> Problem:
        """The problem with only those local columns in its block. `shape` stays that of the whole A."""
        return self.on(self.block.columns(index))

    def on(self, part: Standardised, **changes: Any) -> Problem:
        """The same, given the block of those columns. On small problems `replace` would be felt."""
        problem = object.__new__(Problem)
        vars(problem).update(vars(self), block=part, compact=None, **{"memo": {}} | changes)
        return problem

    def rescaled(self, scale: Array) -> Problem:
        """The problem with other factors on its columns."""
        own = self.block.scale
        correlation = self.correlation * np.divide(scale, own, np.ones_like(own), where=own > 0)
        block = self.block.restandardised(scale, self.block.shift)
        return replace(self, block=block, correlation=correlation, memo={})

    def given_norms(self) -> Array:
        """Of the user's columns, about their means if an intercept is fitted. An operator's are estimates."""
        scale, shift, kept = self.block.scale, self.block.shift, self.mean_kept
        norms: Array = np.divide(1, scale, np.zeros_like(scale), where=scale > 0)
        if shift is None or self.means is not None:
            return norms
        return np.sqrt(norms**2 + self.shape[0] * np.abs(shift) ** 2 * (1 + kept) / (1 - kept))

    def in_given_units(self) -> Problem:
        """The problem with one factor on all columns, whose mean square norm is then 1. Collective."""
        live = self.block.scale > 0
        count, total = self.columns.total([live.sum(), energy(1 / self.block.scale[live])])
        return replace(self.rescaled(live * math.sqrt(count / (total or 1))), compact=None)

    def with_column_means(self, largest: float = _LARGEST_MEAN) -> Problem:
        """The problem with the column means that were shrunk for AMP's sake put back. Collective.

        Shrinking mixes the rows, so that none can be held out, and lets a fit neglect the mean of y. The
        units stay, so y may now have a mean square above 1.
        """
        block, m = self.block, self.shape[0]
        if block.shift is None or self.means is not None:
            return self
        mean = block.shift / (1 - self.mean_kept)
        removed = 1 - min(1, math.sqrt(largest / (m * self.columns.total(energy(mean * block.scale)))))
        y = self.given_y - removed * self.rows.sum(np.asarray(self.given_y.sum(-1, keepdims=True))) / m
        block = block.restandardised(block.scale, removed * mean if removed else None)
        memo = self.once(_memo_with_means) if largest == _LARGEST_MEAN else {}
        return self.on(block, y=y / self.y_unit, mean_kept=1 - removed, memo=memo)

    def on_observed_rows(self) -> Problem:
        """The problem on the m observed rows, where this one has the m - k that the covariates leave.
        Collective.

        Its block is R A - U S in the terms of `Fixed`, and its y is orthogonal to U. The units of x and y
        stay, and so does the norm of every residual. Its rows hold the evidence of only m - k.
        """
        if (fixed := self.fixed) is None or fixed.reduction is None:
            return self
        y = fixed.reduction.expand(self.given_y)
        return replace(
            self,
            shape=(fixed.rows.length, self.shape[1]),
            rows=fixed.rows,
            block=Standardised(fixed.projected, self.block.scale, None, self.private),
            mean_kept=1.0,
            y=y / (self.y_unit or 1),
            given_y=y,
            fixed=replace(fixed, reduction=None),
            memo={},
        )

    def to_user(self, x: Array) -> Array:
        """x in the units of the user's A and y."""
        return x * (self.block.scale * self.y_unit)

    def from_user(self, x: Array) -> Array:
        """The inverse. Columns that carry no information get 0."""
        unit = self.block.scale * self.y_unit
        return np.divide(x, unit, self.zeros(), where=unit > 0)

    def user_weights(self) -> Array:
        """What the square of each entry of x counts for in the user's units, about 1 on a typical column."""
        return np.square(self.block.scale * (self.y_unit / self.x_unit if self.x_unit else 1))

    def relative_error(self, squares: Array, x: Array, unseen: bool = True, least: float = 0.0) -> float:
        """The sum of an error's squares over the energy of the true x, in the user's units. Collective.

        That energy is the one of x, and of the error too if it is `unseen` in x, but no less than `least`.
        """
        weights = self.user_weights()
        error, size = self.columns.total([(squares @ weights).sum(), np.vdot(x, x * weights).real]).tolist()
        size = max(size + error * (unseen or not size), least)
        return float(error / size) if size else 1.0

    def least_noise(self, given: float | None) -> float:
        """The noise variance that the user has stated, or else one that is safe to divide by."""
        return max((given or 0) / self.y_unit**2, _LEAST_NOISE)

    def intercept(self, x: Array) -> Any:
        """The user's intercept that goes with x. Collective."""
        if self.means is None:
            return 0.0
        column_means, y_mean = self.means
        return (y_mean - self.columns.total(column_means @ self.to_user(x))).item()

    def fixed_effects(self, x: Array, coordinates: list[float] | None) -> Array:
        """The intercept and then the covariates' effects that go with x: by least squares, unless the method
        has found their coordinates. Collective."""
        assert self.fixed is not None
        along = self.columns.total(self.fixed.loadings @ self.to_user(x))
        effects: Array = self.fixed.to_basis @ (
            (self.fixed.coordinates if coordinates is None else coordinates) - along
        )
        effects[0] += self.fixed.log_odds
        return effects

    def true_residual(self, x: Array) -> float:
        """||y - A x - intercept|| for the user's own A and y. Collective."""
        return self.norm(true_residuals([self], [x])[0])


def _memo_with_means(problem: Problem) -> dict[Any, Any]:
    """Shared by the views that `with_column_means` makes for each right-hand side and engine."""
    return {}


def true_residuals(problems: list[Problem], estimates: list[Array]) -> list[Array]:
    """The vectors of `true_residual` for right-hand sides of one block, in one pass. Collective."""
    first, pairs = problems[0], list(zip(problems, estimates, strict=True))
    fitted = first.columns.sum(first.block.given_forward(np.array([each.to_user(x) for each, x in pairs])))
    return [each.given_y - own - each.intercept(x) for (each, x), own in zip(pairs, fitted, strict=True)]
