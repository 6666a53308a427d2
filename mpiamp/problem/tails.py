"""Columns of which the rows show only a far tail, as a mask leaves of a peak. Everything is collective.

Priors apply to columns of norm 1, so that noise would give these huge effects. They get none.
"""

from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, in_parts, squares
from mpiamp.operators.block import Block
from mpiamp.problem.problem import Problem

_FAINT = 1e-6
"""Of the columns' mean energy. A column with less is in other units, or a tail."""
_UNDERFLOWING = 1e-60
"""No choice of units makes a column this faint."""


def without_tails(problems: list[Problem], given: Block, weights: Array | None) -> list[Problem]:
    """A tail is faint, has most of its energy in one row, and unlike a rare indicator dies away gradually.

    That shows only in the `given` block, since centring adds to every entry.
    """
    problem = next((each for each in problems if each.x_unit), None)
    if problem is None or problem.large_operator:
        return problems
    scale, faintness = problem.block.scale, problem.user_weights()
    faint = problem.columns.agree(np.flatnonzero(faintness > 1 / _FAINT))
    if not problem.columns.count(faint):
        return problems
    tails = faintness > 1 / _UNDERFLOWING
    for index in in_parts(faint):
        sizes = squares(given.columns(index).forward(np.diag(scale[index]).astype(problem.y.dtype)))
        sizes *= 1 if weights is None else weights
        second, fourth = problem.rows.sum(np.array([sizes.sum(axis=1), np.vecdot(sizes, sizes)]))
        fading = np.count_nonzero((sizes > 0) & (sizes < _FAINT**2 * second[:, np.newaxis]), axis=1)
        tails[index] |= (2 * fourth > second**2) & (problem.rows.sum(1.0 * fading) > 0)
    if not problem.world.any(tails.any()):
        return problems
    kept = problem.columns.agree(scale * ~tails)
    problems = [each.rescaled(kept) for each in problems]
    return [replace(each, block=problems[0].block, compact=None, memo=problems[0].memo) for each in problems]
