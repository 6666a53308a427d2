"""The controls that all methods share: backing off with more damping, and learning the prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser
from mpiamp.problem.outcome import GaussianView
from mpiamp.problem.problem import Problem

AT_REST = 1e-24
"""A mean square, against 1 for y, that is all rounding error."""
CHANCE_GAIN = 8.0
"""Twice the log-likelihood that a learned prior, or the best of many fits, gains on pure noise only
rarely."""
_BETTER_MERIT = 0.98
"""A merit below this share of the least so far is progress. A smaller gain can be chance."""
_SHORTER_STEP = 0.9
"""So is a step below this share of the shortest so far. Steps scatter more than merits do."""
SMALLEST_VARIANCE = 1e-32
"""A floor for variances that is below rounding error, and yet safe to divide by."""
_LEAST_SPARE = 0.005
"""A fit that leaves less of the rows is an interpolation."""
_DOUBT = 10.0
"""Fitting tau^2 and the prior to the same data makes the posterior too sure. Simulations with 150 to 1,500
rows are calibrated if tau^2 is taken to be larger by this many parts in m."""


def no_worse(residual: float, y_norm: float) -> bool:
    """Whether a fit is as good as x = 0, within the 1% that a shrunken fit of pure noise can lose."""
    return residual <= 1.01 * y_norm


def gcv(square: float, spare: float, rows: int, doubt: float | None = None) -> float:
    """The generalised cross-validation score (Golub, Heath and Wahba), which estimates the error on new rows.

    `square` is the mean square residual, and `spare` the share of the rows that the degrees of freedom leave.
    That is lowered by its standard error, `doubt`, since the score is void for a fit that interpolates.
    """
    spare = min(max(spare, 0.0), 1.0)
    spare -= math.sqrt(2 * spare * (1 - spare) / rows) if doubt is None else doubt
    return square / spare**2 if spare > _LEAST_SPARE else math.inf


class Damping(NamedTuple):
    """When a method has failed, and how it backs off. The energies are against that of y."""

    first: float
    factor: float
    least: float
    least_if_tentative: float
    patience: float
    """Undamped iterations without progress that count as a stall."""
    growth: float
    """The merit may rise to this multiple of its best, ..."""
    ceiling: float
    """... and the residual's energy to this, ..."""
    ceiling_if_fixed: float
    """... or to this if the user has fixed the damping, so that there is no way back."""
    warm_up: int = 0
    """Iterations whose steps say nothing about convergence."""


@dataclass
class Backoff:
    """The damping in use, and the progress made with it."""

    damping: float
    idle: int = 0
    least_merit: float = math.inf
    least_step: float = math.inf

    def stalled(self, rule: Damping, merit: float, step: float, y_energy: float) -> bool:
        """Takes one more iteration into account."""
        self.idle += 1
        if merit < _BETTER_MERIT * self.least_merit or step < _SHORTER_STEP * self.least_step:
            self.idle, self.least_merit, self.least_step = (
                0,
                min(merit, self.least_merit),
                min(step, self.least_step),
            )
        return self.idle * self.damping > rule.patience and step**2 > AT_REST * y_energy

    def tighten(self, rule: Damping, least: float) -> bool:
        """Damps more, unless that would go below `least`."""
        if self.damping * rule.factor < least:
            return False
        self.damping, self.idle, self.least_step = self.damping * rule.factor, 0, math.inf
        return True


class Schedule(NamedTuple):
    """Of expectation-maximisation."""

    first_steps: int
    steps: int
    iterations: int
    """EM can creep for ever along directions that barely move x, so the prior is fixed after this many."""


class Prior:
    """A denoiser that learns. `total` completes its statistics over all of x, and may be collective.

    Entries outside the mask `alive` measure nothing, so they are kept out of what is learned. Ranks that all
    hold the whole of x may each learn from their `share` of it.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        schedule: Schedule,
        total: Callable[[Array], Array],
        alive: Array | None = None,
        share: slice = slice(None),
    ) -> None:
        self._share = share
        self.denoiser, self.schedule, self._total, self._alive = denoiser, schedule, total, alive
        self.learning = denoiser.learns

    def denoise(self, f: Array, tau2: float) -> tuple[Array, Array]:
        """eta(f; tau2), and its statistics over all of x."""
        if self._alive is None:
            x, statistics = self.denoiser.apply(f, tau2)
        else:
            x = np.zeros_like(f)
            x[self._alive], statistics = self.denoiser.apply(f[self._alive], tau2)
        return x, self._total(statistics)

    def learn(self, f: Array, tau2: float, steps: int, statistics: Array | None = None) -> None:
        """EM steps on f = x + noise of variance tau2, whose `statistics` may be known."""
        for _ in range(steps * self.learning):
            self.denoiser.learn(
                self.denoise(f[self._share], tau2)[1] if statistics is None else statistics, tau2
            )
            statistics = None


def gaussian_view(
    problem: Problem, denoiser: Denoiser, x: Array, f: Array, tau2: float, variance: float
) -> GaussianView:
    """For x = eta(f; tau2), where `variance` is tau2 times the sum of eta'. Collective.

    Its error is the posterior's variance if there is a posterior, and otherwise Stein's unbiased estimate.
    """
    posterior = denoiser.posterior(f, tau2 * (1 + _DOUBT / problem.shape[0]))
    if denoiser.bayesian:
        return GaussianView(float(variance), posterior)
    # Zero columns measure nothing, so their entries of f carry no noise.
    misfit, noise = problem.columns.total([energy(x - f), tau2 * np.count_nonzero(problem.block.scale)])
    return GaussianView(max(float(misfit + 2 * variance - noise), 0.0), posterior)
