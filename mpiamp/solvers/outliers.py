"""Rows of y that are far off the fit. Everything is collective."""

import math

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem

HUBER = 1.345
"""Huber's threshold in standard deviations, which costs 5% of the efficiency under Gaussian noise."""
_ROUNDS = 200
"""A limit on the steps of a robust regression. From a near start it takes about three."""
_FIRST_SHARE = 1e-4
"""Of the clipped rows' weights, for a start that is near. The step is then all but Newton's."""
_LEAST_SHARE = 1e-8
"""It keeps the step finite when every row is clipped."""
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


def regression(problem: Problem, basis: Array, r: Array, threshold: float, start: Array | None) -> Array:
    """Huber's estimate of the coordinates of r in a few orthonormal columns.

    With their full weights, the clipped rows make a step of reweighted least squares, which always descends.
    With none they make Newton's, which ends at once if no row crosses the threshold. Their share falls while
    steps keep their direction, and rises when one has overshot.
    """
    coordinates = np.zeros(basis.shape[1], r.dtype) if start is None else start.copy()
    share, move = 1.0 if start is None else _FIRST_SHARE, np.zeros_like(coordinates)
    gain = 0.0
    for _ in range(_ROUNDS if len(coordinates) else 0):
        misfit = r - basis @ coordinates
        weights = threshold / np.maximum(np.abs(misfit), threshold)
        curved = basis * np.where(weights < 1, share * weights, 1)[:, np.newaxis]
        system = problem.rows.total(basis.conj().T @ np.column_stack([curved, weights * misfit]))
        if not problem.world.settled(np.vdot(move, system[:, -1]).real >= -gain / 2):
            coordinates, share, move = coordinates - move, min(100 * share, 1), 0 * move
            continue
        move = problem.world.settled(np.linalg.solve(system[:, :-1], system[:, -1]))
        coordinates, share = coordinates + move, max(share / 10, _LEAST_SHARE)
        gain, rounding = float(np.vdot(move, system[:, -1]).real), 1e-14 * np.abs(coordinates).max()
        if np.abs(move).max() < 1e-10 * threshold * math.sqrt(problem.shape[0]) + rounding:
            break
    return coordinates
