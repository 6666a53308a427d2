"""Turns m rows from which k covariates are projected out into m - k independent rows.

The projected rows depend on each other, so a method that took them as they are would count k rows too many,
and a held-out row would be predictable from the others. A block Householder reflection moves the span of the
covariates onto k pivot rows, which are then dropped. Of all such reductions this one changes the other rows
least (Theil's BLUS residuals), and it adds to A only a term of rank k.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.adjusted import Adjusted, Weighting
from mpiamp.operators.block import Block
from mpiamp.operators.gram import Offset
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis

_TIE_BREAK = 1e-7
"""Leverages that differ by less than this share are told apart by their rows' places, and not by rounding."""


@dataclass(frozen=True)
class Reflection:
    """I - Y C Y^H, which is its own inverse. Its methods are collective over `rows`."""

    rows: Axis
    pivots: Array
    """The local ones."""
    turn: Array
    """Y less the basis, in those rows."""
    vectors: Array
    """Y."""
    core: Array
    """C."""

    @classmethod
    def onto(cls, pivots: Array, basis: Array, rows: Axis) -> Reflection:
        """The one that moves the span of an orthonormal basis onto those rows, one for each column."""
        place, top = rows.place(len(pivots)), np.zeros((basis.shape[1],) * 2, basis.dtype)
        top[place] = basis[pivots]
        left, cosines, right = np.linalg.svd(rows.total(top))
        turn, vectors = (left @ right)[place], basis.copy()
        vectors[pivots] += turn
        return cls(rows, pivots, turn, vectors, right.conj().T / (1 + cosines) @ right)

    def of(self, z: Array) -> Array:
        """Of a vector like y, or a stack."""
        return z - self.rows.sum(z @ self.vectors.conj()) @ self.core.T @ self.vectors.T


@dataclass(frozen=True)
class Reduction:
    """Q^H, where the columns of Q complete a basis U to an orthonormal one. Its methods are collective."""

    mixing: Reflection | None
    """Comes first if the rows are private. Every rank learns the pivot rows of A, so each rank first replaces
    its pivot rows by random combinations of all its rows."""
    reflection: Reflection
    kept: Weighting
    """Selects the rows that are no pivots."""

    @classmethod
    def without(cls, basis: Array, rows: Axis, world: World) -> Reduction:
        (height, k), mixing = basis.shape, None
        if rows.secret:
            pivots = np.arange(k * rows.own.stop // rows.length - k * rows.own.start // rows.length)
            directions = np.random.default_rng(world.rank).standard_normal((height, len(pivots)))
            mixing = Reflection.onto(pivots, np.linalg.qr(directions)[0], Axis(World(), height))
            basis = mixing.of(basis.T).T
        else:
            pivots = rows.agree(_pivots(basis, rows, world))
        kept = Weighting.selecting(height, np.delete(np.arange(height), pivots))
        return cls(mixing, Reflection.onto(pivots, basis, rows), kept)

    def reduce(self, z: Array) -> Array:
        """Q^H z."""
        return self.kept.forward(self.reflection.of(self.mixing.of(z) if self.mixing else z))

    def expand(self, z: Array) -> Array:
        """Q z."""
        z = self.reflection.of(self.kept.adjoint(z))
        return self.mixing.of(z) if self.mixing else z

    def terms(self, block: Block, along: Array, energy: Array) -> tuple[Block, Array, Array, Array, Array]:
        """M, B and T for which Q^H A = M - B T; then B^H M, and the energy of M's columns.

        `along` is U^H A, and `energy` that of A's columns. Those two and the last two results are sums over
        this rank's rows alone.
        """
        if mixing := self.mixing:
            products = products_with(block, mixing.vectors)
            block = Adjusted(block, None, Offset(mixing.vectors, mixing.core @ products))
        last, pivots = self.reflection, self.reflection.pivots
        top = np.reshape(
            [block.panel(slice(row, row + 1), slice(None)) for row in pivots], (len(pivots), block.shape[1])
        )
        loadings = last.core @ last.rows.sum(along + last.turn.conj().T @ top)
        along = along - (last.vectors[pivots] - last.turn).conj().T @ top
        energy = energy - np.sum(np.abs(top) ** 2, axis=0)
        return Adjusted(block, self.kept), last.vectors[self.kept.index], loadings, along, energy


def products_with(block: Block, vectors: Array) -> Array:
    """V^H A, over this rank's rows."""
    if not vectors.shape[1]:
        return np.zeros((0, block.shape[1]))
    return block.adjoint(np.ascontiguousarray(vectors.T)).conj()


def _pivots(basis: Array, rows: Axis, world: World) -> Array:
    """The local ones among those of a pivoted QR decomposition of U^H: the same on any number of ranks."""
    k, numbers = basis.shape[1], np.arange(rows.own.start, rows.own.stop)
    leverage, preference = np.sum(np.abs(basis) ** 2, axis=1), 1 - _TIE_BREAK * numbers / rows.length
    chosen, directions = np.zeros(len(basis), bool), np.zeros((k, k), basis.dtype)
    for step in range(k):
        scores = np.where(chosen, 0, leverage * preference)
        winner = int(np.argmax(world.each(float(scores.max(initial=0)))))
        row = np.zeros(k, basis.dtype)
        if len(rows.lengths) == 1 or world.rank == winner:
            chosen[best := np.argmax(scores)] = True
            row = basis[best]
        row = rows.sum(row)
        row = row - directions[:step].conj() @ row @ directions[:step]
        directions[step] = row / np.linalg.norm(row)
        leverage -= np.abs(basis @ directions[step].conj()) ** 2
    return np.flatnonzero(chosen)
