"""Exactly sparse answers, and the proof that they are no accident. Nothing here communicates.

This serves where a Gram matrix resolves too little or chains move too slowly: on a few rows, among nearly
dependent columns, and near the recovery threshold of a noiseless problem.
"""

import math
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_FEWEST_ROWS = 3
"""Up to so many, held-out rows tell nothing, and a wide system is taken to be free of noise."""
_FEWEST_IF_SQUARE = 10
"""The same for a square one."""
_BEAM_WORK = 1e7
"""Multiplications, which take a few hundredths of a second."""
_WIDEST_BEAM = 256
"""Partial supports that are followed at once."""
_LONGEST = 200
"""The columns in a support that is followed. Greedy choices hardly ever get more of them right."""
_CHECKED = 8
"""The shortest supports that seem to explain y. Where these fail, the others fit by chance too."""
_RESOLVED = 1e-11
"""A singular value below this share of the largest is rounding error."""
_CANCELLED = 1e-8
"""The most of y that rounding may excuse, when the terms of A x nearly cancel."""
_PINNED = 1e-2
"""A fit is no answer if what it leaves of y could change X by this NMSE, along its weakest direction."""
_UNLIKELY = -3
"""The logarithm of the number of supports that would fit as well by chance, below which a fit is proven."""


def sparsest(A: Array, Y: Array, problem: Problem, settings: Settings) -> tuple[Array, bool] | None:
    """An X that explains Y to rounding, and whether it is proven.

    Fewer columns than the rank of A do not explain Y by chance. An X that needs as many is returned, as
    unproven, only if there is no noise or nothing to validate on.
    """
    (m, n), precision = A.shape, problem.precision
    left, singular, _ = np.linalg.svd(A if m >= n else np.conj(np.linalg.qr(A.conj().T, "r")).T, False)
    rank = int(np.sum(singular > max(precision, _RESOLVED) * singular[0]))
    basis, size = left[:, :rank].conj().T, max(energy(Y), Y.size)
    # Columns that nearly cancel can reach y along the singular values that the rank leaves out.
    if energy(Y - left @ (left.conj().T @ Y)) > max(precision, _CANCELLED) ** 2 * size:
        return None
    # More distinct equations than their rank have agreed, which shows that there is no noise.
    marks = np.sort((A @ np.cos(np.arange(n) ** 2)).real)
    distinct = np.count_nonzero(np.diff(marks) > 1e-9 * np.abs(marks).max()) + (problem.means is None)
    must_fit = (
        distinct > rank
        or settings.noise_variance == 0
        or m <= (_FEWEST_IF_SQUARE if rank == n else _FEWEST_ROWS)
    )

    supports: Iterator[Array] = iter([np.arange(n)] * (rank == n))
    if rank < n and Y.shape[1] == 1:
        # On orthonormal rows a greedy choice is misled far less by correlated columns.
        whiten, level = basis / singular[:rank, np.newaxis], max(100 * precision, 10 * _CANCELLED) ** 2
        longest = min(rank - (not must_fit), _LONGEST)
        supports = islice(_beam(whiten @ A, whiten @ Y[:, 0], longest, level), _CHECKED)
    if rank < n <= m:
        supports = chain(supports, [_eliminated(A, Y, precision**2 * size)])

    unproven = None
    for index in supports:
        if problem.watch.overdue():
            return None
        for _ in range(2):
            values, _, _, own = np.linalg.lstsq(A[:, index], Y)
            sizes = squares(values).sum(axis=1)
            needed = sizes > (10 * precision) ** 2 * sizes.max(initial=0)
            if needed.all():
                break
            index, values = index[needed], values[needed]
        X = np.zeros((n, Y.shape[1]), Y.dtype)
        X[index] = values
        rounding = max(
            precision**2 * size, min((10 * np.finfo(float).eps) ** 2 * energy(X), _CANCELLED**2 * size)
        )
        if (misfit := energy(Y - A @ X)) > rounding or (settings.nonnegative and (X.real < 0).any()):
            continue
        if misfit > _PINNED * own.min(initial=1) ** 2 * energy(X):
            continue
        # Along a weak direction y is small anyway, so that a fit there is less of a coincidence.
        log_chance = np.log(precision * singular[0] / singular[len(index) : rank]).sum()
        log_chance_of_any = math.log(math.comb(n, len(index))) + log_chance
        if log_chance_of_any < _UNLIKELY or (rank == n and must_fit):
            return X, True
        if must_fit and unproven is None and own.min(initial=1) > _CANCELLED * own.max(initial=0):
            unproven = X, False
    return unproven


def _eliminated(A: Array, Y: Array, rounding: float) -> Array:
    """Backward elimination on a tall A: drops the column that is missed least, while Y stays explained."""
    index, triangle = np.arange(A.shape[1]), np.asarray(np.linalg.qr(np.hstack([A, Y]), "r"))
    while k := len(index):
        # The least ridge keeps the triangle invertible if columns repeat.
        inverse = np.linalg.inv(triangle[:k, :k] + np.finfo(float).eps * np.eye(k))
        losses = squares(inverse @ triangle[:k, k:]).sum(axis=1) / squares(inverse).sum(axis=1)
        triangle = np.asarray(np.linalg.qr(np.delete(triangle, losses.argmin(), axis=1), "r"))
        if energy(triangle[k - 1 :, k - 1 :]) > rounding:
            break
        index = np.delete(index, losses.argmin())
    return index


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
