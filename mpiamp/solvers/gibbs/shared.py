"""Right-hand sides that share their support. An iteration is one side's whole chain.

Each side is first sampled alone. It is then sampled again, with each column's prior variance in proportion
to the mean square effect that the other sides found there. A side's own first answer does not enter its
prior, so nothing is counted twice.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.driver import Course
from mpiamp.solvers.gibbs.sampler import Gibbs
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.lockstep import serve

_LEAST_SHARE = 1e-3
"""Of the mean prior variance. No column is ruled out, since the support may be shared only in part."""


class SharedGibbs(Iteration[Iterate]):
    name = "gibbs"

    def __init__(self, problem: Problem, settings: Settings, tentative: bool = False) -> None:
        super().__init__(problem, settings, tentative)
        self.limit, self.y_norm = 2 * len(problem.y), problem.norm(problem.y)
        self._found: dict[int, Outcome] = {}
        """Each side's latest."""
        self._squares = problem.zeros()
        """The mean square effects of the first round."""
        self._probability = np.zeros(problem.block.shape[1])
        """The highest that any side gave in that round."""

    def first(self) -> Iterate:
        return Iterate(self.problem.zeros(), self.y_norm, math.inf, math.inf)

    def advance(self, old: Iterate, damping: float) -> Iterate:
        problem, (again, side) = self.problem, divmod(self.count, len(self._squares))
        own = replace(
            problem, y=problem.y[side], correlation=problem.correlation[side], given_y=problem.given_y[side]
        )
        factors = self._factors(side) if again else np.ones(len(own.correlation))
        if again:
            own = own.rescaled(problem.block.scale * factors).afresh()
        course = Course(Gibbs(own, self.settings, self.tentative))
        while course.verdict is None and course.iteration.count < Gibbs.limit:
            problem.watch.check()
            serve([course.advance()])
        found = course.outcome(course.verdict or "max-iterations")
        if found.posterior is None:
            return replace(old, residual=math.inf)
        x, variance = old.x.copy(), found.posterior.variance * factors**2
        x[side] = found.x * factors
        self._found[side] = replace(found, posterior=found.posterior._replace(variance=variance))
        if not again:
            self._squares[side] = x[side] ** 2 + variance
            self._probability = np.maximum(self._probability, found.posterior.support_probability)
        return Iterate(x, problem.residual(x), math.inf if self.count + 1 < self.limit else 0.0, math.inf)

    def outcome(self, now: Iterate, status: Status) -> Outcome:
        found = list(self._found.values())
        posteriors = [each.posterior for each in found if each.posterior]
        if len(posteriors) < len(now.x):
            return Outcome(self.name, status, now.x)
        variance = np.array([each.variance for each in posteriors])
        noise, unexplained = np.mean(
            [[each.noise_variance or 0, each.unexplained or 0] for each in found], axis=0
        ).tolist()
        # The second round's probabilities would count the tiny effects that its small variances permit.
        posterior = Posterior(variance, self._probability)
        error = float(self.problem.columns.total(variance.sum()))
        return Outcome(self.name, status, now.x, posterior, noise, error, unexplained=unexplained)

    def _factors(self, side: int) -> Array:
        """For the columns, with a mean square of 1."""
        others = np.delete(self._squares, side, axis=0).sum(axis=0)
        mean = float(self.problem.columns.total(others.sum())) / self.problem.shape[1]
        return np.asarray(np.sqrt(others / mean + _LEAST_SHARE) if mean else np.ones(len(others)))
