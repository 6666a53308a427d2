"""The variance profile of A: its squared entries, where each column lies in a small share of the rows.

Rows then differ in how much of x is still unknown in them, and columns in the noise that they see. With one
variance for all, message passing would overfit the hardest part of A.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpiamp.arrays import squares
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.layout import Correlations
from mpiamp.solvers.traits import is_peaked

_NEGLIGIBLE = 0.1
"""Squares below this share of the mean one are left out, such as those that centring puts in place of 0."""
_COLUMNS_AT_A_TIME = 256
"""So many are written out together."""


def variance_profile(problem: Problem) -> Any:
    """The local block as a sparse array, or None if one variance serves. Collective.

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
        return abs(found[0]).power(2)
    parts = np.array_split(index, 1 + len(index) // _COLUMNS_AT_A_TIME)
    sizes = (squares(block.panel(slice(None), part)) for part in parts)
    return sparse.hstack([sparse.csc_array(each * (each > _NEGLIGIBLE / m)) for each in sizes], "csc")
