"""Least squares on a support, and the pursuit that turns a good estimate into an exactly sparse answer.

Everything here is collective. An `index` lists local columns.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg import cg
from mpiamp.linalg.cg import FLOOR
from mpiamp.problem.problem import Problem

_ROUNDS = 12


class Fit(NamedTuple):
    x: Array
    """Zero off the support."""
    residual: float
    """||y - A x||, from the exact matrix."""
    exact: bool = False
    """x explains y to rounding, and not merely because it has enough columns to explain anything."""


def least_squares(problem: Problem, index: Array, start: Array) -> Fit:
    """The best x on those columns, by conjugate gradients from `start`, which is shaped like x."""
    x, r = cg.least_squares(problem.restricted(index), start[index], problem.y, slack=1e-10)
    return Fit(_scattered(problem, index, x), problem.norm(r))


def exact_fit(problem: Problem, index: Array, start: Array) -> Array | None:
    """The sparse x that explains y to rounding, if a pursuit from those columns finds one."""
    fit = pursue(problem, index, start)
    return fit.x if fit.exact else None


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
    index = _covered(problem, index)
    x, residual = start, math.inf
    part, kept = problem, index
    for _ in range(_ROUNDS):
        count = problem.columns.count(index)
        if not 0 < count < m:
            break
        if part is problem:
            part = problem.restricted(index)
        else:
            part = replace(part, block=problem.block.columns_again(index, part.block, kept))
        values, r = cg.least_squares(part, x[index], problem.y, slack=0.3 * math.sqrt(count / m))
        x, before, residual = _scattered(problem, index, values), residual, problem.norm(r)
        if residual <= problem.precision * math.sqrt(m):
            return _pruned(problem, part, index, values, residual)
        if not residual < 0.6 * before:
            break
        tau2 = residual**2 / (m - count)
        gradient = problem.rows.sum((problem.compact or problem.block).adjoint(r))
        gradient[index] = 0
        kept = problem.columns.agree(np.flatnonzero(np.abs(values) > math.sqrt(tau2)))
        index = _covered(problem, np.concatenate([index[kept], significant(problem, gradient, tau2)]))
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


def _covered(problem: Problem, index: Array) -> Array:
    """The columns to fit, alike on the ranks that share them, and never just one of a private rank's."""
    index = problem.columns.agree(np.asarray(index, np.int64))
    return np.concatenate([index, np.setdiff1d(problem.cover(), index)]) if len(index) == 1 else index
