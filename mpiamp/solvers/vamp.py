"""Vector AMP (Rangan, Schniter and Fletcher), with the prior and the noise learned on the way.

A linear step and the denoiser take turns. Each passes on its estimate less the part that merely echoes
its input, so that the other can treat the error as white noise:

r = (x - a f) / (1 - a),  a = the mean of eta'
d = the ridge regression of y - A r on A,  b = its degrees of freedom over N
f = r + d / b,  x = eta(f; tau^2)
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiamp.arrays import energy
from mpiamp.linalg.ridge import Starts, choose_step
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY, State, unpack
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.control import SMALLEST_VARIANCE, Damping, Prior, Schedule, gaussian_view, gcv
from mpiamp.solvers.finish import Clue, Trigger
from mpiamp.solvers.iteration import Iterate, Iteration

_DAMPING = Damping(
    first=0.9,
    factor=0.6,
    least=0.05,
    least_if_tentative=0.3,
    patience=10,
    growth=math.inf,
    ceiling=4,
    ceiling_if_fixed=100,
    warm_up=3,
)
_SCHEDULE = Schedule(first_steps=6, steps=1, iterations=60)
"""Orthogonal rows leave fewer iterations to learn in, so there each iteration has twice the steps."""
_TENTATIVE_LIMIT = 100
"""Iterations after which `auto` gives up a run, since another engine is then likely to do better."""
_CAUTION = 1.3
"""Once a run has needed more damping, the denoiser's errors are taken to be this much larger than it says.
Among correlated columns it is overconfident, and the linear step then corrects it too little."""
_SETTLED = 50
"""x has settled once its step is at most this times `tol` times the error that it still has."""
_SETTLED_IF_ORTHOGONAL = 250
"""On an orthogonal A convergence is never slow, so a small step means that only the prior still drifts."""
_OSCILLATION = 3000
"""The same multiple for steps that have stopped shrinking. Entries at the edge of detection can oscillate for
ever."""
_OSCILLATION_MERIT = 1.2
"""An oscillation is harmless only while the merit stays within this factor of its best."""
_RESTLESS_PATIENCE = 3
"""Under a prior that always oscillates a stall is the usual end, so it is awaited for only so many
iterations."""
_FIRST_NOISE = 0.01
"""The first guess at the noise's share of y is 20 dB, from which EM can move either way."""


@dataclass(frozen=True)
class VampIterate(Iterate):
    """Its merit is ||y - A r||^2: what the next linear step has to explain."""

    f: LikeX
    fitted: LikeY
    f_fitted: LikeY
    """A x and A f."""
    tau2: float
    slope: float
    """a."""
    noise: float
    linear_residual: float
    """That of the linear step's estimate. It meets `residual` at a fixed point."""


class Vamp(Iteration[VampIterate]):
    name, trigger = "vamp", Trigger(first=1e-3, last=1e-6)
    prior: Prior

    def __init__(self, problem: Problem, settings: Settings, tentative: bool = False) -> None:
        super().__init__(problem := problem.with_column_means(), settings, tentative)
        self._step, self.y_norm = choose_step(problem, settings.seed), problem.norm(problem.y)
        self.damping = _DAMPING._replace(first=1.0) if self._step.flat else _DAMPING
        self.limit = _TENTATIVE_LIMIT if tentative else self.limit
        denoiser, alive = prior.build(problem, settings), problem.block.scale != 0
        if denoiser.restless:
            self.damping = self.damping._replace(patience=_RESTLESS_PATIENCE)
        self._live = problem.shape[1] if denoiser.positional else int(problem.columns.total(alive.sum()))
        self.prior = Prior(
            denoiser, _SCHEDULE, problem.columns.total, None if denoiser.positional or alive.all() else alive
        )

    def first(self) -> VampIterate:
        problem, given = self.problem, self.settings.noise_variance
        noise = max(_FIRST_NOISE if given is None else given / problem.y_unit**2, SMALLEST_VARIANCE)
        x, nothing, tau2 = problem.zeros(), np.zeros_like(problem.y), problem.shape[0] / self._live
        if self._step.flat and problem.shape[0] > 0.9 * self._live:
            tau2 /= 2  # Otherwise x would at once explain all of y, and no noise could ever be learned.
        # With slope 1/2 the first message is r = 0, with variance tau2.
        return VampIterate(x, self.y_norm, math.inf, math.inf, x, nothing, nothing, tau2, 0.5, noise, 0.0)

    def advance(self, old: VampIterate, damping: float) -> VampIterate:
        problem, y, a = self.problem, self.problem.y, old.slope
        r, r_fitted = (old.x - a * old.f) / (1 - a), (old.fitted - a * old.f_fitted) / (1 - a)
        self._step.caution = _CAUTION * self._backed_off(damping)
        linear = self._step.correct(
            y - r_fitted, old.tau2 * a / (1 - a), old.noise, self.settings.noise_variance is None
        )

        b = min(max(linear.freedom / self._live, 1e-12), 1 - 1e-15)
        weight = damping if old.merit < math.inf else 1.0
        f = old.f + weight * (r + linear.d / b - old.f)
        f_fitted = old.f_fitted + weight * (r_fitted + linear.fitted / b - old.f_fitted)
        tau = weight * math.sqrt(linear.variance * (1 - b) / b) + (1 - weight) * math.sqrt(old.tau2)
        tau2 = max(problem.world.settled(tau * tau), SMALLEST_VARIANCE)

        self.prior.learn(
            f, tau2, _SCHEDULE.steps * (1 + self._step.flat) if self.count else _SCHEDULE.first_steps
        )
        x, statistics = self.prior.denoise(f, tau2)
        self.prior.learn(f, tau2, 1, statistics)
        a = min(max(float(statistics[0]) / self._live, 1e-10), 0.99)
        fitted = problem.forward(x)

        parts = (
            y - fitted + a / (1 - a) * (f_fitted - fitted),
            y - fitted,
            y - r_fitted - linear.fitted,
            fitted - old.fitted,
        )
        merit, left, linear_left, seen = problem.rows.total([energy(part) for part in parts]).tolist()
        # Where A is nearly singular x has a large error, beside which a step that still matters to A x looks
        # small. So that step counts too, against the error in A x.
        moved = max(
            float(problem.columns.total(energy(x - old.x))), seen * self._live * a * tau2 / (merit + 1e-300)
        )
        return VampIterate(
            x,
            left**0.5,
            moved**0.5 / damping,
            merit,
            f,
            fitted,
            f_fitted,
            tau2,
            a,
            linear.noise,
            linear_left**0.5,
        )

    def yardstick(self, now: VampIterate) -> float:
        return (_SETTLED_IF_ORTHOGONAL if self._step.flat else _SETTLED) * math.sqrt(self._variance(now))

    def oscillates(self, now: VampIterate, best: VampIterate, damping: float) -> bool:
        slight = now.step < _OSCILLATION * min(self.settings.tol, DEFAULT_TOL) * math.sqrt(
            self._variance(now)
        )
        expected = self.prior.denoiser.restless or self._backed_off(damping)
        return slight and expected and now.merit < _OSCILLATION_MERIT * best.merit

    def clue(self, now: VampIterate) -> Clue:
        return Clue(self._variance(now) / self.problem.shape[0], now.x, now.f, now.tau2)

    def details(self, damping: float) -> dict[str, Any]:
        described = self.prior.denoiser.describe(self.problem.x_unit)
        return {
            "prior": described,
            "damping": damping,
            "linear_step": self._step.name,
            "orthogonal": self._step.flat,
        }

    def outcome(self, now: VampIterate, status: Status) -> Outcome:
        apart = status == "converged" and now.residual > max(2 * now.linear_residual, self.y_norm / 2)
        details = {"unexplained": min(now.merit / self.y_norm**2, 1.0) if self.y_norm else 1.0}
        if apart or status == "diverged" or now.merit == math.inf:
            return Outcome(self.name, "diverged" if apart else status, now.x, details=details)
        view = gaussian_view(self.problem, self.prior.denoiser, now.x, now.f, now.tau2, self._variance(now))
        m = self.problem.shape[0]
        error = gcv(now.residual**2 / m, 1 - self._live * now.slope / m, m, 0.0)
        return Outcome(
            self.name, status, now.x, view, now.noise, min(max(error, now.noise), now.merit / m), details
        )

    def memory(self) -> Starts:
        return self._step.starts

    def recall(self, state: State) -> None:
        self._step.starts = unpack(Starts, state, "memory") or self._step.starts

    def _variance(self, now: VampIterate) -> float:
        """VAMP's own estimate of ||x - true x||^2."""
        return self._live * now.slope * now.tau2

    def _backed_off(self, damping: float) -> bool:
        return self.settings.damping is None and damping < _DAMPING.first
