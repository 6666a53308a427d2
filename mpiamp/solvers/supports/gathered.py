"""A small A as one array on every rank. Everything is collective."""

from collections.abc import Sequence

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.dense import stack_of_columns
from mpiamp.problem.problem import Problem
from mpiamp.solvers.supports.chains import Design


class Gathered:
    """The columns that carry information, with their means. `problem.once` makes it for all right-
    hand sides."""

    def __init__(self, problem: Problem) -> None:
        problem = problem.with_column_means()
        self._rows, self._columns = rows, columns = problem.rows, problem.columns
        entries, factors = problem.block.entries_and_scale(problem.y.dtype)
        problem.watch.check()  # Once time has run out, an operator's entries may be incomplete.
        entries, factors = columns.gather(rows.gather(entries).T).T, columns.gather(factors)
        scale = factors / (factors.max() or 1)
        # Of equally good columns the longest before scaling comes first, and so wins.
        self.order = np.flatnonzero(scale)[np.argsort(scale[scale > 0].astype(np.float32), kind="stable")]
        A = stack_of_columns(entries, self.order).T
        A *= factors[self.order]
        self.design = Design(A, scale[self.order], len(A) - (problem.means is not None))

    def sides(self, problems: Sequence[Problem]) -> Array:
        """Their y, in an array of shape (problems, sides under `joint`, m)."""
        stack = np.array([np.atleast_2d(each.with_column_means().y) for each in problems])
        return np.ascontiguousarray(self._rows.gather(stack.T).T)

    def whole(self, x: Array) -> Array:
        """From an array whose last axis is like x, one whose last axis has the design's columns."""
        return self._columns.gather(x.T)[self.order].T

    def own(self, values: Array) -> Array:
        """The inverse. Not collective."""
        places = np.full(self._columns.length, -1)
        places[self.order] = np.arange(len(self.order))
        own: Array = values.take(places := places[self._columns.own], axis=-1)
        own[..., places < 0] = 0
        return own
