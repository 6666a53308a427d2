"""Takes each right-hand side through the stages of `auto`. Everything is collective."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.solvers import driver
from mpiamp.solvers.auto import evidence
from mpiamp.solvers.auto.stages import STAGES, WHY_NOT_AMP, Rule, Stage, code
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.verification.check import verify

if TYPE_CHECKING:
    from mpiamp.solvers.supports.posterior import Belief

_AS_GOOD = 1.5
"""A sample that predicts within this factor of the answer is not stuck."""


def solve(monitors: Sequence[Monitor]) -> list[Outcome]:
    places = [place for place, stage in enumerate(STAGES) if stage.name == monitors[0].resumed_method] or [0]
    choices = [_Choice(monitor, resumed=places[0] > 0) for monitor in monitors]
    first = next((place for place in places if STAGES[place].tried(choices[0].evidence)), places[0])
    for stage in STAGES[first:]:
        due = [each for each in choices if stage.tried(each.evidence)]
        if not due:
            continue
        if stage.name == "sample":
            found = code("supports.first_try:sample")([each.monitor for each in due])
        elif stage.start is None:
            found = [each.search() for each in due]
        else:
            runs = [
                (
                    each.monitor,
                    partial(
                        stage.start, each.monitor.problem, each.monitor.settings, each.evidence, each.outcome
                    ),
                )
                for each in due
            ]
            found = list(driver.drive(runs))
        for choice, outcome in zip(due, found, strict=True):
            choice.take(stage, outcome)
    checked = verify(monitors, [choice.final() for choice in choices])
    return [choice.announce(outcome) for choice, outcome in zip(choices, checked, strict=True)]


class _Choice:
    def __init__(self, monitor: Monitor, resumed: bool) -> None:
        self.monitor, self.evidence = monitor, evidence.at_the_start(monitor, resumed)
        self.outcome: Outcome | None = None
        self._sampled: Belief | None = None
        self._crowded = False
        self._why, self._reason = self._first_of(WHY_NOT_AMP), ""

    def search(self) -> Outcome | None:
        known, self.evidence = self.evidence, self.evidence._replace(searched=True)
        earlier = self.outcome if known.kept and not known.told_prior else None
        found, rival = code("supports.search:search")(
            self.monitor.problem, self.monitor.settings, not known.searched, earlier.x if earlier else None
        )
        if earlier:
            earlier.rival = rival
        return found

    def take(self, stage: Stage, outcome: Outcome | None) -> None:
        """Judges what a stage gave."""
        if stage.name == "sample":
            # One from a shortlist understates its error, unless that is so small that it is kept.
            self._sampled = outcome.belief if outcome and self.evidence.searchable else None
            self._crowded = outcome is None
        if outcome is None:
            return
        before, self.evidence = (
            self.evidence,
            evidence.after(stage.name, outcome, self.monitor, self.evidence),
        )
        if (
            self.evidence.stopped
            and self.outcome
            and (before.nmse, True) <= (self.evidence.nmse, self.evidence.empty)
        ):
            outcome = replace(self.outcome, status=outcome.status)  # It had not yet overtaken the last stage.
        self.outcome = outcome
        if stage.name == "amp":
            self._why = self._first_of(WHY_NOT_AMP)
        if rule := next((rule for rule in stage.kept if rule.holds(self.evidence)), None):
            self.evidence = self.evidence._replace(kept=True)
            self._reason = rule.reason.format(why=self._why, verdict=outcome.remark)
            if rule.unless_noise and self.evidence.like_noise and not self.evidence.told_prior:
                x, rows = np.zeros_like(outcome.x), self.monitor.problem.shape[0]
                posterior = outcome.posterior and Posterior(outcome.posterior.variance, np.zeros(len(x)))
                self.outcome = replace(
                    outcome, x=x, posterior=posterior, noise_variance=1.0, residual=None, squared_error=rows
                )
                self._reason += "; y cannot be told from noise, so x is zero"

    def final(self) -> Outcome:
        """With what the sample has shown, unless a later stage has found more."""
        outcome, belief = self.outcome, self._sampled
        assert outcome is not None
        current = belief and belief.agreed and belief.unexplained < _AS_GOOD * self.evidence.unexplained
        if current and not (outcome.belief or outcome.exact) and outcome.rival is None:
            outcome.belief = belief
        outcome.crowded = self._crowded
        return outcome

    def announce(self, outcome: Outcome) -> Outcome:
        """The verified outcome, once the notes say how it was chosen."""
        assert self.outcome is not None
        if outcome.method != self.outcome.method:
            self._reason = f"{self._why}; {outcome.remark}, which beats the answer of {self.outcome.method}"
        if outcome.method == "search" and not self.monitor.iterations:  # Programs expect a history.
            noise = (outcome.noise_variance or 0) * self.monitor.problem.shape[0]
            self.monitor.record(outcome.method, outcome.residual or noise**0.5, outcome.x)
        self.monitor.notes.insert(0, f"auto chose {outcome.method}: {self._reason}.")
        return outcome

    def _first_of(self, rules: Sequence[Rule]) -> str:
        return next(rule for rule in rules if rule.holds(self.evidence)).reason.format(
            flaw=self.evidence.flaw
        )
