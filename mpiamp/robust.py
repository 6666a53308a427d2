"""Fits y without its outliers: leave out the rows that are far off the fit, solve again, and repeat.

Each round is a whole solve, so every stage of `auto` serves, and its estimate of the error stays valid.
Everything is collective.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.problem.inputs import as_covariates
from mpiamp.problem.problem import Problem
from mpiamp.result import Result
from mpiamp.settings import Settings
from mpiamp.solvers.outliers import HUBER, robust_deviation, winsorised
from mpiamp.solvers.poisson import SCORING_ROUNDS, count_precisions

_HEAVY_TAILS = 4.5
"""The kurtosis of a residual that is worth a closer look. A Gaussian's is 3."""
_FAR, _GROSS = 4.0, 8.0
"""In robust deviations: a row is left out beyond the first. Gaussian noise has one such row in 16,000."""
_LEAST_ENERGY, _MOST_ROWS, _FEWEST_ROWS = 0.5, 0.35, 20
"""Untold, outliers must hold that share of the residual. They are never more than this share of the rows,
nor sought among fewer rows than that."""
_IN_RUNS = 0.75
"""If this share of them has another for a neighbour, they are a feature that the fit has missed."""
_CLEARER = 0.8
"""A fit has gained if the bulk of its residual is this much of what it was."""
_MOST_LOST = 0.2
"""Outliers may take this share of the energy of a column with them."""
_ROUNDS = 6


def suspect(result: Result, kurtosis: float, problem: Problem, settings: Settings) -> bool:
    """Whether a result whose residual has that kurtosis is worth a robust fit. Not collective."""
    if not (settings.method == "auto" and result.converged and kurtosis):
        return False
    # Weights state the noise of each row. Sums with and without a private row would give it away.
    free = settings.loss is None and settings.weights is None and not (settings.joint or problem.rows.secret)
    free = free and result.estimated_nmse is not None  # The residual of an interpolation is not noise.
    free = free and 2 * result.details.get("degrees_of_freedom", 0) < problem.shape[0]
    return settings.loss == "huber" or (free and kurtosis > _HEAVY_TAILS and problem.shape[0] >= _FEWEST_ROWS)


def check_huber(problem: Problem, settings: Settings) -> None:
    if (
        settings.method == "auto"
        and settings.loss == "huber"
        and (settings.weights is not None or problem.rows.secret)
    ):
        problem.world.refuse(
            "under the loss huber auto weighs the rows itself, so it takes neither weights nor private rows: "
            "choose the method lasso"
        )


@dataclass(frozen=True)
class Refitter:
    """For one right-hand side, with `y` and all vectors like it in the user's units."""

    problem: Problem
    settings: Settings
    y: Array
    product: Callable[[Array], Array]
    """With this rank's block of the user's A."""
    solve: Callable[..., list[Result]]
    """Takes y, and `settings` by name."""

    def improved(self, first: Result) -> Result:
        """The first result, unless a robust fit is asked for or is clearly due."""
        told, m = self.settings.loss == "huber", self.problem.shape[0]
        result, r, out = first, self._residual(first), np.zeros(len(self.y), bool)
        deviation = before = self._deviation(r)
        carriers = np.zeros_like(out)
        for round_ in range(_ROUNDS):
            # A row that was left out has not drawn the fit towards itself.
            unseen = max(deviation, math.sqrt(result.noise_variance or 0))
            far = self.problem.rows.agree(self._sizes(r, out) > _FAR * np.where(out, unseen, deviation))
            carriers |= self._carriers(first, far) & (not told)
            far &= ~carriers
            if not self._count(far != out) or self._count(far) > _MOST_ROWS * m:
                break
            if not (told or round_ or self._isolated_and_large(r, far)):
                break
            refit = self._solved(self.y, 1.0 - far)
            if not refit.converged:
                result = replace(result, status=refit.status)
                break
            result, r, out = refit, self._residual(refit), far
            deviation = self._deviation(r[~out])
            if not (told or self._has_paid(r, out, deviation, before)):
                return first
        # Where the rest leave x in doubt too, only gross errors are told from the tail of a skewed y.
        unseen = math.sqrt(result.details.get("held_out_mse", result.noise_variance or 0))
        if (
            not told
            and result.uncertain
            and self._count(self._sizes(r, out) > _GROSS * unseen) <= self._count(out) / 2
        ):
            return first
        if told and result.converged and result.estimated_nmse != 0:
            # One step of Huber's estimator from there, in which no row counts for more than the threshold.
            result = self._solved(self.y - r + winsorised(r, HUBER * deviation), None)
            r, result.details = (
                self._residual(result),
                result.details | {"huber_threshold": HUBER * deviation},
            )
        return self._described(result, r, out) if told or self._count(out) else result

    def for_counts(self, first: Result) -> Result:
        """Under the loss poisson: solves again with the weights that the last fit implies."""
        result, r = first, self._residual(first)
        for _ in range(SCORING_ROUNDS):
            if not (result.converged and self.problem.x_unit):
                break
            weights = count_precisions(self.problem, self.y - r + self.settings.background)
            r = self._residual(result := self._solved(self.y, weights))
        mean = self.problem.rows.total(np.sum(self.y + self.settings.background)) / self.problem.shape[0]
        return replace(
            result, residual_norm=self.problem.norm(r), noise_variance=float(mean), settings=first.settings
        )

    def _described(self, result: Result, r: Array, out: Array) -> Result:
        rows = self.problem.rows
        places = rows.gather_product(np.flatnonzero(out) + rows.own.start).tolist()
        note = (
            f"{len(places)} of the {rows.length} rows are far off the fit, and were left out as outliers. "
            'The loss "squared" keeps them.'
        )
        return replace(
            result,
            shape=self.problem.shape,
            residual_norm=self.problem.norm(r),
            settings=self.settings.as_record(),
            details=result.details | {"outliers": places},
            notes=result.notes + [note] * (self.settings.loss is None),
        )

    def _carriers(self, result: Result, far: Array) -> Array:
        """The rows of the rare effects that would lose much of their evidence with the `far` ones.

        Which of a few rows that disagree is the outlier, nothing can tell.
        """
        problem, found = self.problem, np.zeros(len(far))
        if result.support_probability is None:
            return found > 0
        likely = problem.columns.agree(np.flatnonzero(result.support_probability > 1 / 2))
        for _, columns in problem.block.column_stacks(likely):
            shares = squares(columns)
            found += (problem.rows.sum(shares @ far) > _MOST_LOST) @ (shares > _MOST_LOST / 2)
        return problem.columns.total(found) > 0

    def _isolated_and_large(self, r: Array, far: Array) -> bool:
        padded = np.pad(far, 1)
        sums = [energy(r[far]), energy(r), np.count_nonzero(far & (padded[:-2] | padded[2:])), far.sum()]
        own, whole, in_runs, count = self.problem.rows.total(sums)
        return bool(own > _LEAST_ENERGY * whole and in_runs < _IN_RUNS * count)

    def _has_paid(self, r: Array, out: Array, deviation: float, before: float) -> bool:
        """The rest must show a signal, or a rare class would pass for outliers. And the fit must be clearer,
        or the outliers stand apart, unlike the tail of a skewed y."""
        if not deviation < _CLEARER * self._deviation(self.y[~out]):
            return False
        gross = self._count(self._sizes(r, out) > _GROSS * deviation)
        return deviation < _CLEARER * before or gross > self._count(out) / 2

    def _solved(self, y: Array, weights: Array | None) -> Result:
        settings = replace(self.settings, loss="squared", weights=weights, background=None, checkpoint=None)
        return self.solve(y, settings=settings)[0]

    def _residual(self, result: Result) -> Array:
        r: Array = self.y - self.problem.columns.sum(self.product(result.x)) - result.intercept
        if result.covariate_effects is None:
            return r
        return r - as_covariates(self.settings.covariates, len(r)) @ result.covariate_effects

    def _sizes(self, r: Array, out: Array) -> Array:
        """Outliers shift a fitted intercept, and with it all other residuals."""
        centre = np.median(self.problem.rows.gather_product(r[~out]))
        return np.abs(r - centre * self.settings.intercept)

    def _deviation(self, r: Array) -> float:
        return (
            robust_deviation(self.problem, r / self.problem.y_unit, self.settings.intercept)
            * self.problem.y_unit
        )

    def _count(self, mask: Array) -> int:
        return int(self.problem.rows.total(np.count_nonzero(mask)))
