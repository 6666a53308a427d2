"""Runs any method to its end: limits, stopping, damping, learning, the finish and checkpoints."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.cg import FLOOR
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.standardise import SIDES_AT_A_TIME
from mpiamp.problem.state import State, pack, unpack
from mpiamp.problem.watch import Stopped
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL
from mpiamp.solvers.control import AT_REST, Backoff, no_worse
from mpiamp.solvers.finish import Finish
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.lockstep import Run, serve
from mpiamp.solvers.monitor import Monitor

_VERDICTS: tuple[Status | None, ...] = (None, "converged", "diverged")

Start = Callable[[], Iteration[Any]]


def drive(runs: Sequence[tuple[Monitor, Start]]) -> list[Outcome]:
    """Takes each iteration to its end. Those that yield their passes over A share them. Collective."""
    with np.errstate(all="ignore"):  # Divergence is detected, and is no cause for noise.
        groups = (runs[first : first + SIDES_AT_A_TIME] for first in range(0, len(runs), SIDES_AT_A_TIME))
        return [outcome for group in groups for outcome in serve([_run(*each) for each in group])]


def _run(monitor: Monitor, start: Start) -> Run[Outcome]:
    course = None
    try:
        monitor.require_time()
        course = Course(start())
        if (stored := monitor.begin(course.iteration.name, course.iteration.limit)) is not None:
            course.restore(stored)
        while True:
            advanced = course.verdict is None
            if advanced:
                yield from course.advance()
            exact = course.try_finish(monitor)
            snapshot = course.snapshot() if monitor.settings.checkpoint else State
            stop = (
                monitor.step(course.now.residual, course.now.x, snapshot, last=bool(exact))
                if advanced
                else None
            )
            if exact or course.verdict or stop:
                return exact or course.outcome(course.verdict or stop or "diverged")
    except Stopped as stopped:
        return course.outcome(stopped.status) if course else monitor.cut_short(stopped.status)


@dataclass
class _Record:
    """What a checkpoint holds of a course, beside its iterates and controls."""

    count: int = 0
    ended: int = 0
    """The place in `_VERDICTS`."""
    learning: bool = False
    prior: Array = field(default_factory=lambda: np.empty(0))
    best_prior: Array = field(default_factory=lambda: np.empty(0))


class Course:
    """An iteration under the controls. Every method but `snapshot` is collective."""

    def __init__(self, iteration: Iteration[Any]) -> None:
        self.iteration, self._settings, rule = iteration, iteration.settings, iteration.damping
        self.now = self._best = iteration.first()
        self._best_prior = self._parameters()
        self._backoff = Backoff(self._settings.damping or (rule.first if rule else 1.0))
        self._finish = Finish.at(iteration.trigger, self._settings)
        self.verdict: Status | None = None
        """Set once the run has ended by itself."""

    def advance(self) -> Run[None]:
        """One iteration, and the judgement of it."""
        new = self.iteration.advance(old := self.now, self._backoff.damping)
        self.now = (yield from new) if isinstance(new, Generator) else new
        self.iteration.count += 1
        self.verdict = self._judge(self.now, old)

    def try_finish(self, monitor: Monitor) -> Outcome | None:
        """The outcome, if least squares on the support explains y to rounding."""
        iteration = self.iteration
        if not (iteration.trigger and (clue := iteration.clue(self.now))):
            return None
        ending = self.verdict == "converged" or clue.last
        if not (
            fit := self._finish.attempt(monitor.problem, self._settings, iteration.trigger, clue, ending)
        ):
            return None
        return fit.outcome(iteration.name, iteration.details(self._backoff.damping))

    def outcome(self, status: Status) -> Outcome:
        outcome = self.iteration.outcome(self.now, status)
        return replace(outcome, details=self.iteration.details(self._backoff.damping) | outcome.details)

    def snapshot(self) -> Callable[[], State]:
        """Gives the state as it is now, even if it is called later. It does not keep the iteration alive."""
        learning = bool(self.iteration.prior and self.iteration.prior.learning)
        record = _Record(
            self.iteration.count,
            _VERDICTS.index(self.verdict),
            learning,
            self._parameters(),
            self._best_prior,
        )
        controls = {"backoff": Backoff(**vars(self._backoff)), "finish": Finish(self._finish.below)}
        return partial(
            pack, now=self.now, best=self._best, course=record, memory=self.iteration.memory(), **controls
        )

    def restore(self, state: State) -> None:
        iteration, record = self.iteration, unpack(_Record, state, "course") or _Record()
        iteration.recall(state)
        stored = (unpack(type(self.now), state, name) for name in ("now", "best"))
        self.now, self._best = (iteration.adopt(each or self.now) for each in stored)
        self._backoff = unpack(Backoff, state, "backoff") or self._backoff
        self._finish = unpack(Finish, state, "finish") or self._finish
        iteration.count, self._best_prior = record.count, record.best_prior
        if iteration.prior:
            iteration.prior.learning, iteration.prior.denoiser.parameters = record.learning, record.prior
        # The tolerances may have been tightened since.
        self.verdict = _VERDICTS[record.ended]
        if self.verdict == "converged" and not self._settled(self.now, self.now.step):
            self.verdict = None

    def _judge(self, now: Iterate, old: Iterate) -> Status | None:
        iteration, rule, y_energy = self.iteration, self.iteration.damping, self.iteration.y_norm**2
        step = math.inf if rule and iteration.count <= rule.warm_up else now.step
        if rule:
            adaptive = self._settings.damping is None
            grown = adaptive and not now.merit < rule.growth * self._best.merit + AT_REST
            ceiling = rule.ceiling if adaptive else rule.ceiling_if_fixed
            blown_up = grown or not (
                now.residual * now.residual < ceiling * y_energy and math.isfinite(now.merit + now.step)
            )
            if blown_up or (adaptive and self._backoff.stalled(rule, now.merit, step, y_energy)):
                harmless = not blown_up and iteration.oscillates(now, self._best, self._backoff.damping)
                self._roll_back()
                if harmless:
                    return "converged"
                least = rule.least_if_tentative if iteration.tentative else rule.least
                return None if adaptive and self._backoff.tighten(rule, least) else "diverged"
        elif not math.isfinite(now.residual):
            self._roll_back()
            return "diverged"
        fits = no_worse(now.residual, iteration.y_norm)
        if fits and now.merit < self._best.merit:
            self._best, self._best_prior = now, self._parameters()
        if (prior := iteration.prior) and (
            step <= DEFAULT_TOL * iteration.yardstick(now) or iteration.count >= prior.schedule.iterations
        ):
            prior.learning = False
        settled = self._settled(now, step) or (fits and iteration.good_enough(now, old))
        return ("converged" if fits else "diverged") if settled else None

    def _settled(self, now: Iterate, step: float) -> bool:
        iteration, problem, tol, atol = (
            self.iteration,
            self.iteration.problem,
            self._settings.tol,
            self._settings.atol,
        )
        if step <= tol * iteration.yardstick(now) or (tol > 0 and now.residual <= FLOOR * iteration.y_norm):
            return True
        return now.residual * problem.y_unit <= atol and problem.true_residual(now.x) <= atol

    def _roll_back(self) -> None:
        self.now = self._best
        if self.iteration.prior:
            self.iteration.prior.denoiser.parameters = self._best_prior

    def _parameters(self) -> Array:
        return self.iteration.prior.denoiser.parameters if self.iteration.prior else np.empty(0)
