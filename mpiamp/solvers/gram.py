"""Gram matrices, built from panels of bounded size under either split."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.threads import blas_threads
from mpiamp.parallel.partition import own_range
from mpiamp.problem import Problem
from mpiamp.solvers.folds import Folds, Rows

WORKSPACE_BYTES = 128 << 20
"""What Gram matrices and their factors may take on a rank, whatever the size of its block."""
_WORTH_THREADS = 5e9
_PANEL_ENTRIES = 1 << 20
_LONGEST_SIDE = 10_000
"""One rank diagonalises, and takes minutes at this size."""
_ALWAYS_CHEAP = 4e10
"""Multiplications that take about a second."""
_WORK_PER_BYTE = 3e4
"""Conjugate gradients reads A some thousands of times, in which time BLAS does this much for each byte."""


def is_operator(problem: Problem) -> bool:
    """Whether any rank knows its block only by its products. Collective."""
    return bool(problem.world.sum(np.array(float(not problem.block.raw.explicit))))


def is_thin(problem: Problem) -> bool:
    """Whether A is large and so sparse that products with it cost little beside dense work. Collective."""
    entries = math.prod(problem.shape)
    return entries > 1 << 22 and _stored_bytes(problem) < entries / 4 and not is_operator(problem)


def _stored_bytes(problem: Problem) -> float:
    return float(problem.world.sum(np.array(float(problem.block.raw.nbytes))))


class ShortGram:
    """A A^H if A is wide, else A^H A. Every method is collective."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.wide = problem.shape[0] <= problem.shape[1]

    def affordable(self, copies: int) -> bool:
        """Whether it beats products with A, and that many matrices of its size fit in memory."""
        problem = self.problem
        short, long = sorted(problem.shape)
        stored = _stored_bytes(problem)
        if short > _LONGEST_SIDE or (is_operator(problem) and long > _LONGEST_SIDE):
            return False
        room = WORKSPACE_BYTES + 0.15 * stored / problem.world.size
        quick = short**2 * (long + 10 * short) <= max(_ALWAYS_CHEAP, _WORK_PER_BYTE * stored)
        return bool(quick and copies * short**2 * problem.y.itemsize <= room)

    @cached_property
    def whole(self) -> Array:
        """For all rows; replicated."""
        problem = self.problem
        if not self.wide:
            return column_gram(problem, np.arange(problem.block.shape[1]))
        gram = np.zeros((problem.shape[0],) * 2, problem.y.dtype)
        local = problem.split == "columns"
        with _threads_for(problem.shape[0] ** 2 * problem.shape[1]):
            for piece in _pieces(problem.block.shape[1], problem.shape[0]):
                panel = problem.block.panel(slice(None), piece)
                if not local:
                    panel = problem.world.concatenate(panel)
                    panel = panel[:, own_range(panel.shape[1], problem.world.rank, problem.world.size)]
                _add_gram(gram, panel.conj().T)
        return _total(problem, gram)

    def forget(self) -> None:
        """Free the matrix. It is computed again if it is wanted."""
        vars(self).pop("whole", None)

    def to_x(self, short: Array) -> Array:
        """x from a replicated vector or stack on the short side, which is w in x = A^H w if A is wide."""
        own = np.ascontiguousarray(short[..., self.problem.rows if self.wide else self.problem.columns])
        return self.problem.adjoint(own) if self.wide else own

    def to_y(self, short: Array) -> Array:
        """A x, for that x."""
        return (
            short @ self.whole[self.problem.rows].T if self.wide else self.problem.forward(self.to_x(short))
        )

    def on(self, rows: Rows) -> tuple[Array, Array | slice]:
        """A new Gram matrix for those rows, and the places on the short side that it covers."""
        problem = self.problem
        if rows.mask is None:
            return self.whole.copy(), slice(None)
        mask = problem.world.concatenate(rows.mask) if problem.split == "rows" else rows.mask
        if not self.wide:
            index = np.arange(problem.block.shape[1])
            (part,), (sums,) = _column_grams(problem, index, mask.view(np.int8), 1)
            return _without(problem, self.whole, part, sums, int(mask.sum())), slice(None)
        used = np.flatnonzero(mask)
        gram = self.whole[np.ix_(used, used)]
        if problem.means is not None:
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        return gram, used


def column_gram(problem: Problem, index: Array) -> Array:
    """A^H A on the local columns `index` of all ranks; replicated. Collective."""
    return _column_grams(problem, index, np.zeros(problem.shape[0], np.int8), 1)[0][0]


def member_gram(folds: Folds, member: int, index: Array) -> Array:
    """As `column_gram`, on the rows of one member of a stack."""
    left_out = (folds.all_labels == member).view(np.int8)
    (gram,), (sums,) = _column_grams(folds.problem, index, left_out, 1)
    return _centred(folds.problem, gram, sums, folds.sizes[member])


def fold_grams(folds: Folds, index: Array) -> list[Array]:
    """A^H A on the local columns `index` of all ranks, for each member of a stack; replicated. Collective."""
    parts, sums = _column_grams(folds.problem, index, folds.all_labels, folds.count)
    whole = parts.sum(axis=0)
    members = zip(parts, sums, folds.sizes, strict=False)
    return [*(_without(folds.problem, whole, *member) for member in members), whole]


def eigenpairs(problem: Problem, gram: Array) -> tuple[Array, Array]:
    """Rank 0's eigenvalues above rounding error, and their vectors as rows. Spoils `gram`. Collective."""
    values, vectors = np.empty(len(gram)), gram
    if problem.world.rank == 0:
        with _threads_for(10 * len(gram) ** 3):
            if gram.nbytes <= WORKSPACE_BYTES // 6:
                values, columns = np.linalg.eigh(gram)
            else:
                from scipy.linalg import eigh  # It needs one more matrix, where NumPy needs four.

                values, columns = eigh(gram.T, overwrite_a=True, check_finite=False, driver="evr")
                np.conjugate(columns, out=columns)
        vectors[...] = columns.T
        del columns
    values = problem.world.broadcast(values)
    for piece in _pieces(len(gram), len(gram)):
        vectors[piece] = problem.world.broadcast(vectors[piece])
    first = np.searchsorted(values, 1e-13 * max(values[-1], 1))
    return values[first:], vectors[first:]


def _column_grams(problem: Problem, index: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """For each label below `count`, A^H A and the column sums over the rows that bear it."""
    world = problem.world
    width = int(problem.over_columns(len(index)))
    grams = np.zeros((count, width, width), problem.y.dtype)
    sums = np.zeros((count, width), problem.y.dtype)
    with _threads_for(width**2 * problem.shape[0]):
        for piece in _pieces(problem.block.shape[0], width):
            panel = problem.block.panel(piece, index)
            own = labels[problem.rows][piece]
            if problem.split == "columns":
                share = own_range(len(panel), world.rank, world.size)
                panel, own = world.concatenate(panel.T).T[share], own[share]
            for label in range(count):
                part = panel[own == label]
                _add_gram(grams[label], part)
                sums[label] += part.sum(axis=0)
    for gram in grams:
        _total(problem, gram)
    return grams, world.sum(sums)


def _without(problem: Problem, whole: Array, part: Array, sums: Array, remaining: int) -> Array:
    """Turns `part`, the Gram matrix of some rows, into that of the remaining rows, centred anew."""
    return _centred(problem, np.subtract(whole, part, out=part), sums, remaining)


def _centred(problem: Problem, gram: Array, sums: Array, count: int) -> Array:
    if problem.means is not None:
        for piece in _pieces(len(gram), 32 * len(gram)):  # Pieces that stay in cache.
            gram[piece] -= np.outer(sums[piece].conj() / count, sums)
    return gram


def _threads_for(work: float) -> AbstractContextManager[None]:
    """BLAS threads spin for a while afterwards, against the kernels' own. Only long work repays that."""
    return blas_threads() if work > _WORTH_THREADS else nullcontext()


def _add_gram(gram: Array, panel: Array) -> None:
    if gram.nbytes <= WORKSPACE_BYTES // 4:
        gram += panel.conj().T @ panel
    else:
        for piece in _pieces(len(gram), len(gram)):
            gram[piece] += panel[:, piece].conj().T @ panel


def _total(problem: Problem, gram: Array) -> Array:
    """Sums over ranks in place."""
    if problem.world.size > 1:
        for piece in _pieces(len(gram), len(gram)):
            gram[piece] = problem.world.sum(gram[piece])
    return gram


def _pieces(length: int, breadth: int) -> Iterator[slice]:
    step = max(1, _PANEL_ENTRIES // max(breadth, 1))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
