"""Vector AMP (Rangan, Schniter and Fletcher), with the prior and the noise learned on the way.

A linear step and the denoiser take turns. Each passes on its estimate less the part that merely echoes
its input, so that the other can treat the error as white noise. Runs under either split.
"""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.checkpoint.state import State
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem import prior
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers import endings, exact, polish
from mpiamp.solvers.linear_step import choose_step
from mpiamp.solvers.monitor import Monitor

_VERDICTS: tuple[Status | None, ...] = (None, "converged", "diverged")
_DEFAULT_LIMIT, _TENTATIVE_LIMIT = 1000, 200
_FIRST_EM_STEPS = 6
_LEARNING_ITERATIONS = 60
"""EM can creep for ever along directions that barely move x, so the prior is fixed after this many."""
_FIRST_DAMPING, _DAMPING_FACTOR = 0.9, 0.6
_LEAST_DAMPING, _LEAST_TENTATIVE_DAMPING = 0.05, 0.3
_CAUTION = 1.3
"""Once a run has needed more damping, the denoiser's errors are taken to be this much larger than it says.

Among correlated columns it is overconfident, and the linear step then corrects it too little.
"""
_PATIENCE = 10
"""Undamped iterations without progress that count as a failure."""
_SETTLED, _SETTLED_IF_ORTHOGONAL = 50, 250
"""x has settled once its step is at most this times tol times the error that it still has.

On an orthogonal A it never crawls, so a small step there means that only the prior is still drifting.
"""
_FLICKER = 3000
"""The same for steps that have stopped shrinking."""
_FIRST_FINISH = 1e-3
"""The estimated relative squared error at which least squares on the support is first tried."""


@dataclass(frozen=True)
class _Iterate:
    """Its arrays are never changed."""

    x: Array
    f: Array
    """What was denoised to give x."""
    fitted: Array
    f_fitted: Array
    """A x and A f."""
    tau2: float
    slope: float
    """The denoiser's mean derivative."""
    noise: float
    misfit: float
    """||y - A r||^2 for the denoiser's message r: what the next linear step has to explain."""
    residual: float
    linear_residual: float
    """||y - A x|| for this x, and for the linear step's estimate. They meet at a fixed point."""


@dataclass
class _Course:
    """The run's own scalars."""

    damping: float
    learning: bool
    finish_below: float
    iteration: float = 0
    ended: float = 0
    """The place in `_VERDICTS`, since a checkpoint can be written after the last iteration."""
    last_progress: float = 0
    progress_misfit: float = math.inf
    progress_step: float = math.inf


def solve(problem: Problem, settings: Settings, monitor: Monitor) -> Outcome:
    """Collective."""
    return run(problem, ShortGram(problem.with_column_means()), settings, monitor, tentative=False)


def run(
    problem: Problem,
    gram: ShortGram,
    settings: Settings,
    monitor: Monitor,
    tentative: bool,
    stage: str = "vamp",
) -> Outcome:
    """As `solve`, with the Gram matrix of `with_means(problem)`, which the caller may want again.

    A tentative run gives up, as diverged, as soon as it needs strong damping. `stage` names the run
    in progress reports and checkpoints.
    """
    # On an operator the last resort is slow, so more patience pays.
    state = monitor.begin(stage, _TENTATIVE_LIMIT if tentative and problem.explicit else _DEFAULT_LIMIT)
    vamp = Vamp(gram, MaskedProblem(gram.problem), settings, tentative)
    if state is not None:
        vamp.restore(state)
    while True:
        verdict = vamp.advance()
        fit = _try_finish(problem, vamp, verdict)
        stop = monitor.step(vamp.now.residual, vamp.now.x, vamp.snapshot)
        if fit is not None:
            return exact.outcome("vamp", fit, vamp.outcome("converged"))
        if status := verdict or stop:
            return vamp.outcome(status)


def _try_finish(problem: Problem, vamp: Vamp, verdict: Status | None) -> Array | None:
    """Least squares on the support, if that has become much clearer since the last try."""
    now, course = vamp.now, vamp.course
    error = vamp.squared_error / problem.shape[0]
    last_chance = verdict == "converged" and now.residual**2 < 1e-6 * problem.shape[0] and course.finish_below
    if not (error < course.finish_below or last_chance):
        return None
    course.finish_below = error / 100
    return exact.from_support(problem, polish.significant(problem, now.f, now.tau2), now.x, vamp.settings)


class Vamp:
    """The iteration, on all rows or on some. Every method but `snapshot` is collective."""

    def __init__(self, gram: ShortGram, rows: MaskedProblem, settings: Settings, tentative: bool) -> None:
        self.problem = problem = rows.problem
        self.rows, self.settings = rows, settings
        self._least_damping = _LEAST_TENTATIVE_DAMPING if tentative else _LEAST_DAMPING
        self._step = choose_step(gram, rows, settings.seed)
        self._extra_em_steps = 2 if self._step.flat else 1  # Fewer iterations are left to learn in.
        self._denoiser = prior.build(problem, settings)
        self._y = rows.project(problem.y)
        self._y_energy = float(problem.rows.total(energy(self._y)))
        alive = problem.block.scale != 0
        grouped = getattr(self._denoiser, "positional", False)
        self._alive = None if grouped or alive.all() else alive
        self._live = problem.shape[1] if grouped else int(problem.columns.total(alive.sum()))
        noise = 0.01 if settings.noise_variance is None else settings.noise_variance / problem.y_unit**2
        finish = settings.finish and not settings.noise_variance
        self.course = _Course(
            settings.damping or (1.0 if self._step.flat else _FIRST_DAMPING),
            self._denoiser.learns,
            _FIRST_FINISH * finish,
        )
        # With slope 1/2 the first message is r = 0, with variance tau2.
        x, nothing, tau2 = problem.zeros(), np.zeros_like(self._y), problem.shape[0] / self._live
        if self._step.flat and rows.count > 0.9 * self._live:
            tau2 /= 2  # Otherwise x would at once explain all of y, and no noise could ever be learned.
        self.now = self._best = _Iterate(
            x, x, nothing, nothing, tau2, 0.5, max(noise, 1e-30), math.inf, math.sqrt(self._y_energy), 0.0
        )
        self._best_prior = self._denoiser.parameters

    @property
    def squared_error(self) -> float:
        """VAMP's own estimate of ||x - true x||^2."""
        return self._live * self.now.slope * self.now.tau2

    def advance(self) -> Status | None:
        """One iteration; returns whether it ends the run."""
        if not self.course.ended:
            self.course.ended = _VERDICTS.index(self._iterate())
        return _VERDICTS[int(self.course.ended)]

    def _iterate(self) -> Status | None:
        before, course, problem = self.now, self.course, self.problem
        with np.errstate(all="ignore"):  # Divergence is detected, and is no cause for noise.
            self.now = now = self._next(before)
            step = math.sqrt(problem.columns.total(energy(now.x - before.x)))
            # Where A is nearly singular x has a large error, beside which a step that still matters to
            # A x looks small. So that step counts too, against the error in A x.
            seen = float(problem.rows.total(energy(now.fitted - before.fitted)))
            step = max(step, math.sqrt(seen * self.squared_error / (now.misfit + 1e-300)))
        course.iteration += 1
        step /= course.damping
        if self._exploding(step):
            return None if self._damp() else "diverged"
        if self._stalled(step):
            # Entries at the edge of detection can flicker for ever. That is no failure while x moves by
            # far less than the error that it has anyway.
            flickers = step < _FLICKER * min(self.settings.tol, DEFAULT_TOL) * math.sqrt(self.squared_error)
            if flickers and course.damping < _FIRST_DAMPING and now.misfit < 1.2 * self._best.misfit:
                self.now, self._denoiser.parameters = self._best, self._best_prior
                return "converged"
            return None if self._damp() else "diverged"
        if now.misfit < self._best.misfit and now.residual**2 <= 1.02 * self._y_energy:
            self._best, self._best_prior = now, self._denoiser.parameters

        settled = _SETTLED_IF_ORTHOGONAL if self._step.flat else _SETTLED
        yardstick = settled * math.sqrt(self.squared_error) if course.iteration > 3 else -1.0
        rounding = now.residual**2 <= polish.FLOOR**2 * self._y_energy and self.settings.tol > 0
        if step < self.settings.tol * yardstick or rounding or self._meets_atol():
            apart = now.residual > max(2 * now.linear_residual, 0.5 * math.sqrt(self._y_energy))
            return "diverged" if apart or now.residual**2 > 1.02 * self._y_energy else "converged"
        if step < DEFAULT_TOL * yardstick or course.iteration >= _LEARNING_ITERATIONS:
            course.learning = False
        return None

    def _next(self, now: _Iterate) -> _Iterate:
        problem, course = self.problem, self.course
        r = (now.x - now.slope * now.f) / (1 - now.slope)
        r_fitted = (now.fitted - now.slope * now.f_fitted) / (1 - now.slope)
        variance = now.tau2 * now.slope / (1 - now.slope)
        self._step.caution = _CAUTION * (self.settings.damping is None and course.damping < _FIRST_DAMPING)
        linear = self._step.correct(
            self._y - r_fitted, variance, now.noise, self.settings.noise_variance is None
        )

        share = min(max(linear.freedom / self._live, 1e-12), 1 - 1e-15)
        damping = course.damping if now.misfit < math.inf else 1.0
        f = now.f + damping * (r + linear.d / share - now.f)
        f_fitted = now.f_fitted + damping * (r_fitted + linear.fitted / share - now.f_fitted)
        tau = damping * math.sqrt(linear.variance * (1 - share) / share) + (1 - damping) * math.sqrt(now.tau2)
        tau2 = max(float(problem.world.broadcast(np.array(tau * tau))), 1e-30)

        extra = self._extra_em_steps if course.iteration else _FIRST_EM_STEPS
        for _ in range(extra if course.learning else 0):
            self._denoiser.learn(self._denoise(f, tau2)[1], tau2)
        x, statistics = self._denoise(f, tau2)
        if course.learning:
            self._denoiser.learn(statistics, tau2)
        slope = min(max(float(statistics[0]) / self._live, 1e-10), 0.99)
        fitted = self.rows.forward(x)
        left = self._y - fitted
        parts = (left + slope / (1 - slope) * (f_fitted - fitted), left, self._y - r_fitted - linear.fitted)
        misfit, *residuals = problem.rows.total([energy(part) for part in parts]).tolist()
        return _Iterate(x, f, fitted, f_fitted, tau2, slope, linear.noise, misfit, *map(math.sqrt, residuals))

    def _denoise(self, f: Array, tau2: float) -> tuple[Array, Array]:
        """Zero columns measure nothing, so they are kept out of what is learned."""
        if self._alive is None:
            x, statistics = self._denoiser.apply(f, tau2)
        else:
            x = np.zeros_like(f)
            x[self._alive], statistics = self._denoiser.apply(f[self._alive], tau2)
        return x, self.problem.columns.total(statistics)

    def _exploding(self, step: float) -> bool:
        now = self.now
        bound = 100 * self._y_energy if self.settings.damping else 4 * self._y_energy
        return not (now.residual**2 < bound and math.isfinite(now.misfit + now.tau2 + step))

    def _stalled(self, step: float) -> bool:
        now, course = self.now, self.course
        if now.misfit < 0.98 * course.progress_misfit or step < 0.9 * course.progress_step:
            course.last_progress = course.iteration
            course.progress_misfit = min(course.progress_misfit, now.misfit)
            course.progress_step = min(course.progress_step, step) if course.iteration > 2 else math.inf
        stalled = (course.iteration - course.last_progress) * course.damping > _PATIENCE
        return stalled and self.settings.damping is None and step**2 > 1e-24 * self._y_energy

    def _damp(self) -> bool:
        """Go back to the best iterate with more damping, if any is left to try."""
        course = self.course
        self.now, self._denoiser.parameters = self._best, self._best_prior
        if self.settings.damping is not None or course.damping * _DAMPING_FACTOR < self._least_damping:
            return False
        course.damping *= _DAMPING_FACTOR
        course.last_progress, course.progress_step = course.iteration, math.inf
        return True

    def _meets_atol(self) -> bool:
        atol, problem = self.settings.atol, self.problem
        return self.now.residual * problem.y_unit <= atol and problem.true_residual(self.now.x) <= atol

    def outcome(self, status: Status) -> Outcome:
        now, problem = self.now, self.problem
        details = {
            "prior": self._denoiser.describe(problem.x_unit),
            "damping": self.course.damping,
            "linear_step": self._step.name,
            "orthogonal": self._step.flat,
            "unexplained": min(now.misfit / self._y_energy, 1.0) if self._y_energy else 1.0,
        }
        if status == "diverged" or now.misfit == math.inf:
            return Outcome("vamp", status, now.x, details=details)
        posterior = self._denoiser.posterior(now.f, now.tau2)
        error = endings.squared_error(problem, now.x, now.f, now.tau2, self._live * now.slope, posterior)
        return Outcome("vamp", status, now.x, posterior, now.noise, error, details=details)

    def snapshot(self) -> State:
        state = State()
        for name, iterate in (("now", self.now), ("best", self._best)):
            x, f, fitted, f_fitted, *scalars = vars(iterate).values()
            state.like_x |= {f"{name}_x": x, f"{name}_f": f}
            state.like_y |= {f"{name}_fitted": fitted, f"{name}_f_fitted": f_fitted}
            state.replicated[name] = np.array(scalars, float)
        state.replicated |= {
            "course": np.array(astuple(self.course), float),
            "prior": self._denoiser.parameters,
            "best_prior": self._best_prior,
        }
        self._step.save(state)
        return state

    def restore(self, state: State) -> None:
        arrays = state.like_x | state.like_y

        def iterate(name: str) -> _Iterate:
            vectors: list[Any] = [arrays[f"{name}_{part}"] for part in ("x", "f", "fitted", "f_fitted")]
            return _Iterate(*vectors, *state.replicated[name].tolist())

        self.now, self._best = iterate("now"), iterate("best")
        self.course = _Course(*state.replicated["course"].tolist())
        self._denoiser.parameters, self._best_prior = (
            state.replicated["prior"],
            state.replicated["best_prior"],
        )
        self._step.restore(state)
