"""Cheap tests that tell `auto` whether a method's own account of its answer can be believed.

Everything here is collective.
"""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg import cg
from mpiamp.linalg.gram import column_gram
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem

_SAMPLED_COLUMNS = 24
_FEWEST_ENTRIES = 8
"""Entries of equal size that a column needs before sums over it are roughly Gaussian."""
_LARGEST_SUPPORT = 1000
_UNDERSTATEMENT = 4
_PROBES = 4
_CHANCE_GAIN = 8.0
"""Twice the log-likelihood that a learned prior can gain on pure noise."""


def unlike_random(problem: Problem, seed: int) -> str | None:
    """How A differs from a matrix of independent entries, for which AMP is the best there is. Two passes."""
    m, n = problem.shape
    alive = problem.block.scale != 0
    probe = np.random.default_rng(seed).choice([-1.0, 1.0], n)[problem.columns.own] + problem.zeros()
    z, back = problem.residual_and_gradient(probe, np.zeros_like(problem.y))
    gain, live = problem.columns.total([energy(back), alive.sum()])
    # The second moment of the spectrum over the first, against the Marchenko-Pastur law.
    if gain > (1.05 + 5 / math.sqrt(min(m, n))) * (1 + live / m) * problem.rows.total(energy(z)):
        return "its columns are correlated"
    if not problem.explicit:
        return None
    index = np.arange(problem.columns.own.start, problem.columns.own.stop)
    index = np.flatnonzero(index % max(n // _SAMPLED_COLUMNS, 1) == 0)
    peaks = problem.rows.sum(problem.block.fourth_powers(index))
    thin, sampled = problem.columns.total([np.count_nonzero(peaks * _FEWEST_ENTRIES > 1), len(index)])
    return "a few entries dominate its columns" if thin > sampled / 8 else None


def entangled(problem: Problem, outcome: Outcome) -> bool:
    """Whether the support's columns are so nearly dependent that VAMP's estimate of its error is void.

    VAMP can settle on a cluster of neighbouring columns in place of the one that they resemble. It fits y
    as well, and VAMP takes the cluster's members to be as well determined as any other entry.
    """
    chosen = outcome.x != 0 if outcome.posterior is None else outcome.posterior.support_probability > 0.5
    index = np.flatnonzero(chosen & (problem.block.scale != 0))
    index = problem.columns.agree(np.union1d(index, problem.cover()) if len(index) == 1 else index)
    if not 0 < problem.columns.total(len(index)) <= _LARGEST_SUPPORT:
        return False
    least_squares_error = (outcome.noise_variance or 0) * _trace_of_inverse(problem, index)
    return problem.world.agree(bool(least_squares_error > _UNDERSTATEMENT * (outcome.squared_error or 0)))


def _trace_of_inverse(problem: Problem, index: Array) -> float:
    """Of the Gram matrix of those columns. If that may not be made, Hutchinson's estimate from products."""
    if not problem.private:
        return float(np.sum(1 / np.maximum(np.linalg.eigvalsh(column_gram(problem, index)), 1e-12)))
    part, signs = (
        problem.restricted(index),
        np.random.default_rng(0).standard_normal((_PROBES, problem.shape[1])),
    )
    probes = signs[:, problem.columns.own][:, index].astype(problem.y.dtype)
    solved = cg.solve_positive(
        part, part.columns, lambda v: part.adjoint(part.forward(v)) + 1e-12 * v, probes, probes, 1e-3, 200
    )
    return float(problem.columns.total(np.vdot(probes, solved).real)) / _PROBES


def twins(problem: Problem, x: Array) -> int:
    """How many nonzeros of x belong to a column that is a multiple of another. One pass."""
    probe = gaussian(np.random.default_rng(0), problem.shape[:1], problem.y.dtype)[problem.rows.own]
    marks = np.abs(problem.adjoint(probe))
    used = problem.columns.gather_product(marks[x != 0])
    low, high = np.searchsorted(np.sort(marks), np.outer([1 - 1e-11, 1 + 1e-11], used))
    return int(np.count_nonzero(problem.columns.total(high - low) > 1))


def estimated_nmse(problem: Problem, outcome: Outcome) -> float:
    """The method's own estimate; 1 if it has none."""
    if outcome.squared_error is None:
        return 1.0
    size = float(problem.columns.total(energy(outcome.x))) + outcome.squared_error
    return outcome.squared_error / size if size else 1.0


def explains_nothing(problem: Problem, outcome: Outcome) -> bool:
    """Whether AMP or VAMP, on a matrix that suits it, predicts new rows no better than x = 0 does."""
    if outcome.squared_error is None or outcome.noise_variance is None:
        return False
    rows = problem.shape[0]
    unexplained = outcome.details.get("unexplained", outcome.noise_variance + outcome.squared_error / rows)
    return unexplained > math.exp(-_CHANCE_GAIN / rows)
