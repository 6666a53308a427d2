"""Least squares on a support, and the pursuit that turns a good estimate into an exactly sparse answer.

Everything here is collective. An `index` lists local columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg import cg
from mpiamp.linalg.cg import FLOOR
from mpiamp.linalg.column_fit import ColumnFit
from mpiamp.problem.outcome import Exact, Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_ROUNDS = 12
"""A pursuit that can reach an exact fit does so within so many rounds."""
_LEAST_PROGRESS = 0.6
"""A round that leaves more than this share of the residual's norm has reached the noise."""
_NEXT_TRY = 0.1
"""After a failed try the error must fall to this share before the next, so that tries stay few."""


class Fit(NamedTuple):
    x: Array
    """Zero off the support."""
    residual: float
    """||y - A x||, from the exact matrix."""
    exact: bool = False
    """x explains y to rounding, and not merely because it has enough columns to explain anything."""

    def is_answer(self, problem: Problem, settings: Settings) -> bool:
        """Whether it is exact, and has the signs that the user has stated."""
        return self.exact and not (settings.nonnegative and problem.columns.total(np.sum(self.x < 0)))

    def outcome(self, method: str, details: dict[str, Any]) -> Outcome:
        """For an exact fit."""
        return Outcome(method, "converged", self.x, Exact(), 0.0, 0.0, details, residual=self.residual)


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
        if fit.is_answer(problem, settings):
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


def correct_mean(problem: Problem, x: Array, variance: Array, noise: float, nonnegative: bool) -> Array:
    """x after a Kalman step on the mean of y, which is known far better than its shrunken weight says."""
    m, kept = problem.shape[0], problem.mean_kept
    if problem.block.shift is None or kept == 0:
        return x
    row = problem.block.shift * problem.block.scale / (1 - kept)
    unexplained = problem.rows.total(problem.y.sum(axis=-1)) / (m * kept) - problem.columns.total(x @ row)
    doubt = problem.columns.total(variance @ np.abs(row) ** 2) + noise / m
    x = x + variance * row.conj() * (unexplained / np.where(doubt > 0, doubt, np.inf))[..., np.newaxis]
    return np.maximum(x, 0) if nonnegative else x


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
        if not residual < _LEAST_PROGRESS * before:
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
    probe = problem.forward(problem.columns.gaussian(np.random.default_rng(0), np.dtype(float)))
    _, r = cg.least_squares(part, part.zeros(), probe.astype(problem.y.dtype), slack=1e-3)
    return problem.norm(r) < 1e-5 * problem.norm(probe)


def _scattered(problem: Problem, index: Array, values: Array) -> Array:
    x = problem.zeros()
    x[index] = values
    return x
