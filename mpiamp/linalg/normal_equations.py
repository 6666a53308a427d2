"""Least squares on a few columns by their Gram matrix, in place of dozens of steps of conjugate gradients."""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg.cg import FLOOR
from mpiamp.problem.problem import Problem

_WORK, _WORK_PER_RANK = 1e7, 2e8
"""The m k^2 that costs less than the steps' overhead in one process, and than their collectives in
several."""
_RIDGE, _REFINEMENTS = 1e-11, 3
"""Dependent columns share their weight, as they do under conjugate gradients. Refinement undoes the rest."""


def least_squares(problem: Problem, x: Array, slack: float) -> tuple[Array, Array, float] | None:
    """As `cg.least_squares` for the problem's y, with the residual's norm. Collective.

    None if that would be quicker, if entries of A would have to travel, or if the columns are nearly
    dependent.
    """
    m, k, ranks = problem.shape[0], len(x), problem.world.size
    if problem.private or not problem.explicit or len(problem.columns.lengths) > 1 or problem.thin:
        return None
    if not 0 < m * k * k <= (_WORK if ranks == 1 else _WORK_PER_RANK * ranks):
        return None
    A, y = problem.block.panel(slice(None), slice(None)), problem.y
    adjoint, r = A.conj().T, y - A @ x
    sums = problem.rows.sum(np.vstack([adjoint @ A, adjoint @ r]))
    gram, gradient = sums[:k], sums[k]
    gram.flat[:: k + 1] += _RIDGE
    for _ in range(_REFINEMENTS):
        x = x + np.linalg.solve(gram, gradient)
        r = y - A @ x
        sums = problem.rows.sum(np.append(adjoint @ r, energy(r)))
        gradient, left = sums[:k], float(sums[k].real)
        if problem.columns.agree(
            energy(gradient) <= max(slack**2 * left, (0.1 * FLOOR) ** 2 * m) or left <= FLOOR**2 * m
        ):
            return problem.columns.agree(x), r, math.sqrt(left)
    return None
