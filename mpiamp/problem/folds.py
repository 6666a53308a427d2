"""Rows held out in turn, the same ones on any number of ranks."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.standardised import FEWEST_SECRET_ROWS
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.problem import Problem

_FEW_ROWS = 300
"""So few can spare fewer, and are cheap to fit more often: they get ten folds, and more get five."""

T = TypeVar("T")


class Folds:
    """K-fold cross-validation. Making one is collective.

    A stack has K + 1 members: member f leaves out fold f, and the last uses every row.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem = problem
        random = np.random.default_rng(seed)
        kinds = _runs_of_rows(problem) if problem.rows.secret else _kinds_of_row(problem, random)
        distinct = int(kinds.max()) + 1
        rows = len(kinds) if problem.rows.secret else distinct
        self.count = min(distinct, 10 if rows <= _FEW_ROWS else 5)
        self.all_labels = (random.permutation(distinct) % self.count)[kinds]
        self.labels = self.all_labels[problem.rows.own]
        """The fold of each local row."""
        self.sizes = problem.shape[0] - np.bincount(self.all_labels, minlength=self.count + 1)
        """The number of rows that each member uses."""
        self.stack = MaskedProblem(problem, self.labels != np.arange(self.count + 1)[:, np.newaxis])

    def dealt(self, prepare: Callable[[int], T]) -> Iterator[T]:
        """What `prepare`, which is collective, gives for this rank's share of the members. Each comes once
        all ranks have theirs, so that none waits for another's work."""
        world, count = self.problem.world, self.count + 1
        for first in range(0, count, world.size):
            self.problem.watch.check()
            own = []
            for member in range(first, min(first + world.size, count)):
                own.append(prepare(member))
                if member - first != world.rank:
                    own.pop()
            if own:
                yield own.pop()

    def member(self, index: int) -> MaskedProblem:
        """The rows of one member of a stack."""
        return MaskedProblem(self.problem, self.labels != index if index < self.count else None)

    def held_out(self, residuals: Array) -> Array:
        """From a stack of residuals, each row's residual under the fit that left it out."""
        return residuals[self.labels, np.arange(len(self.labels))]


def _runs_of_rows(problem: Problem) -> Array:
    """Numbers all m rows from 0 in runs within each rank. Folds that differ by one row would give it away."""
    runs: list[Array] = []
    for length in filter(None, problem.rows.lengths):
        own = np.minimum(np.arange(length) // FEWEST_SECRET_ROWS, length // FEWEST_SECRET_ROWS - 1)
        runs.append(own + (runs[-1][-1] + 1 if runs else 0))
    return np.concatenate(runs)


def _kinds_of_row(problem: Problem, random: np.random.Generator) -> Array:
    """Numbers all m rows from 0, with one number for the copies of a repeated equation. Collective.

    A copy left among the rows in use would reward a fit for learning the noise by heart. That takes as
    many columns as there are distinct rows; with fewer, equal rows are taken as independent samples.
    """
    rows, columns = problem.shape
    probe = random.standard_normal(columns)[problem.columns.own] + problem.zeros()
    mark = problem.rows.gather_product((problem.forward(probe) + problem.y).real)
    order = np.argsort(mark)
    kinds = np.empty(rows, int)
    kinds[order] = np.cumsum(np.diff(mark[order], prepend=mark[order[0]]) > 1e-11 * np.abs(mark).max())
    return kinds if 3 <= kinds.max() < min(columns, rows - 1) else np.arange(rows)
