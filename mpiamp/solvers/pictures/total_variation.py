"""Isotropic total variation, at a given penalty or within a residual, by ADMM. Everything is collective.

D takes the difference to the next pixel along each axis, and 0 at the last. Under `nonnegative` it has one
more plane, the picture itself. With t = z + w for a copy z of D x and its scaled multiplier w, a step is

    z = shrink(t, penalty / rho),   x = argmin ||y - A x||^2 + rho ||D x - 2 z + t||^2,   t += D x - z.

Within a residual sigma, y - A x is split off in the same way, and the penalty only sets the pace.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import fft

from mpiamp.arrays import Array, energy, squares
from mpiamp.problem.outcome import Outcome, Stationary
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeY
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.driver import drive
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.penalised.lasso import Lasso
from mpiamp.solvers.pictures.quadratic import Descent, LeastSquares, Penalty, Point, laplacian_spectrum

INNER_STEPS = 12
"""The most steps of conjugate gradients for one x. One is usually enough."""
INEXACTNESS = 6.0
"""They end once the energy of one is below this multiple of that of the last change in t."""
GROWTH = 1.3
"""In exact ADMM that change never grows. If it does by this factor, the multiple is halved."""
RECOVERY = 2.0
"""Each iteration lets the multiple rise again by this factor."""
STEPS = 20
"""Of ADMM in an iteration. The duality gap costs about as much as three of them."""
THRESHOLD = 0.9
"""rho is kept where the threshold is this multiple of the mean size of the picture's gradient."""
NONNEGATIVE_THRESHOLD = 0.2
"""The same under `nonnegative`, which only a larger rho enforces quickly."""
PACE = 0.7
"""In an iteration it goes this share of its way there, on a logarithmic scale."""
MOST_CHANGE = 5.0
"""Neither it nor the penalty changes by more than this factor at a time."""
FIRST_GRADIENT = 0.3
"""A guess at that mean size, as a share of the deviation of the picture."""
FIRST_RHO = 0.05
"""The first rho is at least this, so that the pixels that A does not measure are soon filled in."""
LEAST_RHO = 0.015
"""Under `nonnegative`. Below it, x lags so far behind along what A misses that ADMM can diverge."""
LEAST_SIGMA = 0.01
"""A sigma below this share of ||y|| is met to the accuracy, and at the pace, that this one would be."""
RESIDUAL_SHARE = 0.1
"""The residual exceeds sigma by at most this share of the tolerance."""
_TINY = 1e-100
"""Keeps a constant picture, or an exact fit, from dividing by 0."""
REPAIRS = 4
"""Alternating projections that bring the multiplier towards a feasible point of the dual."""
DEFAULT_GAP = 5e-3
"""Unless `tol` is given. The objective is then typically within a fiftieth of this from its minimum."""


@dataclass(frozen=True)
class VariationIterate(Iterate):
    picture: Array
    fit: LikeY
    split: Array
    """t."""
    misfit: LikeY
    """The same for the residual."""
    penalty: float
    rho: float
    gap: float = 1.0
    inexactness: float = INEXACTNESS


class TotalVariation(Iteration[VariationIterate]):
    name, limit = "lasso", 500

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._system = system = LeastSquares(problem, settings)
        self._y, self._axes = system.problem.y, len(system.shape)
        self.y_norm = problem.norm(self._y)
        self._threshold = NONNEGATIVE_THRESHOLD if settings.nonnegative else THRESHOLD
        self._sigma = (settings.sigma or 0) / problem.y_unit
        self._constant_fit = system.forward(system.zeros() + 1)
        self._constant_back = system.adjoint(self._constant_fit)
        self._spectrum = laplacian_spectrum([np.arange(side) / (2 * side) for side in system.shape])
        self._spectrum.flat[0] = math.inf

    def first(self) -> VariationIterate:
        """At the start, or else at the best constant picture."""
        system, settings, problem = self._system, self.settings, self.problem
        picture = system.zeros() + self._level(system.adjoint(self._y))
        picture = np.maximum(picture, 0) if settings.nonnegative else picture
        residual = problem.norm(self._y - system.forward(picture))
        self._is_flat = settings.sigma is not None and residual <= self._sigma
        if settings.start is not None and not self._is_flat:
            picture = system.picture(problem.from_user(np.asarray(settings.start)))
        size = FIRST_GRADIENT * (residual or 1) / math.sqrt(system.size)
        penalty = FIRST_RHO * self._threshold * size
        if settings.sigma is None:
            assert isinstance(settings.penalty, float | int)
            penalty = settings.penalty * system.unit / problem.y_unit**2
        return VariationIterate(
            *(system.x(picture), residual, math.inf, math.inf, picture, system.forward(picture)),
            *(
                self._differences(picture),
                0 * self._y,
                penalty,
                max(penalty / (self._threshold * size), FIRST_RHO),
            ),
        )

    def advance(self, old: VariationIterate, damping: float) -> VariationIterate:
        if self._is_flat:
            return replace(old, step=0.0, gap=0.0)
        system, t, misfit, constrained = (
            self._system,
            old.split.copy(),
            old.misfit,
            self.settings.sigma is not None,
        )
        descent, y = Descent(system, self._penalty(old.rho), Point(old.picture, old.fit)), self._y
        moved, least, inexactness = math.inf, math.inf, min(RECOVERY * old.inexactness, INEXACTNESS)
        for _ in range(STEPS):
            w = self._clipped(t, old.penalty / old.rho)
            t -= w
            if constrained:
                allowed = self._within_sigma(misfit)
                y = self._y - 2 * allowed + misfit
            point = descent.towards(y, old.rho * self._divergence(t - w), INNER_STEPS, inexactness * moved)
            z, t = t, self._differences(point.picture)
            moved = system.world.settled(old.rho * energy(t - z))
            t += w
            if moved > GROWTH * least:
                inexactness, least = inexactness / 2, moved
            least = min(least, moved)
            if constrained:
                misfit = misfit + self._y - point.fit - allowed

        picture = np.maximum(point.picture, 0) if self.settings.nonnegative else point.picture
        residual = self.problem.norm(self._y - system.forward(picture))
        variation = system.world.settled(float(self._sizes(self._differences(picture)).sum())) + _TINY
        along, square, norm = self._dual(y - point.fit, old.rho * w, old.penalty)
        penalty, miss = old.penalty, 0.0
        if constrained:
            gap = abs(1 - (along - self._sigma * math.sqrt(square)) / norm / variation)
            miss = (residual - self._sigma) / max(self._sigma, LEAST_SIGMA * self.y_norm) / RESIDUAL_SHARE
            # The steps are best balanced at the penalty that would give this very picture.
            change = _bounded(math.sqrt(max(self._sigma, LEAST_SIGMA * self.y_norm) / math.sqrt(square)))
            penalty, misfit = change * penalty, change * misfit + (1 - change) * self._within_sigma(misfit)
        else:
            scale = min(penalty / norm, max(along, 0) / square)
            gap = 1 - (scale * along - scale**2 * square / 2) / (residual**2 / 2 + penalty * variation)
        threshold = old.penalty / old.rho
        change = _bounded((self._threshold * variation / system.size / threshold) ** PACE)
        if self.settings.nonnegative:
            change = min(change, max(penalty / threshold / LEAST_RHO, 1))
        t += (change - 1) * self._clipped(t, threshold)
        step, rho = max(gap, miss), penalty / (change * threshold)
        return VariationIterate(
            system.x(picture), residual, step, step, *point, t, misfit, penalty, rho, gap, inexactness
        )

    def yardstick(self, now: VariationIterate) -> float:
        return 1.0 if self.settings.tol_is_given else DEFAULT_GAP / self.settings.tol

    def outcome(self, now: VariationIterate, status: Status) -> Outcome:
        penalty = now.penalty * self.problem.y_unit**2 / self._system.unit
        if self.settings.sigma is not None:
            penalty *= self._sigma / (max(self.problem.norm(now.misfit) - self._sigma, 0) or math.inf)
        details = {"penalty": penalty, "duality_gap": now.gap}
        return Outcome(self.name, status, now.x, Stationary(), details=details, residual=now.residual)

    def _dual(self, r: Array, p: Array, penalty: float) -> tuple[float, float, float]:
        """For r without what a constant picture would fit: <y, r>, ||r||^2, and the largest size of a p with
        D^H p = A^H r. Under `nonnegative`, that of a p with D^H p >= A^H r."""
        system, axes = self._system, self._axes
        target = system.adjoint(r) - (p[axes].ravel() if len(p) > axes else 0)
        level = self._level(target)
        r, target, p = r - level * self._constant_fit, target - level * self._constant_back, p[:axes]
        for _ in range(REPAIRS):
            p = self._clipped(p, penalty)
            lack = fft.dctn((target - self._divergence(p)).reshape(system.shape), norm="ortho")
            p = p + self._differences(fft.idctn(lack / self._spectrum, norm="ortho"))[:axes]
        along, square = self.problem.rows.total([np.vdot(self._y, r).real, energy(r)]).tolist()
        return along, square + _TINY, system.world.settled(float(self._sizes(p).max())) + _TINY

    def _penalty(self, rho: float) -> Penalty:
        """rho D^H D. Each rank takes all differences along some of the axes."""
        system, shape = self._system, self._system.shape
        weights = np.full((self._axes, *shape), rho, np.float32)
        for axis, plane in enumerate(weights):
            plane.swapaxes(0, axis)[-1] = 0
        own = slice(system.world.rank, None, system.world.size)
        lags = np.array([math.prod(shape[axis + 1 :]) for axis in range(self._axes)])
        degrees = np.full(system.size, 2 * self._axes * rho)
        weights = weights.reshape(self._axes, -1)
        return Penalty(
            weights[own].copy(), lags[own].copy(), slice(None), degrees, rho * self.settings.nonnegative
        )

    def _differences(self, picture: Array) -> Array:
        """D x."""
        picture = picture.reshape(self._system.shape)
        planes = np.zeros((self._axes + self.settings.nonnegative, *picture.shape), picture.dtype)
        for axis in range(self._axes):
            lines = picture.swapaxes(0, axis)
            np.subtract(lines[1:], lines[:-1], out=planes[axis].swapaxes(0, axis)[:-1])
        planes[self._axes :] = picture
        return planes

    def _divergence(self, planes: Array) -> Array:
        """D^H of planes that are 0 at the last pixel of their axis, as all here are."""
        total = planes[self._axes :].sum(axis=0) - planes[: self._axes].sum(axis=0)
        for axis in range(self._axes):
            total.swapaxes(0, axis)[1:] += planes[axis].swapaxes(0, axis)[:-1]
        return np.asarray(total.ravel())

    def _sizes(self, planes: Array) -> Array:
        return np.asarray(np.sqrt(squares(planes[: self._axes]).sum(axis=0)))

    def _clipped(self, planes: Array, radius: float) -> Array:
        """What shrinking takes away: the projection on the multipliers that are allowed."""
        clipped = planes * (radius / np.maximum(self._sizes(planes), radius))
        if len(planes) > self._axes:
            clipped[-1] = np.minimum(planes[-1], 0)
        return np.asarray(clipped)

    def _within_sigma(self, r: Array) -> Array:
        return r * min(self._sigma / (self.problem.norm(r) or 1), 1)

    def _level(self, back: Array) -> Array:
        """The constant picture that best fits an r, from A^H r."""
        return np.asarray(back.sum() / (self._constant_back.sum().real or math.inf))


def solve(monitors: Sequence[Monitor]) -> list[Outcome]:
    """A path has a monitor for each penalty. At a penalty of 0 the norm does not matter."""
    given = monitors[0].settings.penalty
    penalties = given if isinstance(given, list) else [given] * len(monitors)
    return drive(
        [
            (
                each,
                partial(
                    Lasso if own == 0 else TotalVariation, each.problem, replace(each.settings, penalty=own)
                ),
            )
            for each, own in zip(monitors, penalties, strict=True)
        ]
    )


def _bounded(factor: float) -> float:
    return min(max(factor, 1 / MOST_CHANGE), MOST_CHANGE)
