"""A search for an exactly sparse answer, in problems too small for message passing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.finish import Fit, may_be_exact

_SEARCH_WORK, _SEARCH_ENTRIES = 1e8, 1 << 21
"""Multiplications per step of a search, m^2 N, of which there are up to a hundred; and entries to gather."""
_FEWEST_ROWS, _FEWEST_SQUARE = 3, 10
"""Up to here held-out rows tell nothing, and a wide or a square system is taken at its word."""
_BEAM_WORK, _WIDEST_BEAM, _REWEIGHTINGS = 1e7, 256, 100
"""They keep each of the two searches to about half a second."""


def searchable(problem: Problem, settings: Settings) -> bool:
    """Whether A may be gathered on every rank, and searched in about a second."""
    m, n = problem.shape
    small = m * n <= _SEARCH_ENTRIES and m * n * min(m, n) <= _SEARCH_WORK
    return small and may_be_exact(settings) and not problem.private


def search(problem: Problem, settings: Settings) -> Outcome | None:
    """A sparse x that explains y to rounding, if one is found. Collective.

    Fewer columns than the rank of A do not explain y by chance. An x that needs as many is
    returned, as uncertain, only if there is no noise or nothing to validate on.
    """
    if problem.watch.poll():
        return None
    A = problem.columns.gather(problem.rows.gather(problem.block.panel(slice(None), slice(None))).T).T
    y, scale = problem.rows.gather(problem.y), problem.columns.gather(problem.block.scale)
    if problem.watch.poll():
        return None
    found = None if problem.world.rank else _sparsest(A.astype(y.dtype), y, scale, problem, settings)
    if (found := problem.world.agree(found)) is None:
        return None
    x, proven = found
    if proven:
        return Fit(x[problem.columns.own], problem.residual(x[problem.columns.own])).outcome(
            "search", True, {}
        )
    return Outcome("search", "converged", x[problem.columns.own], squared_error=energy(x))


def _sparsest(
    A: Array, y: Array, scale: Array, problem: Problem, settings: Settings
) -> tuple[Array, bool] | None:
    """x and whether it is proven. Of equally good columns the longest before scaling wins."""
    precision, centred = problem.precision, problem.means is not None
    goal = precision**2 * len(y)
    live = np.flatnonzero(scale)
    order = live[np.argsort(scale[live].astype(np.float32), kind="stable")]
    square = A if len(A) >= A.shape[1] else np.conj(np.linalg.qr(A.conj().T, "r")).T
    left, singular, _ = np.linalg.svd(square, full_matrices=False)
    rank = int(np.sum(singular > max(precision, 1e-11) * singular[0]))
    basis = left[:, :rank].conj().T
    if energy(y - basis.conj().T @ (basis @ y)) > goal:
        return None
    # More distinct equations than their rank have agreed, which shows that there is no noise.
    mark = np.sort((A @ np.cos(np.arange(A.shape[1]) ** 2)).real)
    noiseless = np.count_nonzero(np.diff(mark) > 1e-9 * np.abs(mark).max()) + 1 - centred > rank
    determined = rank == len(order)
    must_fit = (
        noiseless
        or settings.noise_variance == 0
        or len(y) <= (_FEWEST_SQUARE if determined else _FEWEST_ROWS)
    )

    supports: Iterable[Array] = [np.arange(rank)]
    if not determined:
        # On orthonormal rows a greedy choice is misled far less by correlated columns.
        whiten = basis / singular[:rank, np.newaxis]
        white, most = (whiten @ A[:, order], whiten @ y), rank if must_fit else rank - 1
        supports = _beam(*white, most, max(100 * precision, 1e-7) ** 2)
        if len(order) <= 20 * rank:  # Among more columns it is slow, and recovers no more than the beam.
            supports = chain(supports, _reweighted(*white, rank - 1))

    unproven = None
    for support in supports:
        if problem.watch.overdue():
            return None
        index = order[support]
        for _ in range(2):
            values = np.linalg.lstsq(A[:, index], y)[0]
            needed = np.abs(values) > 10 * precision * np.abs(values).max(initial=0)
            index, values = index[needed], values[needed]
        x = np.zeros(A.shape[1], y.dtype)
        x[index] = values
        if energy(y - A @ x) > goal or (settings.nonnegative and (x.real < 0).any()):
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
        variances = variances * np.abs((whitened @ y).conj() @ columns) / np.linalg.norm(columns, axis=0)
        if count % 10 == 0:
            yield np.sort(index[np.argsort(-variances)[:most]])
        kept = variances > 1e-12 * variances.max()
        A, index, variances = A[:, kept], index[kept], variances[kept]
        if not len(index):
            return
