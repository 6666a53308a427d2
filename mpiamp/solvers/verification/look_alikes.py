"""Columns that y cannot tell from one in the answer. Products alone tell. Everything is collective."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.problem.problem import Problem
from mpiamp.solvers.verification.finding import DETECTABLE

_PROBES, _ALIKE = 20, 0.9
"""Unlike columns have such a squared cosine in so many dimensions once in 10^10 times."""
_MOST, _PAIRS_AT_A_TIME = 400, 1 << 18
"""The largest entries that are looked at, and the cosines that stay in cache."""
_FEW_COLUMNS, _NEAR, _CANDIDATES = 2000, 0.6, 10
"""Among more columns, only those with such a product are compared, and at most so many for each entry."""
_ROWS_PER_PROBE = 4
"""On a private rank with fewer rows, the probes would come close to giving its entries away."""


def ambiguous(
    problem: Problem, x: Array, noise: float, pulls: Array | None = None
) -> tuple[tuple[tuple[int, int], ...], Array]:
    """Pairs of columns of the whole A, largest entry first, between which an entry of x could move unseen.
    And for each local entry that stands out of the noise, the share of its column that no other one
    mimics.

    A lasso's residual `pulls` at a look-alike as hard as at the column itself, which saves the search.
    """
    columns, sizes = problem.columns, squares(x) if x.ndim == 1 else squares(x).sum(axis=0)
    index, own = np.flatnonzero(sizes > DETECTABLE * noise), np.ones(len(sizes))
    index = columns.agree(index[np.argsort(-sizes[index], kind="stable")[:_MOST]])
    fewest = min(filter(None, problem.rows.lengths))
    exposed = problem.private and fewest < _ROWS_PER_PROBE * _PROBES
    if exposed or not columns.count(index) or problem.shape[0] < _PROBES:
        return (), own
    if problem.shape[1] <= _FEW_COLUMNS:
        near, marks = np.arange(len(sizes)), problem.once("marks", lambda: _marks(problem))
    else:
        near = _near_span(problem, index) if pulls is None else _hardest(pulls, 2 * columns.count(index))
        near = np.sort(problem.covered(np.union1d(index, near)))
        marks = _marks(problem.restricted(near))
    # Which columns these are, and their entries of x, stay on their rank.
    own_marks, place = np.searchsorted(near, index), columns.place(len(index))
    wanted = columns.gather_product(marks[own_marks])
    cosines, partners, itself = (
        np.zeros(len(wanted)),
        np.zeros(len(wanted), np.int64),
        np.full(len(wanted), -1),
    )
    itself[place], step = own_marks, max(_PAIRS_AT_A_TIME // max(len(marks), 1), 1)
    for part in (slice(first, first + step) for first in range(0, len(wanted) if len(marks) else 0, step)):
        shared = np.abs(wanted[part] @ marks.conj().T)
        rows = np.arange(len(shared))
        shared[rows, itself[part]] *= itself[part] < 0
        best = shared.argmax(axis=1)
        cosines[part], partners[part] = shared[rows, best], near[best] + columns.own.start
    cosines, partners = (columns.gather_product(each[np.newaxis])[:, place] for each in (cosines, partners))
    partners, own[index] = (
        partners[cosines.argmax(axis=0), np.arange(len(index))],
        1 - cosines.max(axis=0) ** 2,
    )
    unseen = movable(sizes[index], own[index], noise) > 0
    pairs = columns.gather_product(np.sort([index + columns.own.start, partners], axis=0).T[unseen])
    return tuple(dict.fromkeys(map(tuple, pairs.tolist()))), own


def _hardest(pulls: Array, count: int) -> Array:
    return np.argpartition(-pulls, count)[:count] if count < len(pulls) else np.arange(len(pulls))


def _near_span(problem: Problem, index: Array) -> Array:
    """The local columns that may mimic one of those. Each such has a product near 1 with their signed sum."""
    signs = np.zeros((2, problem.block.shape[1]), problem.y.dtype)
    signs[:, index] = np.sign(np.sin(np.outer([1.0, 2.0], (index + problem.columns.own.start + 1.0) ** 2)))
    rough, nothing = problem.roughly(), np.zeros_like(problem.y)
    pulls = np.maximum(*(np.abs(rough.residual_and_gradient(each, nothing)[1]) for each in signs))
    near = np.flatnonzero(pulls > _NEAR)
    return near[_hardest(-np.abs(pulls[near] - 1), _CANDIDATES * problem.columns.count(index))]


def _marks(problem: Problem) -> Array:
    """For each local column, its products with some random vectors, as a unit vector."""
    probes = np.random.default_rng(0).uniform(-1, 1, (_PROBES, problem.shape[0]))
    marks = problem.adjoint(np.ascontiguousarray(probes[:, problem.rows.own], problem.y.dtype)).T
    return np.asarray(marks / (np.linalg.norm(marks, axis=1, keepdims=True) + 1e-300))


def movable(sizes: Array, apart: Array, noise: float) -> Array:
    """Those squares of x that could move to a look-alike unseen, and zeros. Not collective."""
    return np.asarray(sizes * ((apart < 1 - _ALIKE) & (sizes * (apart - 1e-12) < DETECTABLE * noise)))
