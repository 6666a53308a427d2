"""A small A as one array, on which supports are searched and sampled. Everything is collective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.dense import stack_of_columns
from mpiamp.problem.problem import Problem
from mpiamp.solvers.supports.sampler import Design

T = TypeVar("T")


class Gathered:
    """The columns that carry information, with their means. All right-hand sides share it."""

    def __init__(self, problem: Problem) -> None:
        problem = problem.with_column_means()
        self._problem = problem.afresh()
        entries, factors = problem.block.entries_and_scale(problem.y.dtype)
        entries, factors = (
            problem.columns.gather(problem.rows.gather(entries).T).T,
            problem.columns.gather(factors),
        )
        scale = factors / (factors.max() or 1)
        # Of equally good columns the longest before scaling comes first, and so wins.
        self.order = np.flatnonzero(scale)[np.argsort(scale[scale > 0].astype(np.float32), kind="stable")]
        A = stack_of_columns(entries, self.order).T
        A *= factors[self.order]
        self.design = Design(
            A,
            scale[self.order],
            len(A) - (problem.means is not None),
            problem.is_table,
            problem.known.get("candidates", 0),
        )

    @classmethod
    def of(cls, problem: Problem) -> Gathered | None:
        """None once time has run out, when an operator's entries may be incomplete."""
        if problem.watch.poll():
            return None
        gathered = problem.once("gathered", lambda: cls(problem))
        if problem.watch.poll():
            del problem.known["gathered"]
            return None
        return gathered

    def sides(self, problems: Sequence[Problem]) -> Array:
        """Their y, in an array of shape (problems, sides under `joint`, m)."""
        stack = np.array([np.atleast_2d(each.with_column_means().y) for each in problems])
        return np.ascontiguousarray(self._problem.rows.gather(stack.T).T)

    def whole(self, x: Array) -> Array:
        """From an array whose last axis is like x, one whose last axis has the design's columns."""
        return self._problem.columns.gather(x.T)[self.order].T

    def own(self, values: Array) -> Array:
        """The inverse. Not collective."""
        places = np.full(self._problem.shape[1], -1)
        places[self.order] = np.arange(len(self.order))
        own: Array = values.take(places := places[self._problem.columns.own], axis=-1)
        own[..., places < 0] = 0
        return own

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """What `work` returns there."""
        with np.errstate(all="ignore"):  # A move among dependent columns scores NaN, and is not taken.
            found = work() if self._problem.world.rank == 0 else None
        return self._problem.world.agree(found)  # type: ignore[return-value]
