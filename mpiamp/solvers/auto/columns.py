"""What a sample of A's columns shows about them all. Everything is collective."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.gram import column_gram
from mpiamp.problem.problem import Problem
from mpiamp.solvers.selection import strongest

Likeness = Literal["none", "local", "broad"]
"""Whether a typical column has no look-alike, or has a few that stand out. Else it resembles most columns,
or is a mere blend of some, as in a finely spaced dictionary."""
_SAMPLED, _COMPARED = 24, 12
"""Columns that are read, and that are multiplied with all the others."""
_FEWEST_ENTRIES = 8
"""So many entries of equal size make sums over a column roughly Gaussian."""
_CLOSE, _STANDS_OUT = 0.5, 5.0
"""A look-alike has such a correlation with a column. It stands out at so many times the usual one, which the
best of a million does not reach by chance."""
_NEAREST, _OWN = 4, 0.01
"""If so many columns imitate one but for this share, a chain does not move between them and it."""


def peaked(problem: Problem) -> bool:
    """Whether a few entries dominate many of them."""
    index = _sample(problem, _SAMPLED)
    peaks = problem.rows.sum(problem.block.fourth_powers(index))
    thin, sampled = problem.columns.total([np.count_nonzero(peaks * _FEWEST_ENTRIES > 1), len(index)])
    return bool(thin > sampled / 8)


def discrete(problem: Problem) -> bool:
    """Whether they take at most four values each, and so fit in 2 bits."""

    def few(index: Array) -> bool:
        entries = problem.block.given_columns(index).astype(float)
        if len(problem.rows.lengths) > 1:
            own = [np.resize(np.unique(column), 5) for column in entries.T] if len(entries) else []
            entries = problem.rows.gather(np.reshape(own, (len(index), -1)).T)
        changes = np.count_nonzero(np.diff(np.sort(entries, axis=0), axis=0), axis=0)
        return not problem.columns.total(np.count_nonzero(changes >= 4))

    index = _sample(problem, _SAMPLED)
    return few(index[:1]) and few(index)  # One column settles it for most matrices.


def likeness(problem: Problem) -> Likeness | None:
    """For a real A, from one pass. None if the sample holds only empty columns."""
    index, columns = _sample(problem, _COMPARED), problem.columns
    index = index[problem.block.scale[index] > 0]
    if not (count := columns.count(index)):
        return None
    own, units = np.arange(count)[columns.place(len(index))], np.zeros((count, problem.block.shape[1]))
    units[own, index] = 1
    squares = problem.roughly().residual_and_gradient(units, np.zeros((count, len(problem.y))))[1] ** 2
    squares[own, index] = 0
    largest = columns.gather(squares.max(axis=1, initial=0)[np.newaxis]).max(axis=0)
    mean = columns.total(squares.sum(axis=1)) / problem.shape[1]
    nearest, usual = problem.world.settled(np.sqrt(np.median([largest, mean], axis=1)))
    if nearest < _CLOSE:
        return "none"
    return (
        "local" if nearest > _STANDS_OUT * usual and _own_share(problem, index, squares) > _OWN else "broad"
    )


def _own_share(problem: Problem, index: Array, squares: Array) -> float:
    """Of the energy of a typical one of those columns, what no blend of their nearest ones has."""
    sampled = np.isin(np.arange(squares.shape[1]), index)
    near = np.any([sampled, *(strongest(problem, each, each > 0, _NEAREST) for each in squares)], axis=0)
    gram = column_gram(problem, np.flatnonzero(near))
    shares = 1 / np.diag(np.linalg.inv(gram + 1e-9 * np.eye(len(gram))))
    return problem.world.settled(float(np.median(shares[problem.columns.gather(sampled[near])])))


def _sample(problem: Problem, count: int) -> Array:
    """This rank's among about so many, evenly spaced."""
    own, step = problem.columns.own, max(problem.shape[1] // count, 1)
    return np.arange(-own.start % step, own.stop - own.start, step)
