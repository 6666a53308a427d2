"""Least squares on a changing set of columns. Everything is collective.

A few columns are solved by their Gram matrix, which spares dozens of steps of conjugate gradients.
"""

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg import cg
from mpiamp.linalg.cg import FLOOR
from mpiamp.machine.products import cholesky
from mpiamp.problem.problem import Problem

_MOST_COLUMNS = 300
"""The Gram matrix of so many real columns costs what the steps' passes over them do."""
_WORK = 1e7
"""In one process a Gram matrix with m k^2 up to this costs less than the steps' overhead."""
_WORK_PER_RANK = 2e8
"""On several ranks one with this much for each costs less than the steps' collectives."""
_RIDGE = 1e-11
"""With this ridge dependent columns share their weight, as they do under conjugate gradients."""
_REFINEMENTS = 3
"""So many steps of iterative refinement undo its bias, unless the columns are nearly dependent."""


class ColumnFit:
    """`part` is the problem on the present local columns."""

    def __init__(self, problem: Problem, index: Array) -> None:
        self._problem, self.part = problem, problem.restricted(index)
        self._gram: Array = np.empty((0, 0))
        """Of the first so many columns."""

    def change(self, kept: Array, index: Array) -> None:
        """To other columns, of which the first are at the positions `kept` among the present ones."""
        problem, was_copied = self._problem, self.part.block.dense
        self.part = problem.on(problem.block.columns_again(index, self.part.block, kept))
        if was_copied and not self.part.block.dense:  # There may be room now that the last copy is gone.
            self.part = problem.restricted(index)
        if len(self._gram):
            self._gram = self._gram.take(kept, 0).take(kept, 1)

    def solve(self, x: Array, slack: float) -> tuple[Array, Array, float]:
        """As `cg.least_squares` for the problem's y, with the residual's norm."""
        if not self._gram_pays(len(x)):
            self._gram = np.empty((0, 0))
        elif found := self._by_gram(x, slack):
            return found
        x, r = cg.least_squares(self.part, x, self.part.y, slack)
        return x, r, self.part.norm(r)

    def _gram_pays(self, k: int) -> bool:
        """It is not made where entries of A would have to travel."""
        problem = self._problem
        if problem.private or not problem.explicit or len(problem.columns.lengths) > 1 or problem.thin:
            return False
        ranks, itemsize = problem.world.size, problem.y.itemsize
        if not 0 < k * max(problem.rows.lengths) * itemsize <= problem.workspace_bytes / 2:
            return False
        work = _WORK if ranks == 1 else _WORK_PER_RANK * ranks
        return k * (itemsize // 8) ** 2 <= _MOST_COLUMNS or problem.shape[0] * k * k <= work

    def _by_gram(self, x: Array, slack: float) -> tuple[Array, Array, float] | None:
        """None if the columns are nearly dependent."""
        part, k, known = self.part, len(x), len(self._gram)
        new = np.empty((k - known + 1, k), x.dtype)
        new[:-1] = part.block.gram(slice(known, None), slice(None) if known else None)
        new[-1] = part.block.row_sweep(x, part.y)[1]
        sums, gram = part.rows.sum(new), np.empty((k, k), x.dtype)
        gram[:known, :known], gram[known:], gradient = self._gram, sums[:-1], sums[-1]
        gram[:known, known:] = gram[known:, :known].T.conj()
        self._gram, solve, floor = gram, cholesky(gram, _RIDGE), FLOOR**2 * part.shape[0]
        for _ in range(_REFINEMENTS):
            x = x + solve(gradient)
            r, gradient = part.block.row_sweep(x, part.y)
            sums = part.rows.sum(np.concatenate([gradient, [energy(r)]]))
            gradient, left = sums[:k], float(sums[k].real)
            if part.columns.agree(energy(gradient) <= max(slack**2 * left, 0.01 * floor) or left <= floor):
                return part.columns.agree(x), r, math.sqrt(left)
        return None
