"""The elastic net on a working set of columns, for every member of a cross-validation stack at once.

Member f minimises ||y - A x||^2 / 2 + sum of l1[f, j] |x_j| + l2 ||x||^2 / 2 on its own rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.kernels import native
from mpiamp.solvers.folds import Folds, Rows
from mpiamp.solvers.gram import WORKSPACE_BYTES, fold_grams

_ROUNDS = 40
_PROXIMAL_LIMIT = 400


class WorkingSet(ABC):
    """Making one is collective. Stacks here have one entry per local column of the set."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool) -> None:
        self.folds, self.problem, self.index, self.nonnegative = folds, folds.problem, index, nonnegative

    @abstractmethod
    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        """From x, where A^H (y - A x) is `gradient`, until that is optimal to `tolerance`. Collective."""


def gram_capacity(folds: Folds) -> int:
    """The most columns whose Gram matrices fit the workspace."""
    return math.isqrt(WORKSPACE_BYTES // ((folds.count + 3) * folds.problem.y.itemsize))


def working_set(folds: Folds, index: Array, nonnegative: bool, tick: Callable[[], None]) -> WorkingSet:
    """The faster kind that fits. `tick` is called on every rank during long work. Collective."""
    problem = folds.problem
    width = problem.over_columns(len(index))
    opaque = problem.world.sum(np.array(float(not problem.block.raw.explicit)))
    if width <= gram_capacity(folds) and not (opaque and math.prod(problem.shape) > 1 << 20):
        return ByCoordinates(folds, index, nonnegative)
    return ByProducts(folds, index, nonnegative, tick)


class ByCoordinates(WorkingSet):
    """Native coordinate descent on Gram matrices. The ranks share out the members."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool) -> None:
        super().__init__(folds, index, nonnegative)
        self._grams = fold_grams(folds, index)
        world = self.problem.world
        first = sum(world.share(len(index))[: world.rank]) if self.problem.split == "columns" else 0
        self._own = slice(first, first + len(index))

    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        world = self.problem.world
        if self.problem.split == "columns":
            x, gradient, l1 = (world.concatenate(stack.T).T for stack in (x, gradient, l1))
        x, gradient, l1 = (np.array(stack, order="C") for stack in (x, gradient, l1))
        for member, gram in enumerate(self._grams):
            if member % world.size == world.rank:
                native.descend(
                    gram, l1[member], l2, self.nonnegative, x[member], gradient[member], tolerance, _ROUNDS
                )
            else:
                x[member] = 0
        return world.sum(x)[:, self._own]


class ByProducts(WorkingSet):
    """FISTA with restarts. It needs only products with A, which the members share."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool, tick: Callable[[], None]) -> None:
        super().__init__(folds, index, nonnegative)
        self._tick = tick
        part = replace(self.problem, block=self.problem.block.columns(index), compact=None)
        self._rows = Rows(part, folds.stack.mask)
        self._y = self._rows.project(np.broadcast_to(self.problem.y, folds.stack.mask.shape))

    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        problem, rows = self._rows.problem, self._rows
        fitted = rows.forward(x)
        point, point_fitted, momentum, curvature = x, fitted, 1.0, 1.0
        for count in range(1, _PROXIMAL_LIMIT + 1):
            while True:
                new = self._shrink(curvature * point + gradient, l1) / (curvature + l2)
                new_fitted, move = rows.forward(new), new - point
                moved = problem.over_columns(np.vecdot(move, move).real)
                bent = problem.over_rows(np.sum(np.abs(new_fitted - point_fitted) ** 2, axis=1))
                # A step is taken only if the quadratic bound held along it, so none can diverge.
                if not np.any(bent > curvature * moved + 1e-20):
                    break
                curvature = 1.3 * float(np.max(bent / (moved + 1e-20)))
            loose = np.count_nonzero(np.abs(move) * curvature > tolerance)
            loose, against = problem.over_columns([loose, np.vdot(move, x - new).real])
            if not loose:
                return new
            previous = 1.0 if against > 0 else momentum
            momentum = (1 + math.sqrt(1 + 4 * previous**2)) / 2
            weight = (previous - 1) / momentum
            point, point_fitted = new + weight * (new - x), new_fitted + weight * (new_fitted - fitted)
            x, fitted = new, new_fitted
            gradient = problem.adjoint(self._y - point_fitted)
            if count % 10 == 0:
                self._tick()
        return x

    def _shrink(self, pull: Array, l1: Array) -> Array:
        if self.nonnegative:
            pull = np.maximum(pull.real, 0).astype(pull.dtype)
        return pull * np.maximum(1 - l1 / np.maximum(np.abs(pull), 1e-150), 0)
