"""The columns that pull hardest, over all ranks."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem


def strongest(problem: Problem, pull: Array, eligible: Array, count: int) -> Array:
    """Marks the `count` eligible columns, over all ranks, whose pull is largest. Collective."""
    # Single precision makes the pulls of equal columns equal, on any number of ranks.
    pull = pull.astype(np.float32)
    return problem.columns.agree(eligible & (pull >= np.float64(problem.columns.cut(pull[eligible], count))))
