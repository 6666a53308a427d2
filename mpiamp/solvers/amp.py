"""Drives row-wise or column-wise AMP: learning, damping, the least-squares finish, and when to stop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.checkpoint.state import State
from mpiamp.operators.compact import Anchored
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers import amp_state, column_amp, endings, polish, row_amp
from mpiamp.solvers.amp_iterate import Controls
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.sweeps import Run, serve

_DEFAULT_LIMIT = 1000
_FIRST_EM_STEPS, _EM_STEPS = 8, 3
_LEARNING_ITERATIONS = 150
"""EM can creep for ever along directions that barely move x, so the prior is fixed after this many."""
_PATIENCE = 20
"""Undamped iterations without progress that count as a failure."""
_LEAST_DAMPING, _LEAST_TENTATIVE_DAMPING = 0.05, 0.6
_DAMPING_FACTOR = 0.7
_DOUBT = 10.0
"""Fitting tau^2 and the prior to the same data makes the posterior too sure. Simulations with 150 to 1,500
rows are calibrated if tau^2 is taken to be larger by this many parts in m."""
_FIRST_FINISH = 0.005
"""tau^2 at which the support is first good enough to try least squares. It starts at 1."""


def solve(problem: Problem, settings: Settings, monitor: Monitor, tentative: bool = False) -> Outcome:
    """MP-AMP under a row split, C-MP-AMP under a column split. Collective.

    A tentative run gives up, as diverged, as soon as the matrix needs more than a little damping.
    """
    return solve_many([problem], settings, [monitor], tentative)[0]


def solve_many(
    problems: Sequence[Problem], settings: Settings, monitors: Sequence[Monitor], tentative: bool = False
) -> list[Outcome]:
    """As `solve`, for right-hand sides that share each pass over one block."""
    pairs = zip(problems, monitors, strict=True)
    with np.errstate(over="ignore", invalid="ignore"):  # Divergence is detected, and is no cause for noise.
        return serve([_Driver(problem, settings, monitor, tentative).run() for problem, monitor in pairs])


@dataclass
class _Course:
    """The driver's own scalars."""

    iteration: float = 0
    learning: float = True
    finish_below: float = _FIRST_FINISH
    last_progress: float = 0
    progress_energy: float = math.inf
    progress_step: float = math.inf


class _Driver:
    def __init__(self, problem: Problem, settings: Settings, monitor: Monitor, tentative: bool) -> None:
        self.problem, self.settings, self.monitor = problem, settings, monitor
        self.method = "mp-amp" if problem.split == "rows" else "c-mp-amp"
        self.least_damping = _LEAST_TENTATIVE_DAMPING if tentative else _LEAST_DAMPING
        self.y_norm = math.sqrt(problem.shape[0])
        noise = (settings.noise_variance or 0) / problem.y_unit**2
        denoiser = prior.build(problem, settings)
        self.controls = Controls(problem.block, denoiser, settings.damping or 1.0, max(noise, 1e-32))
        if problem.compact is not None and self.controls.damping == 1:
            self.controls.block = Anchored(problem.block, problem.compact, problem.y.dtype)
        self.course = _Course(
            learning=denoiser.learns, finish_below=_FIRST_FINISH * settings.finish * (not noise)
        )
        self.now = self.best = amp_state.first(problem)
        self.best_prior = denoiser.parameters

    def run(self) -> Run[Outcome]:
        advance = row_amp.advance if self.problem.split == "rows" else column_amp.advance
        course, schedule = self.course, self.settings.schedule
        if (state := self.monitor.begin(self.method, _DEFAULT_LIMIT)) is not None:
            self._restore(state)
            course = self.course
        elif course.learning:
            self._learn(self.problem.correlation, 1.0, _FIRST_EM_STEPS)
            self.best_prior = self.controls.denoiser.parameters

        while True:
            self.controls.inner = schedule[min(int(course.iteration), len(schedule) - 1)]
            self.now = yield from advance(self.problem, self.now, self.controls)
            course.iteration += 1
            residual, x = self.now.residual, self.now.x
            verdict = self._judge()
            exact = self._try_finish(verdict)
            stop = self.monitor.step(residual, x, None if verdict or exact else self._snapshot)
            if exact is not None:
                outcome = endings.exact(self.method, exact.x, self.controls.denoiser.bayesian)
                return replace(outcome, details=self._details(), residual=exact.residual)
            if verdict or stop:
                return self._outcome(verdict or stop or "diverged")

    def _judge(self) -> Status | None:
        """Whether the last iteration ends the run. If not, prepares the next."""
        now, course, controls = self.now, self.course, self.controls
        if self._failing():
            return None if self._damp() else "diverged"
        if now.z_energy < self.best.z_energy:
            self.best, self.best_prior = now, controls.denoiser.parameters

        # x has settled once the way that it has left, some three steps, is small beside y and its error.
        step = max(now.step, controls.block.moved(now.step) if isinstance(controls.block, Anchored) else 0)
        yardstick = min(self.y_norm, 100 * math.sqrt(now.z_energy)) / 3
        if step <= self.settings.tol * yardstick or self._meets_atol():
            return "converged" if now.residual <= 1.01 * self.y_norm else "diverged"
        if now.residual <= polish.FLOOR * self.y_norm and self.settings.tol:
            return "converged"
        if step <= DEFAULT_TOL * yardstick or course.iteration >= _LEARNING_ITERATIONS:
            course.learning = False
        if course.learning:
            # Inner iterations leave each rank with a tau^2 of its own, but all must learn the same prior.
            ranks = self.problem.world.size
            tau2 = now.tau2 if controls.inner == 1 else float(self.problem.columns.total(now.tau2)) / ranks
            controls.denoiser.learn(now.statistics, tau2)
            self._learn(now.f, tau2, _EM_STEPS - 1)
        return None

    def _learn(self, f: Array, tau2: float, steps: int) -> None:
        denoiser = self.controls.denoiser
        for _ in range(steps):
            denoiser.learn(self.problem.columns.total(denoiser.apply(f, tau2)[1]), tau2)

    def _failing(self) -> bool:
        now, course = self.now, self.course
        if self.settings.damping is not None:
            return not now.z_energy < 1e6 * self.y_norm**2
        if now.z_energy < 0.98 * course.progress_energy or now.step < 0.9 * course.progress_step:
            course.last_progress = course.iteration
            course.progress_energy = min(course.progress_energy, now.z_energy)
            course.progress_step = min(course.progress_step, now.step)
        stalled = (course.iteration - course.last_progress) * self.controls.damping > _PATIENCE
        at_rest = now.step < 1e-12 * self.y_norm
        return not now.z_energy < 2 * self.best.z_energy + 1e-24 or (stalled and not at_rest)

    def _damp(self) -> bool:
        """Go back to the best iterate with more damping, if any is left to try."""
        controls, course = self.controls, self.course
        self.now, controls.denoiser.parameters = self.best, self.best_prior
        if self.settings.damping is not None or controls.damping * _DAMPING_FACTOR < self.least_damping:
            return False
        controls.damping *= _DAMPING_FACTOR
        controls.block = self.problem.block
        course.last_progress, course.progress_step = course.iteration, math.inf
        return True

    def _meets_atol(self) -> bool:
        atol = self.settings.atol
        return (
            self.now.residual * self.problem.y_unit <= atol and self.problem.true_residual(self.now.x) <= atol
        )

    def _try_finish(self, verdict: Status | None) -> polish.Fit | None:
        """Least squares on the support, if the support has become much clearer since the last try."""
        now, course, problem = self.now, self.course, self.problem
        tau2 = now.z_energy / problem.shape[0]
        last_chance = verdict == "converged" and tau2 < 1e-8 and course.finish_below > 0
        if verdict == "diverged" or not (tau2 < course.finish_below or last_chance):
            return None
        f, noise = (now.carried, tau2) if problem.split == "rows" else (now.f, now.tau2)
        fit = polish.pursue(problem, polish.significant(problem, f, noise), now.x)
        if fit.exact and not (self.settings.nonnegative and problem.columns.total(np.sum(fit.x < 0))):
            return fit
        course.finish_below = min(tau2, fit.residual**2 / problem.shape[0]) / 10
        return None

    def _outcome(self, status: Status) -> Outcome:
        now, problem = self.now, self.problem
        if status == "diverged":
            return Outcome(self.method, status, now.x, details=self._details())
        posterior = self.controls.denoiser.posterior(now.f, now.tau2 * (1 + _DOUBT / problem.shape[0]))
        tau2 = problem.world.agree(now.tau2)
        error = endings.squared_error(problem, now.x, now.f, tau2, now.statistics[0], posterior)
        noise = max(now.z_energy - error, 0) / problem.shape[0]
        outcome = Outcome(self.method, status, now.x, posterior, noise, error, details=self._details())
        return endings.with_mean(problem, outcome, self.settings.nonnegative)

    def _details(self) -> dict[str, object]:
        return {
            "prior": self.controls.denoiser.describe(self.problem.x_unit),
            "column_norm": self.problem.y_unit / self.problem.x_unit,
            "damping": self.controls.damping,
            "compact": isinstance(self.controls.block, Anchored),
        }

    def _snapshot(self) -> State:
        state = State()
        amp_state.store(self.problem, self.now, "now", state)
        amp_state.store(self.problem, self.best, "best", state)
        amp_state.store_anchor(self.controls.block, state)
        state.replicated |= {
            "course": np.array([self.controls.damping, *astuple(self.course)], float),
            "prior": self.controls.denoiser.parameters,
            "best_prior": self.best_prior,
        }
        return state

    def _restore(self, state: State) -> None:
        self.now, self.best = (amp_state.fetch(self.problem, name, state) for name in ("now", "best"))
        damping, *course = state.replicated["course"].tolist()
        block = amp_state.fetch_anchor(self.problem, self.controls.block, state)
        self.controls, self.course = replace(self.controls, block=block, damping=damping), _Course(*course)
        self.controls.denoiser.parameters = state.replicated["prior"]
        self.best_prior = state.replicated["best_prior"]
