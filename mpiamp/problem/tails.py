"""Columns of which the rows show only a far tail, as a mask leaves of a peak. Everything is collective.

Priors apply to columns of norm 1, so that noise would give these huge effects. They get none.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mpiamp.arrays import squares
from mpiamp.problem.adjust import FAINT
from mpiamp.problem.problem import Problem

_UNDERFLOWING = 1e-60
"""Of the largest column's energy. No choice of units makes a column this faint."""
_COLUMNS_AT_A_TIME = 16
"""So many are written out together."""


def without_tails(problems: list[Problem]) -> list[Problem]:
    """A tail is faint, has most of its energy in one row, and unlike a rare indicator dies away gradually."""
    problem = problems[0]
    scale = problem.block.scale
    least = min(problem.world.each(float(scale.min(initial=np.inf, where=scale > 0))))
    faint = problem.columns.agree(np.flatnonzero(scale > least / FAINT**0.5))
    if not (problem.explicit and problem.columns.count(faint)):
        return problems
    tails = scale > least / _UNDERFLOWING**0.5
    for index in np.array_split(faint, 1 + len(faint) // _COLUMNS_AT_A_TIME) if len(faint) else ():
        shares = squares(
            problem.block.columns(index).given_forward(np.diag(scale[index]).astype(problem.y.dtype))
        )
        sums = [
            shares.sum(axis=1),
            np.vecdot(shares, shares),
            np.count_nonzero((shares > 0) & (shares < FAINT**2), axis=1),
        ]
        second, fourth, fading = problem.rows.sum(np.array(sums))
        tails[index] |= (2 * fourth > second**2) & (fading > 0)
    if not problem.world.any(tails.any()):
        return problems
    kept = problem.columns.agree(scale * ~tails)
    problems = [each.rescaled(kept) for each in problems]
    return [replace(each, block=problems[0].block, compact=None, memo=problems[0].memo) for each in problems]
