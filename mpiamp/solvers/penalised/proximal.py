"""Accelerated proximal gradient steps (FISTA, with restarts), for every method that needs only products.

The residual and the gradient are linear in x. So they are extrapolated along with x, and a step costs one
fused sweep.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.cg import steps_per_check
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY

_COVER_RIDGE = 10.0
"""Near zero the columns of `Problem.cover` have this ridge penalty in place of the l1 one, and so stay in
use."""
_MARGIN = 1.3
"""A step that was too long is taken again, for this multiple of the curvature that it met."""
_RETRIES = 60
"""So many tries are never needed with a true adjoint, and end the search with a wrong one."""
_ROUNDING = 1e-14
"""The rounding error of a product, relative to y, which must not be taken for curvature."""

Shrink = Callable[[Array, float], Array]
"""From (b, c) to the x that minimises c ||x||^2 / 2 - Re <b, x> + its penalty."""


@dataclass(frozen=True)
class Point:
    """A vector or a stack, with r = y - A x and g = A^H r."""

    x: LikeX
    r: LikeY
    g: LikeX

    def beyond(self, earlier: Point, weight: float) -> Point:
        """Further along the line from there to here."""
        pairs = (self.x, earlier.x), (self.r, earlier.r), (self.g, earlier.g)
        return Point(*(_extrapolated(own, other, weight) for own, other in pairs)) if weight else self


def _extrapolated(own: Array, other: Array, weight: float) -> Array:
    ahead: Array = own - other
    ahead *= weight
    ahead += own
    return ahead


def magnitudes(problem: Problem, x: Array) -> Array:
    """For each column, the size of what is penalised as one: the entries of all sides of a joint problem, and
    both parts of a complex unknown. Axes before those of `problem.y` are kept."""
    if problem.y.ndim == 1 and not problem.block.paired:
        return np.abs(x)
    squares = np.abs(x) ** 2
    if problem.y.ndim == 2:
        squares = squares.sum(axis=-2, keepdims=x.ndim > 2)
    if problem.block.paired:
        squares = np.repeat(squares[..., 0::2] + squares[..., 1::2], 2, axis=-1)
    return np.sqrt(squares)


def soft_threshold(
    problem: Problem,
    l1: Array,
    l2: Array | float = 0.0,
    nonnegative: bool = False,
    cover: Array | None = None,
) -> Shrink:
    """For the penalty l1 |x| + l2 |x|^2 / 2. Columns in the mask `cover` never become zero."""
    covered = cover is not None and cover.any()
    if problem.y.ndim == 1 and problem.y.dtype.kind != "c" and not (covered or problem.block.paired):
        return partial(_real_threshold, -np.inf if nonnegative else -l1, l1, l2)

    def shrink(b: Array, curvature: float) -> Array:
        if nonnegative:
            b = np.maximum(b.real, 0).astype(b.dtype, copy=False)
        least = cover / (1 + _COVER_RIDGE / curvature) if covered and cover is not None else 0
        kept = np.maximum(1 - l1 / np.maximum(magnitudes(problem, b), 1e-150), least)
        kept /= curvature + l2
        return b * kept

    return shrink


def _real_threshold(low: Array | float, high: Array, l2: Array | float, b: Array, curvature: float) -> Array:
    """The common case, in half as many passes."""
    x: Array = np.minimum(b, high)
    np.subtract(b, np.maximum(x, low, out=x), out=x)
    x *= 1 / (curvature + l2)
    return x


@dataclass
class Accelerated:
    """Minimises ||r||^2 / 2 plus a penalty, which may change from step to step. Steps are collective."""

    problem: Problem
    evaluate: Callable[[Array], tuple[Array, Array]]
    """From x to r and g."""
    now: Point
    curvature: float = 1.0
    daring: float = 1.0
    """Each step first tries this multiple of the last one's curvature."""
    directions: Callable[[Array], Array] = np.atleast_2d
    """From a change of x or r to the rows along each of which the step must be safe."""
    slope: Callable[[Point], Array] = lambda point: point.g
    """Minus the gradient, for a loss that bends less than the square."""

    def __post_init__(self) -> None:
        self._ahead, self._momentum, self.steps = self.now, 1.0, 0
        self._steps_per_check = steps_per_check(self.problem, self.problem.columns.length)

    def step(self, shrink: Shrink, tolerance: float = math.inf) -> Array:
        """Returns how far the point that it started from was from optimal, as a gradient."""
        problem, ahead, slope = self.problem, self._ahead, self.slope(self._ahead)
        curvature = self.curvature * self.daring
        # An operator may compute in single precision. Sums over stored entries are in double.
        rounding = (_ROUNDING if problem.explicit else problem.precision / 8) ** 2 * problem.shape[0]
        for _ in range(_RETRIES):
            b = curvature * ahead.x
            b += slope
            x = shrink(b, curvature)
            new, move = Point(x, *self.evaluate(x)), x - ahead.x
            unsettled = tolerance < math.inf and np.count_nonzero(np.abs(move) * curvature > tolerance)
            sums = [*self._energies(move), np.vdot(move, self.now.x - x).real, unsettled]
            *moved, against, self._unsettled = problem.columns.total(sums)
            # A step is taken only if the quadratic bound held along it, so none can diverge.
            images = problem.rows.total(self._energies(new.r - ahead.r))
            met = float(np.max((images - rounding) / (np.array(moved) + 1e-300)))
            if not met > curvature:
                break
            curvature = _MARGIN * met
        self.curvature = (
            curvature if _MARGIN * met < curvature and any(moved) else max(curvature, self.curvature)
        )
        previous = 1.0 if against > 0 else self._momentum
        self._momentum = (1 + math.sqrt(1 + 4 * previous**2)) / 2
        self._ahead, self.now = new.beyond(self.now, (previous - 1) / self._momentum), new
        move *= curvature
        self.steps += 1
        return move

    def settle(self, shrink: Shrink, tolerance: float, limit: int) -> Array:
        """x, after steps until no entry of the gradient is further than `tolerance` from optimal."""
        for _ in range(limit):
            self.step(shrink, tolerance)
            if not self._unsettled:
                break
            if self.steps % self._steps_per_check == 0:
                self.problem.watch.check()
        return self.now.x

    def _energies(self, change: Array) -> Array:
        rows = self.directions(change)
        return np.asarray(np.vecdot(rows, rows).real)
