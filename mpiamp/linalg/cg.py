"""Conjugate gradients (Hestenes and Stiefel). Everything here is collective, and may raise Stopped."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.axis import Axis
from mpiamp.problem.problem import Problem

FLOOR = 1e-13
"""The relative residual at which double precision has nothing more to give."""
_TINY = float(np.finfo(float).tiny)
_QUICK_STEPS = 8
"""On a small stored matrix one look at the clock, which is a collective, serves so many steps."""
_QUICK_BYTES = 64e6
"""Up to this size on each rank those steps take a fraction of a second."""
_TOLERANCE = 1e-3
"""The answers of `solve_positive` go into statistics that are far less sure than this."""
_LIMIT = 200
"""It stops after so many steps, since its caller starts the next solve from that answer."""
_MOST_STEPS = 600
"""Of least squares, which in exact arithmetic would need one per column, and in fact needs about three."""


def solve_positive(
    problem: Problem,
    axis: Axis,
    times: Callable[[Array], Array],
    targets: Array,
    start: Array,
    tolerance: float = _TOLERANCE,
    limit: int = _LIMIT,
) -> Array:
    """M^-1 of each of a stack of `targets` along that axis, where times(v) = M v and M is positive definite.

    `start` need be right only in its direction.
    """

    def curved(direction: Array) -> tuple[Array, Array]:
        image = times(direction)
        return image, _dots(axis, direction, image)

    goal = tolerance**2 * _dots(axis, targets, targets)
    image, curvature = curved(start)
    scale = _dots(axis, start, targets) / (curvature + _TINY)
    for step, (solutions, size, _) in enumerate(
        _steps(problem, axis, curved, scale * start, targets - scale * image, problem.shape[1])
    ):
        if step == limit or (step > 1 and np.all(size <= goal)):
            return solutions
    raise AssertionError


def least_squares(
    problem: Problem, x: Array, y: Array, slack: float, enough: float = 0.0
) -> tuple[Array, Array]:
    """Minimises ||y - A x|| from x by CGLS; returns x and y - A x.

    It stops once the gradient is `slack` times the residual, so that a support that lacks columns is solved
    roughly and a complete one to rounding, or once the residual's mean square is `enough`.
    """
    m, columns = problem.shape[0], problem.columns.count(x)
    limit = min(20 + 3 * columns, _MOST_STEPS)
    r, gradient = problem.residual_and_gradient(x, y)
    change, nothing, curvature, cross, left = r, np.zeros_like(y), 0.0, 0.0, problem.norm(r) ** 2

    def scalars() -> list[Any]:
        return [energy(change), np.vdot(r, change).real, energy(r)]

    def curved(direction: Array) -> tuple[Array, float]:
        nonlocal change, curvature, cross, left
        if len(problem.rows.lengths) > 1:  # One message serves the vector and the scalars.
            change, back = problem.block.row_sweep(direction, nothing)
            both = problem.rows.sum(np.append(back, scalars()))
            back, sums = both[:-3], both[-3:].real
        else:
            change, back = problem.residual_and_gradient(direction, nothing)
            sums = problem.rows.total(scalars())
        curvature, cross, left = sums.tolist()
        return -back, curvature

    for step, (x, size, alpha) in enumerate(_steps(problem, problem.columns, curved, x, gradient, columns)):  # noqa: B007, B020
        if step:
            r, left = r + alpha * change, left + alpha * (2 * cross + alpha * curvature)
        flat = not size > max(slack**2 * left, (0.1 * FLOOR) ** 2 * m)
        if step == limit or flat or not left > max(FLOOR**2, enough) * m:
            break
    return x, y - problem.forward(x)


def steps_per_check(problem: Problem, columns: int) -> int:
    """How many passes over so many columns one look at the clock may serve. Not collective."""
    read = min(problem.stored_bytes, problem.shape[0] * columns * problem.y.itemsize) / problem.world.size
    return _QUICK_STEPS if problem.explicit and not problem.in_file and read < _QUICK_BYTES else 1


def _steps(
    problem: Problem,
    axis: Axis,
    curved: Callable[[Array], tuple[Array, Any]],
    x: Array,
    rest: Array,
    columns: int,
) -> Iterator[tuple[Array, Any, Any]]:
    """Each iterate for M (x' - x) = rest, with its residual's energy and the length of the step that led to
    it.

    curved(d) gives M d and <d, M d>, from a pass over so many columns.
    """
    every = steps_per_check(problem, columns)
    direction, size = rest, _dots(axis, rest, rest)
    length = 0 * size
    for step in count(1):
        yield x, size, length
        if step % every == 0:
            problem.watch.check()
        image, curvature = curved(direction)
        length = size / (curvature + _TINY) * (curvature > 0)
        x, rest = x + length * direction, rest - length * image
        previous, size = size, _dots(axis, rest, rest)
        direction = rest + size / (previous + _TINY) * direction


def _dots(axis: Axis, a: Array, b: Array) -> Any:
    """A column of them for a stack of vectors. For one it is a float, whose arithmetic is far quicker."""
    dots = axis.total(np.vecdot(a, b).real)
    return dots[..., np.newaxis] if a.ndim > 1 else float(dots)
