"""Counts, whose variance is their mean. Least squares under those weights is Fisher's method of scoring."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem

SCORING_ROUNDS = 2
"""Weighted solves for a sparse x. One is already efficient for many counts, and the second serves few."""
LEAST_MEAN = 0.2
"""No row's mean is taken to be below this share of the average, since a fit near 0 is too unsure a weight."""


def count_precisions(problem: Problem, means: Array) -> Array:
    """Of rows with those fitted means, beside one of the average mean. Collective."""
    average = float(problem.rows.total(np.maximum(means, 0).sum())) / problem.shape[0] or 1.0
    return np.asarray(average / np.maximum(means, LEAST_MEAN * average))
