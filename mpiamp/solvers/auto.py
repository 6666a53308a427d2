"""Chooses the method: the cheapest whose answer the evidence supports. docs/auto.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from mpiamp.denoisers.base import Posterior
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import amp, descent, evidence, exact, vamp
from mpiamp.solvers.monitor import Monitor

_SOFT_VAMP = "vamp-soft"
_LATER_STAGES = ("vamp", _SOFT_VAMP, "descent")
_FEWEST_FOR_AMP = 100
"""Rows and columns. AMP's theory is for large matrices."""
_FEWEST_ROWS_TO_TRUST = 200
_FEWEST_FOR_ORTHOGONAL = 30
_DECISIVE_NMSE = 3e-3
"""An estimated error so small that the data, not the prior or luck, must have fixed x."""
_LOST_NMSE = 0.05
"""Below this estimated error a method has found x, and what it leaves unexplained is noise."""
_PROMISING_NMSE = 0.5
_VERY_TALL = 200
"""Rows per column beyond which every sensible fit predicts alike."""
_QUICK_SEARCH = 1e7
"""m^2 N up to which a search costs little more than AMP's own overhead."""


def solve(problem: Problem, settings: Settings, monitor: Monitor) -> Outcome:
    """Collective."""
    return solve_many([problem], settings, [monitor])[0]


def solve_many(problems: Sequence[Problem], settings: Settings, monitors: Sequence[Monitor]) -> list[Outcome]:
    """Several right-hand sides on one block. They share AMP's passes, and go their own ways after it."""
    first = problems[0]
    use_amp = min(first.shape) >= _FEWEST_FOR_AMP and not _is_transform(first)
    tries: Sequence[Outcome | None] = [None] * len(problems)
    if use_amp and monitors[0].resumed_method not in _LATER_STAGES:
        tries = amp.solve_many(problems, settings, monitors, tentative=not first.thin)
    flaw = cache(partial(evidence.unlike_random, first, settings.seed))  # Two passes, so only if needed.
    outcomes = []
    for problem, monitor, tried in zip(problems, monitors, tries, strict=True):
        outcome, reason = _Chooser(problem, settings, monitor, flaw).choose(tried)
        monitor.notes.insert(0, f"auto chose {outcome.method}: {reason}.")
        # After AMP the pass would slow the common case, and a transform has too many columns to compare.
        if outcome.exact and outcome is not tried and not _is_transform(problem):
            _mention_twins(problem, outcome, monitor)
        outcomes.append(outcome)
    return outcomes


def _mention_twins(problem: Problem, outcome: Outcome, monitor: Monitor) -> None:
    if count := evidence.twins(problem, outcome.x):
        monitor.notes.append(
            f"x is not unique: {count} of its nonzeros belong to duplicate columns, and could as well be "
            "moved to the copies."
        )


def _is_transform(problem: Problem) -> bool:
    return problem.row_energy is not None


class _Chooser:
    """Each method returns an outcome and the reason for it."""

    def __init__(
        self, problem: Problem, settings: Settings, monitor: Monitor, flaw: Callable[[], str | None]
    ) -> None:
        self.problem, self.settings, self.monitor, self._flaw = problem, settings, monitor, flaw
        self._nearly_square = abs(math.log(problem.shape[0] / problem.shape[1])) < 0.05
        self._may_search = settings.finish and not settings.noise_variance and exact.searchable(problem)
        # Validation would overrule the user's own model of x, so then it is only for emergencies.
        self._has_model = settings.denoiser != "mixture" or any(
            value is not None for value in (settings.rate, settings.variance, settings.groups)
        )

    @property
    def _is_operator(self) -> bool:
        """Whether A is a transform, or an operator too large to write out."""
        problem = self.problem
        if _is_transform(problem):
            return min(problem.shape) >= _FEWEST_FOR_AMP
        return problem.large_operator

    @property
    def _is_random(self) -> bool:
        """Whether A is one for which the theory of message passing holds."""
        suits = min(self.problem.shape) >= _FEWEST_FOR_AMP and not _is_transform(self.problem)
        return suits and not self._nearly_square and self._flaw() is None

    def choose(self, by_amp: Outcome | None) -> tuple[Outcome, str]:
        problem = self.problem
        if self.monitor.resumed_method in _LATER_STAGES:
            return self._after_amp("an earlier run had ruled out AMP")
        if by_amp is None:
            if _is_transform(problem) and min(problem.shape) >= _FEWEST_FOR_AMP:
                return self._after_amp("A has orthogonal rows")
            return self._search() or self._after_amp("A is too small for AMP")
        if by_amp.exact:
            return by_amp, "a sparse x explains y to rounding"
        if by_amp.status in ("interrupted", "time-limit") or self._out_of_iterations():
            return by_amp, "it is the cheapest method, and was stopped before its answer could be judged"
        if by_amp.status != "converged":
            return self._after_amp("AMP does not settle on this matrix")
        if self._nearly_square and not self._decisive(by_amp):
            return self._after_amp("A is nearly square, where AMP cannot tell a dense x from noise")
        if (flaw := self._flaw()) is None:
            quick = problem.shape[0] ** 2 * problem.shape[1] <= _QUICK_SEARCH
            lost = evidence.estimated_nmse(problem, by_amp) > _LOST_NMSE
            found = self._search() if quick and lost else None
            return found or self._unless_noise(by_amp, "A behaves like a random matrix, which suits AMP")
        if self._has_model or (self._decisive(by_amp) and not ShortGram(problem).affordable(copies=3)):
            return by_amp, "AMP converged, though A is not like a random matrix"
        return self._after_amp(f"A does not suit AMP, as {flaw}")

    def _after_amp(self, why: str) -> tuple[Outcome, str]:
        problem, settings, monitor = self.problem, self.settings, self.monitor
        gram = ShortGram(problem.with_column_means())
        promising = False
        if monitor.resumed_method not in (_SOFT_VAMP, "descent"):
            found = vamp.run(
                problem, gram, settings, monitor, tentative=not (self._has_model or self._is_random)
            )
            if chosen := self._judge_vamp(found, why):
                return chosen
            # By conjugate gradients, VAMP on every fold takes several times as long as all the other fits.
            bar = _PROMISING_NMSE if gram.affordable(copies=3) else _LOST_NMSE
            promising = evidence.estimated_nmse(problem, found) < bar and self._credible(found)
            del found
        if self._is_operator and not settings.nonnegative and monitor.resumed_method != "descent":
            # Imaging operators have rows, such as low frequencies, that no others can predict.
            soft = replace(settings, denoiser="soft", groups=None, rate=None, variance=None)
            found = vamp.run(problem, gram, soft, monitor, tentative=False, stage=_SOFT_VAMP)
            if chosen := self._judge_vamp(found, f"{why}; VAMP needed the soft threshold to settle"):
                return chosen
            del found
        outcome = descent.run(problem, gram, settings, monitor, with_vamp=promising)
        unused = "; VAMP did not converge, so the given prior is not used" if self._has_model else ""
        return outcome, f"{why}{unused}; {descent.verdict(outcome)}"

    def _judge_vamp(self, found: Outcome, why: str) -> tuple[Outcome, str] | None:
        """The final answer, if there is no need to validate."""
        problem = self.problem
        if found.exact:
            return found, f"{why}; a sparse x explains y to rounding"
        if found.status in ("interrupted", "time-limit") or self._out_of_iterations():
            return found, f"{why}; VAMP was stopped before its answer could be judged"
        credible = found.status == "converged" and self._credible(found)
        if credible and self._decisive(found):
            return found, f"{why}; the data leave VAMP's answer in little doubt"
        if (searched := self._search()) or found.status != "converged":
            return searched
        if found.details["orthogonal"] and min(problem.shape) >= _FEWEST_FOR_ORTHOGONAL:
            return self._unless_noise(found, f"{why}; VAMP is at its best without correlations")
        if self._is_random:
            return self._unless_noise(found, f"{why}; A behaves like a random matrix, which suits VAMP")
        if self._has_model:
            return found, f"{why}; VAMP converged with the given prior"
        if credible and self._is_operator and evidence.estimated_nmse(problem, found) < _LOST_NMSE:
            return found, f"{why}; VAMP converged with a small estimated error"
        if problem.shape[0] >= _VERY_TALL * problem.shape[1] and self._fits_fully(found):
            return found, "there are so many rows per column that VAMP's answer needs no validation"
        return None

    def _credible(self, found: Outcome) -> bool:
        return found.details["orthogonal"] or not evidence.entangled(self.problem, found)

    def _search(self) -> tuple[Outcome, str] | None:
        found = exact.search(self.problem, self.settings) if self._may_search else None
        self._may_search = False
        if found is None:
            return None
        return found, "the problem is small enough to search for the sparsest x that explains y"

    def _decisive(self, outcome: Outcome) -> bool:
        enough = self.problem.shape[0] >= _FEWEST_ROWS_TO_TRUST
        return enough and evidence.estimated_nmse(self.problem, outcome) < _DECISIVE_NMSE

    def _fits_fully(self, outcome: Outcome) -> bool:
        """Whether the residual is within 1% of the noise, which on a tall A is that of least squares."""
        left = self.problem.residual(outcome.x) ** 2 / self.problem.shape[0]
        return left <= 1.01 * (outcome.noise_variance or 0)

    def _out_of_iterations(self) -> bool:
        return self.monitor.iterations >= (self.settings.max_iterations or math.inf)

    def _unless_noise(self, outcome: Outcome, reason: str) -> tuple[Outcome, str]:
        if self._has_model or not evidence.explains_nothing(self.problem, outcome):
            return outcome, reason
        x, rows = self.problem.zeros(), self.problem.shape[0]
        posterior = outcome.posterior and Posterior(outcome.posterior.variance, np.zeros(len(x)))
        nothing = replace(
            outcome, x=x, posterior=posterior, noise_variance=1.0, residual=None, squared_error=rows
        )
        return nothing, f"{reason}; y cannot be told from noise, so x is zero"
