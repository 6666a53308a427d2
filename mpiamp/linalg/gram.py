"""Gram matrices, built from panels of bounded size under either split."""

import math
from collections.abc import Iterator

import numpy as np

from mpiamp.arrays import Array, length
from mpiamp.linalg.tridiagonal import Tridiagonal, copies_held
from mpiamp.machine.kernels import native
from mpiamp.machine.products import SINGLE_ROUNDING, add_inner_products, blas_threads_for, inner_products
from mpiamp.operators.block import MOST_FROM_DEVICE
from mpiamp.problem.axis import Axis
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.problem import Problem

_PANEL_ENTRIES = 1 << 20
"""A panel of so many entries is enough for BLAS, and small beside the workspace."""
_NEW_AT_A_TIME = 128
"""Columns that join a Gram matrix together: enough for BLAS, and few products among them are made twice."""
_LONGEST_SIDE = 10_000
"""Every rank holds the matrix, and one alone takes minutes to reduce it at this size."""
_ALWAYS_CHEAP = 4e10
"""Multiplications that take about a second."""
_WORK_PER_BYTE = 3e4
"""Conjugate gradients reads A some thousands of times, in which time BLAS does this much for each byte."""
_SHARE_OF_BLOCK = 0.15
"""What may be taken beyond the workspace, if a rank is to stay within 1.2 blocks."""


class ShortGram:
    """A A^H if A is wide, else A^H A. Every method that needs the matrix is collective."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.wide = problem.shape[0] <= problem.shape[1]
        self.axis = problem.rows if self.wide else problem.columns
        """The short side."""

    def affordable(self, for_folds: bool = False) -> bool:
        """Whether it may be made, beats products with A, and fits in memory with its tridiagonal form.

        With folds, a rank holds the whole matrix and its Q while it reduces a fold's matrix alone.
        """
        problem, stored = self.problem, self.problem.stored_bytes
        short, long = sorted(problem.shape)
        if problem.private or (short if problem.explicit else long) > _LONGEST_SIDE:
            return False
        if problem.on_device and len(self.axis.lengths) > 1 and short * long > MOST_FROM_DEVICE:
            return False  # Products among different ranks' entries would take those through the host.
        quick = short**2 * (long + 10 * short) <= max(_ALWAYS_CHEAP, _WORK_PER_BYTE * stored)
        copies = 2 + copies_held(short, 1) if for_folds else copies_held(short, problem.world.size)
        return quick and copies * short**2 * problem.y.itemsize <= room(problem)

    def whole(self) -> Array:
        """For all rows; replicated. It is kept for later methods and right-hand sides."""
        return self.problem.once(_short_gram)

    def tridiagonal(self) -> Tridiagonal:
        """The tridiagonal form of the whole matrix, which is kept likewise."""
        return self.problem.once(_short_tridiagonal)

    def forget(self) -> None:
        """Frees both. They are computed again if they are wanted."""
        self.problem.memo.pop(_short_gram, None)
        self.problem.memo.pop(_short_tridiagonal, None)

    def make(self) -> Array:
        problem, m = self.problem, self.problem.shape[0]
        if not self.wide:
            index = np.arange(problem.block.shape[1])
            return np.asarray(_column_grams(problem, index, np.zeros(m, np.int8), 1)[0][0])
        if _in_place(problem, problem.rows):
            return _total(problem, np.require(problem.block.row_gram(), problem.y.dtype, ["C", "W"]))
        gram = np.zeros((m, m), problem.y.dtype)
        with blas_threads_for(m**2 * problem.shape[1]):
            for piece in _pieces(problem.block.shape[1], max(problem.rows.lengths), problem):
                panel = problem.rows.gather_share(problem.block.panel(slice(None), piece)).conj()
                add_inner_products(panel, panel, gram)
        return _total(problem, gram)

    def to_x(self, short: Array) -> Array:
        """x from a replicated vector or stack on the short side, which is w in x = A^H w if A is wide."""
        own = np.ascontiguousarray(short[..., self.axis.own])
        return self.problem.adjoint(own) if self.wide else own

    def to_y(self, short: Array) -> Array:
        """A x, for that x."""
        return (
            short @ self.whole()[self.problem.rows.own].T
            if self.wide
            else self.problem.forward(self.to_x(short))
        )

    def on(self, rows: MaskedProblem) -> tuple[Array, Array | slice]:
        """A new Gram matrix for those rows, and the places on the short side that it covers."""
        problem = self.problem
        if rows.mask is None:
            return self.whole().copy(), slice(None)
        mask = problem.rows.gather(rows.mask)
        if not self.wide:
            index = np.arange(problem.block.shape[1])
            (part,), (sums,) = _column_grams(problem, index, mask.view(np.int8), 1)
            np.subtract(self.whole(), part, out=part)
            return _centred(problem, part, sums, int(mask.sum())), slice(None)
        used = np.flatnonzero(mask)
        gram = self.whole()[np.ix_(used, used)]
        if problem.means is not None:
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        return gram, used


class GrowingGram:
    """The Gram matrix of a changing set of columns, of which only the new ones are read. All is collective.

    A column keeps its slot until another needs it. The ranks share out the rows of the columns that are held,
    unless those can stay on their device. A `rough` matrix is from products in single precision, with a
    diagonal that is raised by their error, so that steps on it still descend.
    """

    def __init__(self, problem: Problem, rough: bool = False) -> None:
        self.problem, self.rough, dtype = problem, rough, problem.y.dtype
        self.matrix = np.zeros((0, 0), dtype)
        """By slot; replicated."""
        self._places = np.zeros(0, np.int64)
        share = length(problem.columns.deal(problem.block.shape[0]))
        self._in_place = _in_place(problem, problem.columns)
        self._entries = np.zeros((0, 0 if self._in_place else share), dtype)
        rows, entries = -(-problem.shape[0] // problem.world.size), room(problem) / dtype.itemsize
        # The columns, the matrix, and two more of its size for coordinate descent.
        self._capacity = min(int((math.sqrt(rows**2 + 12 * entries) - rows) / 6), problem.shape[1])

    def hold(self, index: Array) -> bool:
        """Takes in those local columns, unless there is no room."""
        problem, first = self.problem, self.problem.columns.own.start
        wanted = problem.columns.gather(index + first)
        if len(wanted) > self._capacity:
            return False
        lacking = index[~np.isin(index + first, self._places)]
        if not len(new := problem.columns.gather(lacking + first)):
            return True
        free, held = np.flatnonzero(~np.isin(self._places, wanted))[: len(new)], len(self._places)
        more = len(new) - len(free)
        slots = np.concatenate([free, held + np.arange(more)])
        if not held:
            self._entries = np.empty((self._capacity, self._entries.shape[1]), self._entries.dtype)
        if more:
            self._places, before = np.pad(self._places, (0, more)), self.matrix
            self.matrix = np.empty((held + more,) * 2, before.dtype)
            self.matrix[:held, :held] = before
        self._places[slots] = new
        height = max(problem.shape[0] // problem.world.size, _PANEL_ENTRIES // _NEW_AT_A_TIME)
        # Each panel would be a pass over a file, so the new columns are read at once.
        source = problem.block.columns(lacking) if problem.in_file else None
        for piece in _pieces(len(new), len(self._places) if self._in_place else height, problem):
            places = np.flatnonzero(np.isin(lacking + first, new[piece]))
            own, done = lacking[places], max(held, slots[piece][-1] + 1)
            if self._in_place:
                rows = np.asarray(problem.block.gram(own, self._places[:done]), self.matrix.dtype)
            else:
                panel = source.panel(slice(None), places) if source else problem.block.panel(slice(None), own)
                panel = problem.columns.gather_share(panel.T)
                self._entries[slots[piece]] = panel
                rows = inner_products(panel, self._entries[:done], rough=self.rough)
            rows = problem.world.sum(rows)
            self.matrix[slots[piece], :done], self.matrix[:done, slots[piece]] = rows, rows.conj().T
        self.matrix[slots, slots] *= 1 + self.rough * SINGLE_ROUNDING * math.sqrt(len(wanted))
        return True

    def collect(self, vector: Array) -> Array:
        """By slot, from a vector like x."""
        own, local = self._own()
        values = np.zeros(len(own), vector.dtype)
        values[own] = vector[local]
        return np.array(self.problem.columns.sum(values))

    def scatter(self, values: Array) -> Array:
        """The inverse, with zeros elsewhere."""
        (own, local), x = self._own(), self.problem.zeros()
        x[local] = values[own]
        return x

    def forward(self, values: Array) -> Array:
        """A x, for x by slot."""
        if self._in_place:
            return self.problem.forward(self.scatter(values))
        return self.problem.columns.gather(values @ self._entries[: len(values)])

    def _own(self) -> tuple[Array, Array]:
        local = self._places - self.problem.columns.own.start
        own = (local >= 0) & (local < self.problem.block.shape[1])
        return own, local[own]


def _in_place(problem: Problem, axis: Axis) -> bool:
    """Whether the blocks make the Gram matrix along that axis themselves, so that no entry leaves a device.

    On the host, panels are cheaper: one serves all labels, and time can be checked between them.
    """
    return problem.on_device and len(axis.lengths) == 1


def _short_gram(problem: Problem) -> Array:
    return ShortGram(problem).make()


def _short_tridiagonal(problem: Problem) -> Tridiagonal:
    return Tridiagonal(problem.world, ShortGram(problem).make(), problem.watch)


def room(problem: Problem) -> float:
    """The bytes that a rank may spend on Gram matrices."""
    wanted = problem.workspace_bytes + _SHARE_OF_BLOCK * problem.stored_bytes / problem.world.size
    return min(wanted, problem.spare_bytes)


def gram_without(problem: Problem, index: Array, left_out: Array) -> Array:
    """A^H A on the local columns `index` of all ranks, without the rows that a mask over all rows marks."""
    (gram,), (sums,) = _column_grams(problem, index, left_out.view(np.int8), 1)
    return _centred(problem, gram, sums, int(np.sum(~left_out)))


def grams_without_each(problem: Problem, index: Array, labels: Array, count: int) -> Array:
    """The same without the rows of each label in turn, and last with all rows."""
    grams, sums = _column_grams(problem, index, labels, count, spare=1)
    remaining = len(labels) - np.bincount(labels)
    native.leave_out(
        grams[:-1], grams[-1], sums * ((problem.means is not None) / np.sqrt(remaining[:, np.newaxis]))
    )
    return grams


def _column_grams(
    problem: Problem, index: Array, labels: Array, count: int, spare: int = 0
) -> tuple[Array, Array]:
    """For each label below `count`, A^H A and the column sums over the rows that bear it. So many `spare`
    matrices of zeros follow."""
    width = problem.columns.count(index)
    grams = np.zeros((count + spare, width, width), problem.y.dtype)
    sums = np.zeros((count, width), problem.y.dtype)
    if _in_place(problem, problem.columns):
        masks = np.asarray(labels[problem.rows.own] == np.arange(count)[:, np.newaxis], float)
        sums[:] = problem.block.adjoint(masks)[:, index].conj()
        for label, mask in enumerate(masks):
            grams[label] = problem.block.gram(index, weights=mask)
    else:
        with blas_threads_for(width**2 * problem.shape[0]):
            for piece in _pieces(problem.block.shape[0], width, problem):
                share = problem.columns.deal(piece.stop - piece.start)
                panel = problem.columns.gather_share(problem.block.panel(piece, index).T).T
                own = labels[problem.rows.own][piece][share]
                for label in range(count):
                    part = panel[own == label]
                    add_inner_products(part.T, part.T, grams[label])
                    sums[label] += part.sum(axis=0)
    for gram in grams[:count]:
        _total(problem, gram)
    return grams, problem.world.sum(sums)


def _centred(problem: Problem, gram: Array, sums: Array, count: int) -> Array:
    if problem.means is not None:
        for piece in _pieces(len(gram), 32 * len(gram)):  # Pieces that stay in cache.
            gram[piece] -= np.outer(sums[piece].conj() / count, sums)
    return gram


def _total(problem: Problem, gram: Array) -> Array:
    """Sums over ranks in place, unless time has run out, and with it perhaps an operator's panel."""
    problem.watch.check()
    if problem.world.size > 1:
        for piece in _pieces(len(gram), len(gram)):
            gram[piece] = problem.world.sum(gram[piece])
    return gram


def _pieces(count: int, breadth: int, watched: Problem | None = None) -> Iterator[slice]:
    """Panels of bounded size. Watching is collective, and works on ranks whose lengths differ."""
    step = max(1, _PANEL_ENTRIES // max(breadth, 1))
    longest = max(watched.world.each(count)) if watched else count
    for start in range(0, longest, step):
        if watched and start:
            watched.watch.check()
        if start < count:
            yield slice(start, min(start + step, count))
