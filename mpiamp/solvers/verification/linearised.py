"""The error of x under a Gaussian prior whose variances follow the answer. Everything is collective.

It serves where supports cannot be sampled: for pictures, for many nonzeros, and for a private A. An x is drawn
from that prior, measured with noise and recovered by ridge regression, and so its error is known.
"""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg import cg
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.solvers.neighbours import innovation
from mpiamp.solvers.verification.finding import DETECTABLE, Finding, relative
from mpiamp.solvers.verification.look_alikes import ambiguous

_PINNED, _UNSEEN = 1 / 3, 2.0
"""So many entries for each row can be told apart. The true x has this many times the energy that the answer
has in the rest."""
_MISSED = 0.5
"""Of the energy in the entries that barely stand out, as much again lies in those that do not."""
_SPARSE_STEPS, _DENSE_STEPS, _DRAWN = 100, 40, 100
"""Of conjugate gradients; and the entries that are drawn, at least."""
_SPREAD = 4
"""The tail of the error, over its estimate: this prior is only a guess."""


def of_any_answer(problem: Problem, outcome: Outcome, seed: int) -> Finding:
    problem, x, m = problem.with_column_means(), outcome.x, problem.shape[0]
    sizes, left = (
        np.mean(np.abs(np.atleast_2d(x)) ** 2, axis=0),
        problem.residual(x) ** 2 * len(problem.y.T) / (problem.y.size or 1),
    )
    count = int(problem.columns.total(np.count_nonzero(sizes > left / m)))
    noise = max(outcome.noise_variance or 0, left / max(m - count, m / 10), 1e-24)
    tail = _tail(problem, sizes)
    if (
        count > _PINNED * m * (problem.shape[1] > count) and tail > 0 and not _tall_and_small(problem)
    ) or tail > noise * count:
        return _of_dense(problem, x, noise, tail, seed)
    return _of_sparse(problem, x, sizes, noise, seed)


def _tall_and_small(problem: Problem) -> bool:
    return problem.shape[1] <= _PINNED * problem.shape[0]


def _tail(problem: Problem, sizes: Array) -> float:
    """The energy of the entries that are smaller than the rows could pin down."""
    octaves = np.clip(4 * np.log2(sizes + 1e-30) + 400, 0, 799).astype(int)
    counts, energies = problem.columns.total([np.bincount(octaves, each, 800) for each in (None, sizes)])
    return float(energies[np.cumsum(counts[::-1])[::-1] > _PINNED * problem.shape[0]].sum())


def _of_sparse(problem: Problem, x: Array, sizes: Array, noise: float, seed: int) -> Finding:
    """On the support, with a refit that also shows how far the answer is shrunk or unfinished."""
    index = problem.covered(np.flatnonzero(sizes > noise / DETECTABLE))
    part, squares, refit = problem.restricted(index), np.zeros(len(sizes)), np.zeros_like(x)
    variances, count = sizes[index] + noise, problem.columns.count(index)
    if not count:
        return Finding(x, 1.0, 1.0, noise)
    sides = np.atleast_2d(x[..., index])
    pull = part.adjoint(np.atleast_2d(problem.y) - part.forward(sides)) - noise / variances * sides
    refit[..., index] = (sides + _ridge(part, noise / variances, pull, _SPARSE_STEPS)).reshape(
        refit[..., index].shape
    )
    noise = max(problem.residual(refit) ** 2 / len(sides) / max(problem.shape[0] - count, count / 10), 1e-24)
    squares[index] = _drawn_errors(
        problem, part, index, variances, noise, min(-(-_DRAWN // count), 8), _SPARSE_STEPS, seed
    )
    sizes = np.mean(np.abs(np.atleast_2d(refit)) ** 2, axis=0)
    alike, movable = ambiguous(problem, refit, noise)
    squares += sizes * np.maximum(movable, _MISSED * (sizes < 4 * DETECTABLE * noise))
    nmse = relative(problem, squares * len(sides), refit, unseen=False)
    return Finding(refit, nmse, _SPREAD * nmse, noise, None, alike)


def _of_dense(problem: Problem, x: Array, noise: float, tail: float, seed: int) -> Finding:
    """A picture's entries vary about what their neighbours predict, not about zero."""
    stack = np.atleast_2d(x)
    sizes = np.mean(np.abs(innovation(problem, stack)) ** 2, axis=0)
    variances = sizes + _UNSEEN * _tail(problem, sizes) / problem.shape[1] + 1e-24
    squares = _drawn_errors(problem, problem, np.arange(len(sizes)), variances, noise, 1, _DENSE_STEPS, seed)
    nmse = relative(problem, squares * len(stack), x, unseen=False)
    cause = "x is not sparse, and y does not show the parts of it that A barely measures"
    return Finding(x, nmse, _SPREAD * nmse, noise, cause=cause)


def _drawn_errors(
    problem: Problem,
    part: Problem,
    index: Array,
    variances: Array,
    noise: float,
    draws: int,
    steps: int,
    seed: int,
) -> Array:
    """Their mean square, for each of those columns, which `part` holds."""
    (m, n), random, dtype = problem.shape, np.random.default_rng(seed), problem.y.dtype
    x = gaussian(random, (draws, n), dtype)[:, problem.columns.own][:, index] * np.sqrt(variances)
    y = part.forward(x) + math.sqrt(noise) * gaussian(random, (draws, m), dtype)[:, problem.rows.own]
    return np.asarray(
        np.mean(np.abs(_ridge(part, noise / variances, part.adjoint(y), steps) - x) ** 2, axis=0)
    )


def _ridge(problem: Problem, ridges: Array, targets: Array, steps: int) -> Array:
    """(A^H A + ridges)^-1 of each target."""
    balance, nothing = 1 / np.sqrt(1 + ridges), np.zeros((len(targets), len(problem.y.T)), targets.dtype)

    def times(v: Array) -> Array:
        return balance * (ridges * balance * v - problem.residual_and_gradient(balance * v, nothing)[1])

    return balance * cg.solve_positive(
        problem, problem.columns, times, balance * targets, balance * targets, 1e-7, steps
    )
