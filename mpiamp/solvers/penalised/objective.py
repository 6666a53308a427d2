"""The lasso's objective, and the duality gap that bounds how far a point is from its minimum.

P(x) = loss(y - A x) + penalty * sum of weights_j |x_j|
D(z) = Re <y, z> - ||z||^2 / 2  for any z with |A^H z|_j <= penalty * weights_j

The loss is half the square, or Huber's. z is the loss's slope at r, scaled down until it is feasible.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.solvers.outliers import regression, winsorised
from mpiamp.solvers.penalised.proximal import Accelerated, Point, Shrink, magnitudes, soft_threshold

_DARING = 0.9
"""Each proximal step first tries this share of the last curvature, since sparse moves meet far less than the
largest one."""


class Standing(NamedTuple):
    """Of a point. The same on every rank."""

    value: float
    gap: float
    """Relative to the value."""
    norm: float
    """The sum of weights_j |x_j|."""
    dual_norm: float
    """The least penalty for which the slope is feasible."""
    drift: float
    """What the gradient on unpenalised columns could still gain, if they are not nearly dependent."""
    residual: float
    used: int
    """Columns with a nonzero."""


@dataclass(frozen=True)
class Objective:
    """In the problem's units. The methods are collective."""

    problem: Problem
    y: Array
    weights: Array
    nonnegative: bool
    penalty: float
    threshold: float = math.inf
    """Beyond this size a residual counts linearly."""
    last_offset: list[Array] = field(default_factory=list)
    """Where the search for the next one starts. Objectives that are made from each other share it."""

    @cached_property
    def l1(self) -> Array:
        return self.penalty * self.weights

    @property
    def squared(self) -> bool:
        return self.threshold == math.inf

    @property
    def shrink(self) -> Shrink:
        return soft_threshold(self.problem, self.l1, nonnegative=self.nonnegative)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal columns for the intercept and covariates whose rows the problem still has."""
        problem, fixed = self.problem, self.problem.fixed
        if fixed is not None and fixed.reduction is None and problem.means is None:
            return fixed.basis
        return np.full((problem.block.shape[0], int(problem.means is not None)), problem.shape[0] ** -0.5)

    def influence(self, r: Array) -> Array:
        """The slope of the loss."""
        return r if self.squared else winsorised(self.misfit(r), self.threshold)

    def misfit(self, r: Array) -> Array:
        """r, once the intercept and the covariates are fitted under the loss and not by least squares."""
        return r if self.squared else r - self.basis @ self.offset(r)

    def offset(self, r: Array) -> Array:
        """What Huber's loss adds to their coordinates."""
        last = self.last_offset[0] if self.last_offset else None
        self.last_offset[:] = [regression(self.problem, self.basis, r, self.threshold, last)]
        return self.last_offset[0]

    def at(self, x: Array, r: Array | None = None) -> Point:
        """Its g is minus the loss's gradient."""
        if r is None and self.squared:
            return Point(x, *self.problem.residual_and_gradient(x, self.y))
        r = self.y - self.problem.forward(x) if r is None else r
        return Point(x, r, self.problem.adjoint(self.influence(r)))

    def gradient_sizes(self, g: Array) -> Array:
        """The size of each column's gradient, in the directions that its sign allows. Not collective."""
        return magnitudes(self.problem, np.maximum(g.real, 0) if self.nonnegative else g)

    def dual_norm(self, g: Array) -> float:
        """The least penalty for which that gradient is feasible."""
        ratios = self.gradient_sizes(g) / np.where(self.l1 == 0, np.inf, self.weights)
        return max(self.problem.world.each(float(ratios.max(initial=0))))

    def stepper(self, start: Point, curvature: float) -> Accelerated:
        """Under Huber's loss the g of its points means nothing."""
        problem, whole = self.problem, lambda change: change.reshape(1, -1)
        if self.squared:
            evaluate = partial(problem.residual_and_gradient, y=self.y)
            return Accelerated(problem, evaluate, start, curvature, _DARING, whole)
        return Accelerated(
            *(problem, lambda x: (self.y - problem.forward(x), start.g), start, curvature, _DARING, whole),
            slope=lambda point: self.at(point.x, point.r).g,
        )

    def judge(self, point: Point) -> Standing:
        problem, x, z, free = self.problem, point.x, self.influence(point.r), self.l1 == 0
        size, dual_norm = magnitudes(problem, x), self.dual_norm(point.g)
        sums = [size @ self.weights, np.count_nonzero(size), np.vdot(x, point.g).real]
        loose = size[:0]
        if free.any():
            loose = np.where(size > 0, magnitudes(problem, point.g), self.gradient_sizes(point.g))[free]
        norm, used, along, slack, reach = problem.columns.total([*sums, energy(loose), energy(x)]).tolist()
        left, inner, square = problem.rows.total([energy(point.r), np.vdot(z, point.r).real, energy(z)])
        norm /= 1 + problem.block.paired
        value = float(inner - square / 2 + self.penalty * norm)
        share = self.penalty / max(self.penalty, dual_norm) if self.penalty else 1.0
        drift = math.sqrt(slack * (reach + problem.shape[0]))
        gap = value - share * (inner + along) + share**2 * square / 2
        gap = min(float(abs(gap) + drift) / value, 1.0) if value else 0.0
        if not self.squared and (clipped := float(square / 2 + self.penalty * norm)):
            # Gross outliers swell the value, and would hide any gap. Moved to the threshold, they leave the
            # minimiser as it is, so the gap of that problem must be small too.
            own = abs(clipped - share * (square + along) + share**2 * square / 2) + drift
            gap = max(gap, min(float(own) / clipped, 1.0))
        return Standing(value, gap, norm, dual_norm, drift, math.sqrt(left), int(used))
