"""The mean-field (variational) approximation to the posterior under a given prior, from a convex fit.

Its fixed points are x = eta(x + A^H (y - A x); tau^2). They are local minima of a free energy, so short
enough steps reach one on any matrix. It knows nothing of its own error, and serves where VAMP does not
converge.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.control import Prior, Schedule
from mpiamp.solvers.iteration import Iterate, Iteration

_SCHEDULE = Schedule(first_steps=8, steps=1, iterations=30)
_SETTLED = 200
"""x has settled once a step is at most this times tol times the residual."""


@dataclass(frozen=True)
class MeanFieldIterate(Iterate):
    previous: LikeX
    run: int
    """Steps since the momentum was last dropped."""
    curvature: float
    tau2: float
    error: float
    """The convex fit's estimate of its squared error."""


class MeanField(Iteration[MeanFieldIterate]):
    name, limit = "mean-field", 5000
    prior: Prior

    def __init__(self, problem: Problem, settings: Settings, start: Outcome | None) -> None:
        super().__init__(problem, settings)
        self._start = start or Outcome(self.name, "converged", problem.zeros())
        self.prior = Prior(prior.build(problem, settings), _SCHEDULE, problem.columns.total)

    def first(self) -> MeanFieldIterate:
        x, error = self._start.x, self._start.squared_error or 0.0
        tau2 = max((self._start.noise_variance or 0) + error / self.problem.shape[0], 1e-24)
        return MeanFieldIterate(x, self.problem.residual(x), math.inf, math.inf, x, 0, 1.0, tau2, error)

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
        x = np.maximum(x, 0) if self.settings.nonnegative else x
        return MeanFieldIterate(x, residual, math.sqrt(size), size, old.x, run, curvature, tau2, old.error)

    def yardstick(self, now: MeanFieldIterate) -> float:
        return _SETTLED * now.residual

    def details(self, damping: float) -> dict[str, Any]:
        return {"prior": self.prior.denoiser.describe(self.problem.x_unit)}

    def outcome(self, now: MeanFieldIterate, status: Status) -> Outcome:
        noise = max(now.tau2 - now.error / self.problem.shape[0], 0.0)
        return Outcome(self.name, status, now.x, noise_variance=noise, squared_error=now.error)
