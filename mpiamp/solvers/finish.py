"""Least squares on a support, and the pursuit that turns a good estimate into an exactly sparse answer.

Everything here is collective. An `index` lists local columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.linalg import cg
from mpiamp.linalg.cg import FLOOR
from mpiamp.linalg.column_fit import ColumnFit
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_ROUNDS, _PAYS = 12, 0.6
"""The pursuit goes on for at most so many rounds, and while each leaves under this much of the residual."""
_NEXT_TRY = 0.1
"""After a failure the doubt must fall to this much of what it was, and of what least squares left."""


class Fit(NamedTuple):
    x: Array
    """Zero off the support."""
    residual: float
    """||y - A x||, from the exact matrix."""
    exact: bool = False
    """x explains y to rounding, and not merely because it has enough columns to explain anything."""

    def outcome(self, method: str, bayesian: bool, details: dict[str, Any]) -> Outcome:
        """For an exact fit."""
        posterior = Posterior(np.zeros(len(self.x)), (self.x != 0).astype(float)) if bayesian else None
        return Outcome(
            method, "converged", self.x, posterior, 0.0, 0.0, True, details, residual=self.residual
        )


class Trigger(NamedTuple):
    """The doubt below which least squares is first tried, and that below which a run ends with one more
    try."""

    first: float
    last: float


class Clue(NamedTuple):
    """What a method knows of the support."""

    doubt: float
    """A mean square that is 1 at x = 0, and falls as the support gets clearer."""
    x: Array
    f: Array
    tau2: float
    """f is the true x in noise of this variance."""
    last: bool = False
    """Whether no better clue will come, though the run goes on."""


@dataclass
class Finish:
    """Decides when to try for an exact answer."""

    below: float

    @classmethod
    def at(cls, trigger: Trigger | None, settings: Settings) -> Finish:
        return cls(trigger.first if trigger and may_be_exact(settings) else 0.0)

    def attempt(
        self, problem: Problem, settings: Settings, trigger: Trigger, clue: Clue, ending: bool
    ) -> Fit | None:
        """The exact fit, if the support has become much clearer since the last try, and there is one."""
        if not (clue.doubt < self.below or (ending and self.below > 0 and clue.doubt < trigger.last)):
            return None
        fit = pursue(problem, significant(problem, clue.f, clue.tau2), clue.x)
        if fit.exact and not (settings.nonnegative and problem.columns.total(np.sum(fit.x < 0))):
            return fit
        self.below = _NEXT_TRY * min(clue.doubt, fit.residual**2 / problem.shape[0])
        return None


def may_be_exact(settings: Settings) -> bool:
    """Whether the user permits a claim that y is explained to rounding."""
    return settings.finish and not settings.noise_variance


def least_squares(problem: Problem, index: Array, start: Array) -> Fit:
    """The best x on those columns, from `start`, which is shaped like x."""
    x, _, residual = ColumnFit(problem, index).solve(start[index], slack=1e-10)
    return Fit(_scattered(problem, index, x), residual)


def significant(problem: Problem, f: Array, tau2: float) -> Array:
    """The entries of f that stand out of noise of variance tau2. About m / 100 get in by chance."""
    m, n = problem.shape
    chance = min(max(m / 100, 1) / n, 0.1)
    level = (
        -math.log(chance)
        if f.dtype.kind == "c"
        else -2 * math.log(chance * math.sqrt(1 - 2 * math.log(chance)))
    )
    return problem.columns.agree(np.flatnonzero(np.abs(f) > math.sqrt(level * tau2)))


def pursue(problem: Problem, index: Array, start: Array) -> Fit:
    """Alternate least squares with taking in the columns that the residual points to, while that pays."""
    m = problem.shape[0]
    index = problem.covered(index)
    x, residual, fit, kept = start, math.inf, None, index
    for _ in range(_ROUNDS):
        count = problem.columns.count(index)
        if not 0 < count < m:
            break
        if fit is None:
            fit = ColumnFit(problem, index)
        else:
            fit.change(kept, index)
        values, r, left = fit.solve(x[index], 0.3 * math.sqrt(count / m))
        x, before, residual = _scattered(problem, index, values), residual, left
        if residual <= problem.precision * math.sqrt(m):
            return _pruned(problem, fit.part, index, values, residual)
        if not residual < _PAYS * before:
            break
        tau2 = residual**2 / (m - count)
        gradient = problem.rows.sum((problem.compact or problem.block).adjoint(r))
        gradient[index] = 0
        kept = problem.columns.agree(np.flatnonzero(np.abs(values) > math.sqrt(tau2)))
        index = problem.covered(np.concatenate([index[kept], significant(problem, gradient, tau2)]))
    return Fit(x, residual)


def _pruned(problem: Problem, part: Problem, index: Array, values: Array, residual: float) -> Fit:
    """Zero the coefficients that rounding alone explains, and decide whether the fit means anything."""
    m = problem.shape[0]
    count = problem.columns.count(index)
    # First the level that an ill-conditioned support can need, then the level of a good one.
    for factor in (1e3, 10):
        level = factor * max(residual, FLOOR * math.sqrt(m)) / math.sqrt(m - count)
        kept = problem.columns.agree(np.flatnonzero(np.abs(values) > level))
        thinned = _scattered(part, kept, values[kept])
        after = problem.norm(problem.y - part.forward(thinned))
        if after > max(2 * residual, FLOOR * math.sqrt(m)):
            thinned, after, _ = least_squares(part, kept, thinned)
        if after <= problem.precision * math.sqrt(m):
            values, residual = thinned, after
            break
    spare = problem.columns.count(np.flatnonzero(values == 0))
    meaningful = spare > 0 or count == problem.shape[1] or not _spans_everything(problem, part)
    return Fit(_scattered(problem, index, values), residual, meaningful)


def _spans_everything(problem: Problem, part: Problem) -> bool:
    """Whether these columns would fit any A x, as they can when rows repeat or A is of low rank."""
    probe = problem.forward(np.random.default_rng(0).standard_normal(problem.shape[1])[problem.columns.own])
    _, r = cg.least_squares(part, part.zeros(), probe.astype(problem.y.dtype), slack=1e-3)
    return problem.norm(r) < 1e-5 * problem.norm(probe)


def _scattered(problem: Problem, index: Array, values: Array) -> Array:
    x = problem.zeros()
    x[index] = values
    return x
