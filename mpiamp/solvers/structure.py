"""Tells a blur, a scanner or a dictionary from a random matrix or a table of samples. All is collective."""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.problem.axis import Axis
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_CHANCE, _ALIKE = 4.0, 0.15
"""A correlation must be so many standard errors; that of neighbours must also be this large."""
_UNEVEN = 0.03
"""The variance of the columns' squared norms, over the square of their mean, that random signs stay below."""


def structured(problem: Problem, settings: Settings) -> bool:
    """Samples come in no order, but an instrument's neighbouring rows are alike. So y shows that first, and
    a stored matrix is then probed once."""
    if settings.has_prior or settings.damping:  # Only message passing can honour those.
        return False
    if problem.explicit and problem.known.get("structured") is False:
        return False
    if problem.explicit and (problem.is_table or not _alike(problem.rows, problem.y)):
        return False
    return probed(problem, settings)


def probed(problem: Problem, settings: Settings) -> bool:
    """Whether a few products show that A is structured."""
    return problem.once(
        "structured", lambda: _probed(problem.in_given_units(), np.random.default_rng(settings.seed))
    )


def correlated(problem: Problem, back: Array, size: float) -> bool:
    """From A^H z, for a z = A x of that energy: the second moment of the spectrum over the first, against the
    Marchenko-Pastur law."""
    m, n = problem.shape
    gain, live = problem.columns.total([energy(back), np.count_nonzero(problem.block.scale)]).tolist()
    return bool(gain > (1.05 + 5 / math.sqrt(min(m, n))) * (1 + live / m) * size)


def _probed(problem: Problem, random: np.random.Generator) -> bool:
    (m, n), rows, columns, dtype = problem.shape, problem.rows, problem.columns, problem.y.dtype
    if _alike(rows, problem.forward(gaussian(random, (n,), dtype)[columns.own])):
        return True
    if problem.explicit:
        return False
    # An operator's rows may be in any order. Its columns can still be alike, or measured unevenly.
    back = problem.adjoint(gaussian(random, (4, m), dtype)[:, rows.own])
    if _alike(columns, back):
        return True
    one, other = np.sum(np.abs(back.reshape(2, 2, -1)) ** 2, axis=0)
    mean, shared, square = columns.total([(one + other).sum() / 2, one @ other, energy(one)]) / n
    return bool(shared - mean**2 > max(_UNEVEN * mean**2, _CHANCE * (square - mean**2) / math.sqrt(n)))


def _alike(axis: Axis, values: Array) -> bool:
    lines = values if values.ndim == 2 else values[np.newaxis]
    first, last, sums = lines[:, 1:], lines[:, :-1], np.empty((6, len(lines)), lines.dtype)
    sums[0], sums[1], sums[2] = lines.sum(-1), first.sum(-1), last.sum(-1)
    sums[3], sums[4], sums[5] = np.vecdot(first, last), np.vecdot(lines, lines), first.shape[1]
    shared = size = 0.0
    for whole, later, earlier, products, squares, pairs in axis.total(sums).T.tolist():
        mean = whole / axis.length
        shared += products - later.conjugate() * mean - mean.conjugate() * earlier + pairs * abs(mean) ** 2
        size += squares - axis.length * abs(mean) ** 2
    return abs(shared) > max(_ALIKE, _CHANCE / math.sqrt(axis.length)) * abs(size)
