"""The variance profile of A: its squared entries, where each column lies in a small share of the rows.

Rows then differ in how much of x is still unknown in them, and columns in the noise that they see. With one
variance for all, message passing would overfit the hardest part of A. Everything is collective.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, in_parts, squares
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.layout import Correlations
from mpiamp.solvers.traits import is_peaked

_NEGLIGIBLE = 0.1
"""Squares below this share of the mean one are left out, such as those that centring puts in place of 0."""
_LEAST_SHARED = 0.05
"""Of tau^2, the part that all rows are taken to have, however the rest is spread."""


class Profile(NamedTuple):
    squares: Any
    """Of the local block, as a sparse array."""

    def precisions(self, problem: Problem, spread: Array, tau2: float) -> Array:
        """tau^2 over the variance of each column's gradient, given that of each row's fit."""
        shared = max(tau2 - problem.rows.total(spread.sum()) / problem.shape[0], _LEAST_SHARED * tau2)
        return np.asarray(tau2 / (shared + problem.rows.sum(spread @ self.squares)))


def variance_profile(problem: Problem) -> Profile | None:
    """None if one variance serves.

    It does where common factors mix all rows, and it must where the profile is private or too large.
    """
    block, (m, _) = problem.block, problem.shape
    if problem.private or problem.on_device or len(problem.once(Correlations).factors.removed):
        return None
    compressed = block.compressed(np.arange(0)) is not None
    size = problem.stored_bytes if compressed else problem.y.itemsize * math.prod(problem.shape) / 3
    if problem.world.any(size > problem.workspace_bytes * problem.world.size) or not is_peaked(problem):
        return None
    from scipy import sparse

    if found := block.compressed(index := np.arange(block.shape[1])):
        return Profile(abs(found[0]).power(2))
    sizes = (squares(block.panel(slice(None), part)) for part in in_parts(index))
    return Profile(
        sparse.hstack([sparse.csc_array(each * (each > _NEGLIGIBLE / m)) for each in sizes], "csc")
    )


def relative(problem: Problem, by_row: Array) -> Array:
    """Each of a stack like y over its mean."""
    means = problem.rows.total(by_row.sum(axis=1)) / problem.shape[0]
    return np.asarray(by_row / (means[:, np.newaxis] + np.finfo(float).tiny))
