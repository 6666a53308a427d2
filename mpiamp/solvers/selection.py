"""The columns with the largest gradients, over all ranks."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem


def strongest(problem: Problem, gradient: Array, eligible: Array, count: int) -> Array:
    """Marks the `count` eligible columns, over all ranks, whose gradient is largest. Collective."""
    # Single precision makes the gradients of equal columns equal, on any number of ranks.
    gradient = gradient.astype(np.float32)
    return problem.columns.agree(
        eligible & (gradient >= np.float64(problem.columns.cut(gradient[eligible], count)))
    )
