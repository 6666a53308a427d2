"""Ridge regression and its likelihood in a Krylov subspace, where every ridge can be tried at no cost.

Golub-Kahan steps on A diag(s) from z give A diag(s) V = U B, with B small and bidiagonal and z along the
first column of U. Everything is collective.
"""

import math
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.axis import Axis
from mpiamp.solvers.adaptive.perturbed import EPSILON, PerturbedPair, stacked

_EXHAUSTED = 1e-7
"""A new direction this short beside the first is rounding error: the subspace holds all that there is."""
_RIDGES = np.geomspace(1e-14, 1, 71)
"""The ridges to try, over the largest eigenvalue: five to a decade, from rounding error up."""
_TIE = 1 + 1e-6
"""Scores this close are equal, as all are on orthogonal rows, and the least ridge is taken."""


class _Subspace(NamedTuple):
    """Each field has a first axis for the two vectors z, and a second for their sides."""

    B: Array
    V: Array
    """By rows."""
    length: Array
    """Of z."""
    overlaps: Array
    """U^H b."""


def ridge_fit(pair: PerturbedPair, s: Array, steps: int) -> Array:
    """Both fits under prior deviations proportional to s, at the ridge with the best score."""
    B, V, length, overlaps = _subspace(pair, s, pair.y, steps)
    if not B.shape[-1]:
        return pair.zeros()
    left, singular, right = np.linalg.svd(B, full_matrices=False)
    ridges = singular[0].max() ** 2 * _RIDGES.reshape(-1, 1, 1, 1)
    z = np.einsum("ltsk,tskj->ltsj", singular / (singular**2 + ridges) * left[:, :, 0] * length, right)
    r = -np.einsum("tsij,ltsj->ltsi", B, z)
    r[..., :1] += length
    squares, along = np.sum(r[:, 0] ** 2, axis=(1, 2)), np.sum(r * overlaps, axis=(2, 3))
    spares = (along[:, 1] - along[:, 0]) / EPSILON
    # On orthogonal rows one step is exact, and so is one probe.
    doubt = 0.0 if B.shape[-1] == 1 else None
    scores = np.array(
        [pair.score(square, spare, doubt) for square, spare in np.c_[squares, spares] / pair.count]
    )
    chosen = pair.problem.world.settled(z[np.argmax(scores <= _TIE * scores.min())])
    return np.asarray(s * (chosen[:, :, np.newaxis] @ V).reshape(pair.zeros().shape))


def deviance(pair: PerturbedPair, s: Array, steps: int) -> float:
    """Minus twice the log-likelihood per entry of y, if x and the noise are Gaussian with the likeliest
    variances. Quadrature on y and on the signs (Ubaru, Chen and Saad) bounds both of its terms from above."""
    B, _, length, _ = _subspace(pair, s, np.array([pair.y[0], pair.signs]), steps)
    if not B.shape[-1]:
        return 0.0
    own, singular, _ = np.linalg.svd(B[0])
    probe, nodes, _ = np.linalg.svd(B[1, :, :-1])
    ridges, weights = singular.max() ** 2 * _RIDGES.reshape(-1, 1, 1), length[0] ** 2 / np.sum(length[0] ** 2)
    quadratic = np.sum(
        weights * own[:, 0] ** 2 / (np.pad(singular, ((0, 0), (0, 1))) ** 2 + ridges), axis=(1, 2)
    )
    determinant = np.sum(np.log(nodes**2 + ridges) * probe[:, 0] ** 2, axis=2).mean(axis=1)
    return float(pair.problem.world.each(float(np.min(np.log(quadratic) + determinant)))[0])


def _subspace(pair: PerturbedPair, s: Array, z: Array, steps: int) -> _Subspace:
    """Each side has its own: in a shared one every eigenvalue would be multiple, and rounding would grow."""
    problem, signs = pair.problem, np.atleast_2d(pair.signs)
    u, length = _normalised(problem.rows, z.reshape(2, *signs.shape))
    v, s = (
        np.zeros((2, len(signs), problem.block.shape[1]), z.dtype),
        s[..., np.newaxis, :] if s.ndim == 2 else s,
    )
    B, V = np.zeros((*v.shape[:2], steps + 1, steps)), np.empty((*v.shape[:2], steps, v.shape[2]), v.dtype)
    beta, overlaps, k = length, [np.vecdot(signs, u)], 0
    while k < steps and beta.any():
        problem.watch.check()
        new = s * problem.adjoint(stacked(u)).reshape(v.shape) - beta * v
        # Without this the two fits would drift apart, since lost orthogonality is chaotic.
        shares = problem.columns.sum((V[:, :, :k] @ new.conj()[..., np.newaxis]).conj())
        new -= (shares.mT @ V[:, :, :k])[:, :, 0]
        v, alpha = _normalised(problem.columns, new, _EXHAUSTED * B[0, :, :1, 0])
        if not alpha.any():
            break
        V[:, :, k], B[..., k, k] = v, alpha[..., 0]
        new = problem.forward(stacked(s * v)).reshape(u.shape) - alpha * u
        u, beta = _normalised(problem.rows, new, _EXHAUSTED * B[0, :, :1, 0])
        B[..., k + 1, k], k = beta[..., 0], k + 1
        overlaps.append(np.vecdot(signs, u))
    along = np.moveaxis(problem.rows.total(np.real(overlaps)), 0, -1)
    return _Subspace(B[..., : k + 1, :k], V[:, :, :k], length, along)


def _normalised(axis: Axis, pair: Array, least: Array | float = 0.0) -> tuple[Array, Array]:
    """A side whose first vector is no longer than `least` becomes 0 in both."""
    lengths = np.sqrt(axis.total(np.vecdot(pair, pair).real))[..., np.newaxis]
    lengths = lengths * (lengths[0] > least)
    return pair / np.where(lengths > 0, lengths, math.inf), lengths
