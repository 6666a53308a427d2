"""Least squares on a support, and the pursuit that turns a good estimate into an exactly sparse answer.

Everything here is collective. An `index` lists local columns.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem import Problem

FLOOR = 1e-13
"""The relative residual at which double precision has nothing more to give."""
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
    x, r = _descend(problem.restricted(index), start[index], problem.y, slack=1e-10)
    return Fit(_scattered(problem, index, x), _norm(problem, r))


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
    return _agreed(problem, np.flatnonzero(np.abs(f) > math.sqrt(level * tau2)))


def pursue(problem: Problem, index: Array, start: Array) -> Fit:
    """Alternate least squares with taking in the columns that the residual points to, while that pays."""
    m = problem.shape[0]
    index = _agreed(problem, np.asarray(index, np.int64))
    x, residual = start, math.inf
    part, kept = problem, index
    for _ in range(_ROUNDS):
        count = _count(problem, index)
        if not 0 < count < m:
            break
        if part is problem:
            part = problem.restricted(index)
        else:
            part = replace(part, block=problem.block.columns_again(index, part.block, kept))
        values, r = _descend(part, x[index], problem.y, slack=0.3 * math.sqrt(count / m))
        x, before, residual = _scattered(problem, index, values), residual, _norm(problem, r)
        if residual <= problem.precision * math.sqrt(m):
            return _pruned(problem, part, index, values, residual)
        if not residual < 0.6 * before:
            break
        tau2 = residual**2 / (m - count)
        gradient = problem.add_row_parts((problem.compact or problem.block).adjoint(r))
        gradient[index] = 0
        kept = _agreed(problem, np.flatnonzero(np.abs(values) > math.sqrt(tau2)))
        index = np.concatenate([index[kept], significant(problem, gradient, tau2)])
    return Fit(x, residual)


def _pruned(problem: Problem, part: Problem, index: Array, values: Array, residual: float) -> Fit:
    """Zero the coefficients that rounding alone explains, and decide whether the fit means anything."""
    m = problem.shape[0]
    count = _count(problem, index)
    # First the level that an ill-conditioned support can need, then the level of a good one.
    for factor in (1e3, 10):
        level = factor * max(residual, FLOOR * math.sqrt(m)) / math.sqrt(m - count)
        kept = _agreed(problem, np.flatnonzero(np.abs(values) > level))
        thinned = _scattered(part, kept, values[kept])
        after = _norm(problem, problem.y - part.forward(thinned))
        if after > max(2 * residual, FLOOR * math.sqrt(m)):
            thinned, after, _ = least_squares(part, kept, thinned)
        if after <= problem.precision * math.sqrt(m):
            values, residual = thinned, after
            break
    spare = _count(problem, np.flatnonzero(values == 0))
    meaningful = spare > 0 or count == problem.shape[1] or not _spans_everything(problem, part)
    return Fit(_scattered(problem, index, values), residual, meaningful)


def _spans_everything(problem: Problem, part: Problem) -> bool:
    """Whether these columns would fit any A x, as they can when rows repeat or A is of low rank."""
    probe = problem.forward(np.random.default_rng(0).standard_normal(problem.shape[1])[problem.columns])
    _, r = _descend(part, part.zeros(), probe.astype(problem.y.dtype), slack=1e-3)
    return _norm(problem, r) < 1e-5 * _norm(problem, probe)


def _descend(part: Problem, x: Array, y: Array, slack: float) -> tuple[Array, Array]:
    """Conjugate gradients on the normal equations; returns x and y - A x.

    Stops once the gradient is `slack` times the residual. So a support that lacks columns is solved roughly,
    and a complete one to rounding.
    """
    rows = part.shape[0]
    r, gradient = part.residual_and_gradient(x, y)
    direction, gamma = gradient, float(part.over_columns(energy(gradient)))
    left = _norm(part, r) ** 2
    for _ in range(min(20 + 3 * _count(part, x), 600)):
        if not (gamma > slack**2 * left and gamma > (0.1 * FLOOR) ** 2 * rows and left > FLOOR**2 * rows):
            break
        r_change, gradient_change = part.residual_and_gradient(direction, np.zeros_like(y))
        curvature, cross, left = part.over_rows([energy(r_change), np.vdot(r, r_change).real, energy(r)])
        if not curvature > 0:
            break
        alpha = gamma / curvature
        x, r, gradient = x + alpha * direction, r + alpha * r_change, gradient + alpha * gradient_change
        left += alpha * (2 * cross + alpha * curvature)
        gamma, previous = float(part.over_columns(energy(gradient))), gamma
        direction = gradient + gamma / previous * direction
    return x, y - part.forward(x)


def _scattered(problem: Problem, index: Array, values: Array) -> Array:
    x = problem.zeros()
    x[index] = values
    return x


def _agreed(problem: Problem, index: Array) -> Array:
    """A replicated index sizes the messages that follow, so rounding must not let it differ among ranks."""
    return problem.world.agree(index) if problem.split == "rows" else index


def _count(problem: Problem, items: Array) -> int:
    return int(problem.over_columns(len(items)))


def _norm(problem: Problem, r: Array) -> float:
    return math.sqrt(problem.over_rows(energy(r)))
