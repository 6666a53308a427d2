"""What each way of checking an answer gives, and sizes in the user's units. Everything is collective."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

DETECTABLE = 10
"""An entry of x stands out once its square is this many times the noise's variance."""


class Finding(NamedTuple):
    """The error of any answer is its distance from `x`, plus the error of that."""

    x: Array
    nmse: float
    tail: float
    """An NMSE that is exceeded only rarely."""
    noise: float
    """Infinite if no entry of x is meant to stand out."""
    posterior: Posterior | None = None
    alike: tuple[tuple[int, int], ...] = ()
    """Columns of the whole A that could stand in for each other."""
    cause: str = ""
    """Of a large error, if more is known than that rows are lacking."""


def user_weights(problem: Problem) -> Array:
    """What the square of each entry of x counts for in the user's units, at most about 1. Not collective."""
    return np.square(problem.block.scale * (problem.y_unit / problem.x_unit if problem.x_unit else 1))


def least_noise(problem: Problem, settings: Settings) -> float:
    """What the user has stated, or else what is safe to divide by. Not collective."""
    return max((settings.noise_variance or 0) / problem.y_unit**2, 1e-24)


def relative(problem: Problem, squares: Array, x: Array, unseen: bool = True, least: float = 0.0) -> float:
    """The sum of an error's squares over the energy of the true x: that of x, and of the error if it is
    `unseen` in x, but no less than the `least`."""
    weights = user_weights(problem)
    sums = (squares @ weights).sum(), np.vdot(x, x * weights).real
    error, size = problem.columns.total(sums).tolist()
    size = max(size + error * (unseen or not size), least)
    return error / size if size else 1.0
