"""Ridge regression and its likelihood in a Krylov subspace, where every ridge can be tried at no cost.

Golub-Kahan steps on A diag(s) from z give A diag(s) V = U B, with B small and bidiagonal and z along the
first column of U. Everything is collective.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.axis import Axis
from mpiamp.solvers.adaptive.twins import NUDGE, Twins, flat

_EXHAUSTED = 1e-7
"""A new direction this short beside the first is rounding error: the subspace holds all that there is."""
_RIDGES = np.geomspace(1e-14, 1, 71)
"""Over the largest eigenvalue."""
_TIE = 1 + 1e-6
"""Scores this close are equal, as all are on orthogonal rows, and the least ridge is taken."""


class _Subspace(NamedTuple):
    """Each field has a first axis for the two vectors z."""

    B: Array
    V: Array
    """By rows."""
    length: Array
    """Of z."""
    overlaps: Array
    """U^H b."""


def ridge_fit(twins: Twins, s: Array, steps: int) -> Array:
    """x for both twins under prior deviations proportional to s, at the ridge with the best score."""
    B, V, length, overlaps = _subspace(twins, s, twins.y, steps)
    if not V.shape[1]:
        return twins.zeros()
    left, singular, right = np.linalg.svd(B, full_matrices=False)
    ridges = singular[0, 0] ** 2 * _RIDGES[:, np.newaxis, np.newaxis]
    z = np.einsum("ltk,tkj->ltj", singular / (singular**2 + ridges) * left[:, 0] * length, right)
    r = -np.einsum("tij,ltj->lti", B, z)
    r[..., :1] += length
    squares, along = np.sum(r[:, 0] ** 2, axis=-1), np.sum(r * overlaps, axis=-1)
    spares = (along[:, 1] - along[:, 0]) / NUDGE
    # On orthogonal rows one step is exact, and so is one probe.
    doubt = 0.0 if V.shape[1] == 1 else None
    scores = np.array(
        [twins.score(square, spare, doubt) for square, spare in np.c_[squares, spares] / twins.count]
    )
    chosen = twins.problem.world.settled(z[np.argmax(scores <= _TIE * scores.min())])
    x: Array = (chosen[:, np.newaxis] @ V).reshape(twins.zeros().shape)
    return s * x


def deviance(twins: Twins, s: Array, steps: int) -> float:
    """Minus twice the log-likelihood per entry of y, if x and the noise are Gaussian with the likeliest
    variances. Quadrature on y and on the signs (Ubaru, Chen and Saad) bounds both of its terms from above."""
    B = _subspace(twins, s, np.array([twins.y[0], twins.signs]), steps).B
    if not B.shape[2]:
        return 0.0
    own, singular, _ = np.linalg.svd(B[0])
    probe, nodes, _ = np.linalg.svd(B[1, :-1])
    ridges = singular[0] ** 2 * _RIDGES[:, np.newaxis]
    quadratic = 1 / (np.append(singular, 0) ** 2 + ridges) @ own[0] ** 2
    least = np.min(np.log(quadratic) + np.log(nodes**2 + ridges) @ probe[0] ** 2)
    return float(twins.problem.world.each(float(least))[0])


def _subspace(twins: Twins, s: Array, z: Array, steps: int) -> _Subspace:
    problem, v = twins.problem, twins.zeros()
    B, V = np.zeros((2, steps + 1, steps)), np.empty((2, steps, v[0].size), v.dtype)
    u, length = _normalised(problem.rows, z)
    beta, overlaps, k = length, [flat(u) @ twins.signs.ravel().conj()], 0
    while k < steps and (k == 0 or beta[0, 0] > _EXHAUSTED * B[0, 0, 0]):
        problem.watch.check()
        new = flat(s * twins.adjoint(u)) - beta * flat(v)
        # Without this the twins would part, since lost orthogonality is chaotic.
        shares = problem.columns.sum((V[:, :k] @ new.conj()[..., np.newaxis]).conj())
        new -= (shares.mT @ V[:, :k])[:, 0]
        v, alpha = _normalised(problem.columns, new.reshape(v.shape))
        if not alpha[0, 0] > _EXHAUSTED * B[0, 0, 0]:
            break
        u, beta = _normalised(problem.rows, (flat(twins.forward(s * v)) - alpha * flat(u)).reshape(u.shape))
        V[:, k], B[:, k, k], B[:, k + 1, k], k = flat(v), alpha[:, 0], beta[:, 0], k + 1
        overlaps.append(flat(u) @ twins.signs.ravel().conj())
    return _Subspace(B[:, : k + 1, :k], V[:, :k], length, problem.rows.total(np.real(overlaps)).T)


def _normalised(axis: Axis, pair: Array) -> tuple[Array, Array]:
    rows = flat(pair)
    lengths = np.sqrt(axis.total(np.vecdot(rows, rows).real))[:, np.newaxis]
    return (rows / np.where(lengths > 0, lengths, math.inf)).reshape(pair.shape), lengths
