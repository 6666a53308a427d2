"""Entries of x on columns that are too faint for y to show them. Everything is collective."""

import numpy as np

from mpiamp.arrays import squares
from mpiamp.problem.outcome import Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers.traits import DETECTABLE, TAIL_FACTOR

_FAINT = 0.1
"""A column with this share of the usual energy may hide an entry of x."""
_RARE = 0.05
"""The expected number of hidden entries below which none is allowed for."""
_MEAN_OVER_TYPICAL = 3.5
"""The mean of a Gaussian's square over its geometric mean."""
_CLEARLY = 30
"""Two sums of squared deviations of logarithms differ clearly by this, six times the variance of the
logarithm of a Gaussian's square."""


def hidden_error(problem: Problem, reference: Reference) -> tuple[float, float]:
    """The NMSE, and its tail, if those columns have entries as often and as large as the others.

    Beside an intercept, columns have no common units, and the constant ones belong to the intercept.
    """
    if problem.has_fixed_effects or reference.noise == np.inf or not problem.once(_has_faint_columns):
        return 0.0, 0.0
    weights, sizes = problem.user_weights(), squares(np.atleast_2d(reference.x)).sum(axis=0)
    seen = sizes > DETECTABLE * reference.noise
    logs = np.log([sizes[seen] * weights[seen], sizes[seen]])
    count, user, unit, user_squares, unit_squares = problem.columns.total(
        [seen.sum(), *logs.sum(1), *np.vecdot(logs, logs)]
    )
    faint, count = weights == 0, count or 1
    # Unless the entries are clearly more alike on unit columns, any column may hold one of the usual size.
    if unit_squares - unit**2 / count > user_squares - user**2 / count - _CLEARLY:
        usual = _MEAN_OVER_TYPICAL * np.exp(user / count)
        faint |= weights > max(1 / _FAINT, usual / (DETECTABLE * reference.noise + 1e-300))
    expected = problem.columns.total(faint.sum()) * count / problem.shape[1]
    if expected <= _RARE:
        return 0.0, 0.0
    tail = (expected + 2 * expected**0.5) / count
    return max(expected / count, tail / TAIL_FACTOR), tail


def _has_faint_columns(problem: Problem) -> bool:
    weights = problem.user_weights()
    return bool(problem.columns.total(np.count_nonzero((weights == 0) | (weights > 1 / _FAINT))))
