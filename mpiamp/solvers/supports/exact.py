"""Exactly sparse answers, and the proof that they are no accident. Nothing here communicates.

Near the recovery threshold of a noiseless problem, a beam search and sparse Bayesian learning find supports
that single moves do not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.supports.support import CANCELLED, Dictionary, row_energies

_FEWEST_ROWS, _FEWEST_SQUARE = 3, 10
"""Up to here held-out rows tell nothing, and a wide or a square system is taken at its word."""
_BEAM_WORK, _WIDEST_BEAM, _REWEIGHTINGS = 1e7, 256, 100
"""They keep each of the two searches to about half a second."""


def sparsest(
    dictionary: Dictionary, problem: Problem, settings: Settings, hints: Iterable[Array], thorough: bool
) -> tuple[Array, bool] | None:
    """An x that explains y to rounding, and whether it is proven. The `hints` are tried last, or alone.

    Fewer columns than the rank of A do not explain y by chance. An x that needs as many is returned, as
    unproven, only if there is no noise or nothing to validate on.
    """
    A, y, precision, centred = dictionary.A, dictionary.Y, dictionary.precision, problem.means is not None
    order = np.arange(A.shape[1])
    square = A if len(A) >= A.shape[1] else np.conj(np.linalg.qr(A.conj().T, "r")).T
    left, singular, _ = np.linalg.svd(square, full_matrices=False)
    rank = int(np.sum(singular > max(precision, 1e-11) * singular[0]))
    basis = left[:, :rank].conj().T
    in_range = energy(y - basis.conj().T @ (basis @ y)) <= max(
        dictionary.rounding(), CANCELLED**2 * energy(y)
    )
    # Columns that nearly cancel can still reach y along the singular values that the rank leaves out.
    if not in_range and rank == len(order):
        return None
    thorough = thorough and in_range
    # More distinct equations than their rank have agreed, which shows that there is no noise.
    mark = np.sort((A @ np.cos(np.arange(A.shape[1]) ** 2)).real)
    noiseless = np.count_nonzero(np.diff(mark) > 1e-9 * np.abs(mark).max()) + 1 - centred > rank
    determined = rank == len(order)
    must_fit = in_range and (
        noiseless
        or settings.noise_variance == 0
        or len(y) <= (_FEWEST_SQUARE if determined else _FEWEST_ROWS)
    )

    supports: Iterable[Array] = [order] if determined and thorough else []
    if thorough and not determined:
        # On orthonormal rows a greedy choice is misled far less by correlated columns.
        whiten = basis / singular[:rank, np.newaxis]
        white, most = (whiten @ A, whiten @ y), rank if must_fit else rank - 1
        if y.shape[1] == 1:
            supports = _beam(white[0], white[1][:, 0], most, max(100 * precision, 1e-7) ** 2)
        if len(order) <= 20 * rank:  # Among more columns it is slow, and recovers no more than the beam.
            supports = chain(supports, _reweighted(*white, rank - 1))

    unproven = None
    for index in chain(supports, hints):
        if problem.watch.overdue():
            return None
        for _ in range(2):
            values = np.linalg.lstsq(A[:, index], y)[0]
            needed = row_energies(values) > (10 * precision) ** 2 * row_energies(values).max(initial=0)
            index, values = index[needed], values[needed]
        x = np.zeros((A.shape[1], y.shape[1]), y.dtype)
        x[index] = values
        if energy(y - A @ x) > dictionary.rounding(index, values) or (
            settings.nonnegative and (x.real < 0).any()
        ):
            continue
        # The logarithm of the number of supports of this size that would fit as well by chance.
        luck = math.log(math.comb(len(order), len(index))) + (rank - len(index)) * math.log(precision)
        if luck < -3 or (determined and must_fit):
            return x, True
        if must_fit and unproven is None:
            unproven = x, False
    return unproven


def _beam(A: Array, y: Array, most: int, level: float) -> Iterator[Array]:
    """Supports that explain y, shortest first: orthogonal least squares on many partial supports at once."""
    width = int(np.clip(_BEAM_WORK / (max(most, 1) * A.size), 1, _WIDEST_BEAM))
    lengths = np.sum(np.abs(A) ** 2, axis=0)
    supports: list[tuple[int, ...]] = [()]
    r, bases, remaining = y[np.newaxis], np.zeros((1, 0, len(y)), y.dtype), lengths[np.newaxis]
    for _ in range(most):
        usable = remaining > 1e-10 * lengths
        gain = np.abs(r.conj() @ A) ** 2 / np.where(usable, remaining, 1)
        after: Array = np.where(
            usable, np.sum(np.abs(r) ** 2, axis=1, keepdims=True) - gain, np.inf
        ) / energy(y)
        # Rounded, so that ties go to the first column on any number of ranks.
        after = np.maximum(after, level).astype(np.float32).ravel()
        cut = np.partition(after, min(4 * width, after.size - 1))[min(4 * width, after.size - 1)]
        places = np.flatnonzero((after <= cut) & (after < np.inf))
        chosen: dict[tuple[int, ...], tuple[int, int]] = {}
        for place in places[np.argsort(after[places], kind="stable")][: 4 * width].tolist():
            parent, column = divmod(place, A.shape[1])
            support = tuple(sorted((*supports[parent], column)))
            if after[place] <= np.float32(level):
                yield np.array(support)
            elif len(chosen) < width:
                chosen.setdefault(support, (parent, column))
            else:
                break
        if not chosen:
            return
        supports, (parents, columns) = list(chosen), np.array(list(chosen.values())).T
        bases, new = bases[parents], A.T[columns]
        for _ in range(2):
            new = new - (np.vecdot(bases, new[:, np.newaxis])[:, np.newaxis] @ bases)[:, 0]
        new /= np.linalg.norm(new, axis=1, keepdims=True)
        r = r[parents] - new * np.vecdot(new, r[parents])[:, np.newaxis]
        remaining = remaining[parents] - np.abs(new.conj() @ A) ** 2
        bases = np.concatenate([bases, new[:, np.newaxis]], axis=1)


def _reweighted(A: Array, y: Array, most: int) -> Iterator[Array]:
    """Likely supports, from sparse Bayesian learning (Tipping; Wipf and Rao) without noise.

    It learns one variance per entry of x, and succeeds where greedy choices fail: on nonzeros of equal size.
    """
    if most < 1:
        return
    index, variances = np.arange(A.shape[1]), np.ones(A.shape[1])
    for count in range(1, _REWEIGHTINGS + 1):
        covariance = (A * variances) @ A.conj().T
        covariance += 1e-11 * np.trace(covariance).real * np.eye(len(y))
        whitened = np.linalg.inv(np.linalg.cholesky(covariance))
        columns = whitened @ A
        # The convex-bound update of Wipf and Nagarajan. MacKay's is faster, but prunes true columns.
        variances = variances * np.sqrt(
            row_energies(columns.conj().T @ (whitened @ y)) / row_energies(columns.T)
        )
        if count % 10 == 0:
            yield np.sort(index[np.argsort(-variances)[:most]])
        kept = variances > 1e-12 * variances.max()
        A, index, variances = A[:, kept], index[kept], variances[kept]
        if not len(index):
            return
