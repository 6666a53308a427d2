"""The mean-field (variational) approximation to the posterior under a given prior, from a convex fit.

Its fixed points are x = eta(x + A^H (y - A x); tau^2), the local minima of a free energy. Among nearly
parallel columns they can fit y far worse than the convex fit predicts rows that it has not seen. So the steps
towards one end where the residual would pass that mark. It serves where VAMP does not converge.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.control import AT_REST, Prior, Schedule
from mpiamp.solvers.iteration import Iterate, Iteration

_SCHEDULE = Schedule(first_steps=8, steps=1, iterations=30)
_STEPS = 1000
"""By then A x has settled, and x only creeps along directions that A barely measures."""
_STIFFEST = 100
"""Unit columns have a curvature of at most N. A step this much shorter than that needs is not worth
taking."""
_SETTLED = 200
"""x has settled once a step is at most this times tol times the residual."""


@dataclass(frozen=True)
class MeanFieldIterate(Iterate):
    previous: LikeX
    run: int
    """Steps since the momentum was last dropped."""
    curvature: float
    tau2: float
    noise: float
    """The convex fit's estimates of its error on new rows, and of the noise."""


class MeanField(Iteration[MeanFieldIterate]):
    name, limit = "mean-field", 2 * _STEPS
    prior: Prior

    def __init__(self, problem: Problem, settings: Settings, start: Outcome | None = None) -> None:
        super().__init__(problem, settings)
        self._start = start or Outcome(self.name, "converged", problem.zeros())
        self.prior = Prior(prior.build(problem, settings), _SCHEDULE, problem.columns.total)

    def first(self) -> MeanFieldIterate:
        start = self._start
        x, noise = start.x, start.noise_variance or 0.0
        tau2 = max(min(start.prediction_error, 1), noise, AT_REST)
        return MeanFieldIterate(x, self.problem.residual(x), math.inf, math.inf, x, 0, 1.0, tau2, noise)

    def advance(self, old: MeanFieldIterate, damping: float) -> MeanFieldIterate:
        problem, tau2 = self.problem, old.tau2
        point = old.x + old.run / (old.run + 3) * (old.x - old.previous)
        r, gradient = problem.residual_and_gradient(point, problem.y)
        self.prior.learn(point + gradient, tau2, _SCHEDULE.steps if self.count else _SCHEDULE.first_steps)
        d = self.prior.denoiser.apply(point + gradient, tau2)[0] - point
        image = problem.forward(d)
        size, along = problem.columns.total([energy(d), np.vdot(d, point - old.x).real]).tolist()
        curvature = max(old.curvature, 2 * problem.norm(image) ** 2 / (size + 1e-300))
        x, residual, run = (
            point + d / curvature,
            problem.norm(r - image / curvature),
            (old.run + 1) * (along >= 0),
        )
        if residual > max(math.sqrt(problem.shape[0] * tau2), old.residual):
            shorter = old.run > 0 or curvature < _STIFFEST * problem.shape[1]
            return replace(old, step=math.inf if shorter else 0.0, run=0, curvature=2 * curvature)
        x = np.maximum(x, 0) if self.settings.nonnegative else x
        return MeanFieldIterate(
            x,
            residual,
            math.sqrt(size) * (self.count < _STEPS),
            size,
            old.x,
            run,
            curvature,
            tau2,
            old.noise,
        )

    def yardstick(self, now: MeanFieldIterate) -> float:
        return _SETTLED * now.residual

    def details(self, damping: float) -> dict[str, Any]:
        return {"prior": self.prior.denoiser.describe(self.problem.x_unit)}

    def outcome(self, now: MeanFieldIterate, status: Status) -> Outcome:
        return Outcome(self.name, status, now.x, None, now.noise, now.tau2)
