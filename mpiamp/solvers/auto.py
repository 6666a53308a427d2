"""Runs the engines in the order of the policy, and picks the answer. Everything is collective."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from mpiamp.problem.outcome import GaussianView, Outcome
from mpiamp.problem.watch import STOPS, Stopped
from mpiamp.result import Status
from mpiamp.solvers import engines, policy, ranking, traits
from mpiamp.solvers.assessment.linearised import of_any_answer
from mpiamp.solvers.assessment.theory import own_reference
from mpiamp.solvers.control import AT_REST, CHANCE_GAIN
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.ranking import Entry

_TRIAL_SIDES = 4
"""So many right-hand sides at a time show whether an engine improves on chains that agree."""


def solve(monitors: Sequence[Monitor]) -> list[Outcome]:
    """Right-hand sides that are due for the same engine go through it together.

    They share A, so an engine that has not improved on some samplers' answers is spared for the others.
    """
    sides, gains = [_Side(monitor) for monitor in monitors], defaultdict[engines.Engine, list[float]](list)
    while engine := next((each.due for each in sides if each.due), None):
        due = [each for each in sides if each.due is engine]
        sampled = [each for each in due if each.best().fits_its_model] if due[_TRIAL_SIDES:] else []
        trial, waiting = sampled[:_TRIAL_SIDES], dict.fromkeys(sampled[_TRIAL_SIDES:])
        before = [each.least_score for each in trial]
        _run(engine, [each for each in due if each not in waiting])
        gains[engine] += [old / each.least_score for old, each in zip(before, trial, strict=True)]
        if waiting and geometric_mean(gains[engine]) < ranking.margin(monitors[0].problem):
            for each in waiting:
                each.enter(None)
    return [each.answer() for each in sides]


def _run(engine: engines.Engine, due: Sequence[_Side]) -> None:
    try:
        found = engine([each.monitor for each in due], [[own.outcome for own in each.tried] for each in due])
    except Stopped as stopped:
        found = [each.monitor.cut_short(stopped.status) for each in due]
    for each, outcome in zip(due, found, strict=True):
        each.enter(outcome)


class _Side:
    """One right-hand side's way along its route."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self._problem, self._settings = monitor, monitor.problem, monitor.settings
        self.tried: list[Entry] = []
        self._reason: str | None = None
        self._may_be_sampled = traits.is_small(monitor.problem)
        self._route = policy.route(self._problem, self._settings, self.best)
        # The engine that wrote a checkpoint goes first. If it is gone, its x serves as a start.
        self.due = engines.OF_CHECKPOINT.get(monitor.resumed_method or "")
        if monitor.resumed_method and not self.due:
            self._add(monitor.cut_short("diverged"))
        if (start := self._settings.start) is not None:
            self._add(Outcome("start", "diverged", self._problem.from_user(np.transpose(start))))
        self._taken = [self.due]
        self.due = self.due or self._next()

    @property
    def least_score(self) -> float:
        return max(min(each.score for each in self._usable()), AT_REST)

    def enter(self, outcome: Outcome | None) -> None:
        if outcome is not None:
            self._add(self._checked(outcome))
            self._reason = policy.good_enough(self._problem, self._settings, self.best())
        elif self.due is engines.sample:
            self._may_be_sampled = False
        self.due = None if self._reason or self._stop() else self._next()

    def answer(self) -> Outcome:
        monitor, entry, stop, reason = self.monitor, self.best(), self._stop(), self._reason
        best = entry.outcome
        self._route.close()  # It refers to this object, and that cycle would keep A in memory.
        if stop and not reason:
            best, reason = replace(best, status=stop), "it had the best answer when the run was stopped"
        # A checkpoint may have brought the note on an earlier choice.
        monitor.notes[:] = [note for note in monitor.notes if not note.startswith("auto chose")]
        methods = list(dict.fromkeys(each.outcome.method for each in self.tried))
        compared = (
            f"of {', '.join(methods)} it should predict best"
            if methods[1:]
            else "no other would repay its time"
        )
        monitor.notes.insert(0, f"auto chose {best.method}: {reason or compared}.")
        if not (monitor.iterations or stop):  # Programs expect a history.
            noise = self._problem.shape[0] * (best.noise_variance or 0)
            monitor.record(best.method, best.residual or math.sqrt(noise), best.x)
        judge = None if best.exact else ranking.reference_for(self._problem, entry, self._usable())
        return replace(best, evidence=judge) if judge else best

    def _add(self, outcome: Outcome) -> None:
        self.tried.append(ranking.compared(self._problem, outcome, self.tried))

    def _usable(self) -> list[Entry]:
        """Those that have converged, and the last one if it was stopped."""
        last = self.tried[-1] if self.tried else Entry(self._problem, self.monitor.cut_short("diverged"))
        usable = [
            each
            for each in self.tried
            if each.outcome.status == "converged" or (self._stop() and each is last)
        ]
        return usable or [last]

    def best(self) -> Entry:
        usable = self._usable()
        if self._settings.has_prior:  # A validated fit does not honour the prior, and so is the last resort.
            usable = [each for each in usable if not each.is_validated] or usable
        return ranking.choose(usable)

    def _next(self) -> engines.Engine | None:
        try:
            engine = next((each for each in self._route if each not in self._taken), None)
        except Stopped as stopped:
            self._add(self.monitor.cut_short(stopped.status))
            return None
        self._taken.append(engine)
        return engine

    def _stop(self) -> Status | None:
        if self.tried and self.tried[-1].outcome.status in STOPS:
            return self.tried[-1].outcome.status
        limit = self._settings.max_iterations or math.inf
        return "max-iterations" if self.monitor.iterations >= limit else None

    def _checked(self, outcome: Outcome) -> Outcome:
        """With a reference in place of a view of x in Gaussian noise, unless sampling can give a
        better one."""
        problem, settings = self._problem, self._settings
        unchecked = isinstance(outcome.evidence, GaussianView | None) and outcome.prediction_error
        if not unchecked or outcome.status != "converged":
            return outcome
        reference = own_reference(problem, outcome)
        if not (reference or (self._may_be_sampled and outcome.evidence)):
            with suppress(Stopped):
                reference = of_any_answer(problem, outcome, settings)
        like_noise = outcome.prediction_error > math.exp(-CHANCE_GAIN / problem.shape[0])
        if reference and reference.optimal and like_noise and not settings.has_prior:
            self.monitor.notes.append("y cannot be told from noise, so x is zero.")
            outcome = replace(outcome, x=0 * outcome.x, noise_variance=1.0, residual=None)
        return replace(outcome, evidence=reference or outcome.evidence)
