"""Rows of y that are far off the fit. Everything is collective."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem

HUBER = 1.345
"""Huber's threshold in standard deviations, which costs 5% of the efficiency under Gaussian noise."""
_MEANS = 200
"""Each gains about a digit once most rows are within the threshold."""
_MEDIAN_SIZE = {"f": 0.6745, "c": math.sqrt(math.log(2))}
"""Of a real and of a complex Gaussian of variance 1."""


def robust_deviation(problem: Problem, r: Array, centred: bool) -> float:
    """The standard deviation of the bulk of r, from its median size. Rows that fit exactly have no say."""
    rows = problem.rows
    if centred:
        r = r - rows.median(r.real) - (1j * rows.median(r.imag) if r.dtype.kind == "c" else 0)
    return max(rows.median(np.abs(r[r != 0])) / _MEDIAN_SIZE[r.dtype.kind], problem.precision)


def winsorised(r: Array, threshold: float) -> Array:
    """r with no entry larger than that. Not collective."""
    return r * (threshold / np.maximum(np.abs(r), threshold))


def location(problem: Problem, r: Array, threshold: float) -> Any:
    """Huber's estimate of the constant in r, by reweighted means. It is 0 unless an intercept is fitted."""
    centre = 0.0
    for _ in range(0 if problem.means is None else _MEANS):
        weights = threshold / np.maximum(np.abs(r - centre), threshold)
        total, weight = problem.rows.total([weights @ (r - centre), weights.sum()])
        centre += (move := (total / weight).item())
        if abs(move) < 1e-11 * threshold:
            break
    return centre
