"""Whether another x, as sparse, explains y to rounding too. Products alone tell. Everything is collective."""

from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.linalg import cg
from mpiamp.problem.outcome import Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers.duplicates import ambiguous

_SOLVED = 1e-9
"""Least squares goes on to this ratio of gradient to residual, far below what counts as in the span."""
_IN_SPAN = 1e-6
"""A column whose product with a random vector orthogonal to the support is below this lies in its span."""
_FREE = 1e-4
"""In a null vector with entries of about 1, a smaller entry than this is rounding error."""
_TINY = 1e-3
"""An entry below this share of ||y|| may be rounding error that nearly dependent columns have magnified."""


def of_exact_answer(problem: Problem, x: Array, seed: int) -> Reference:
    """Columns that lie in the span of the support join it. Entries that a null vector of those can move are
    not pinned down."""
    used, random = np.atleast_2d(x).any(axis=0), np.random.default_rng(seed)
    problem = replace(problem, y=np.atleast_2d(problem.y)[0])
    part = problem.restricted(problem.covered(np.flatnonzero(used)))
    z = cg.least_squares(part, part.zeros(), problem.rows.gaussian(random, x.dtype), _SOLVED)[1]
    spanned = (np.abs(problem.adjoint(z)) < max(_IN_SPAN, problem.precision)) & (problem.block.scale > 0)

    index = problem.covered(np.flatnonzero(used | spanned))
    part, free = problem.restricted(index), np.zeros(x.shape[-1], bool)
    null = problem.columns.gaussian(random, x.dtype)[index]
    null, image = cg.least_squares(part, null, np.zeros_like(z), 0.0)
    size = problem.columns.total(energy(null))
    if size > _FREE**2 and problem.norm(image) ** 2 < max(_IN_SPAN**2 / 100, problem.precision**2) * size:
        free[index] = np.abs(null) > _FREE
    squares = np.abs(x) ** 2 * free
    if not (nmse := problem.relative_error(squares, x, unseen=False)):
        sizes = np.atleast_2d(np.abs(x)).max(axis=0)
        free[index] = (np.abs(null) > _FREE) & (sizes[index] < _TINY * problem.shape[0] ** 0.5)
        return Reference(x, 0.0, 0.0, 0.0, Posterior(np.zeros(x.shape), used / (1.0 + free)), duplicates=())
    posterior = Posterior(squares, np.where(free, 0.5, used))
    pairs = ambiguous(problem, x * free, problem.precision**2)[0]
    cause = "Other columns explain y as well: a part of x has more nonzeros than its rows can pin down"
    # The answer may have strayed far along a null vector, where the shortest x that fits has not.
    shortest = np.array(x)
    for side in np.atleast_2d(shortest):
        side[index] = cg.least_squares(part, part.zeros(), part.forward(side[index]), 0.0)[0]
    return Reference(shortest, nmse, 2 * nmse, 0.0, posterior, duplicates=pairs, cause=cause)
