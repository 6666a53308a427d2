"""The leading eigenvectors of a cohort's kinship matrix, within which a mixed model can be solved exactly.

Vectors like y are multiplied by the roots of the rows' weights. Everything is collective.
"""

from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.orthonormal import orthonormal
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis

_RESOLVED = 1e-11
"""A sum of squares below this share of what it was computed from is rounding error."""
_LANCZOS_STEPS = 5
"""They find an eigenvector whose eigenvalue is twice those of the bulk."""
_GAP = 1.5
"""The ratio of neighbouring eigenvalues that parts the axes of ancestry from those of families and chance."""
_MOST_AXES = 16
"""Of ancestry. A gap further down is where the eigenvalues that have been found end."""
_LOCAL = 0.8
"""An eigenvalue of which one chromosome gives this share comes from long linkage, such as an inversion's."""


class Genome(NamedTuple):
    """A rank's block of a cohort."""

    block: Block
    rows: Axis
    columns: Axis
    world: World
    chromosomes: list[Array]
    """The local columns of each."""


class LeftOut(NamedTuple):
    """The kinship matrix of all chromosomes but one, within the leading eigenvectors of the whole."""

    values: Array
    vectors: Array


class Kinship:
    """Of the standardised variants, less the covariates, in about `rank` dimensions."""

    basis: Array
    """Orthonormal vectors like y, which are orthogonal to `fixed`."""
    loadings: Array
    """Their products with the local variants."""

    def __init__(self, genome: Genome, weights: Array, covariates: Array, rank: int) -> None:
        self._genome, self.weights, self.factor = genome, weights, np.sqrt(weights)
        block, rows, columns = genome.block, genome.rows, genome.columns
        centred = covariates - rows.sum(weights @ covariates) / rows.sum(weights.sum())
        given = np.vstack([self.factor, self.factor * centred.T])
        norms = np.sqrt(rows.total(np.vecdot(given, given)))
        self.fixed = orthonormal(given[norms > 0] / norms[norms > 0, np.newaxis], rows, genome.world)
        """A basis of the intercept, the covariates and the axes of ancestry."""
        whole = rows.sum(block.energies(weights))
        self.energy = whole - np.sum(self.products(self.fixed) ** 2, axis=0)
        self.energy[self.energy <= _RESOLVED * whole] = 0
        live = columns.total(np.count_nonzero(self.energy))
        shares = np.divide(
            rows.sum(weights.sum()) / max(live, 1), self.energy, 0 * whole, where=self.energy > 0
        )

        self._span(shares, rank)

        def part(index: Array) -> Array:
            scaled = self.loadings[:, index] * np.sqrt(shares[index])
            return columns.sum(scaled @ scaled.T)

        parts = np.array([part(index) for index in genome.chromosomes])
        values, vectors = genome.world.settled(np.linalg.eigh(parts.sum(axis=0)))
        ancestral = genome.world.settled(_ancestral(values, vectors, parts))
        self.fixed = np.vstack([self.fixed, vectors[:, ancestral].T @ self.basis])
        self.energy -= np.sum((vectors[:, ancestral].T @ self.loadings) ** 2, axis=0)
        self.energy[self.energy <= _RESOLVED * whole] = 0
        rest, total = vectors[:, ~ancestral], np.diag(values[~ancestral])
        self.basis, self.loadings = rest.T @ self.basis, rest.T @ self.loadings
        self.left_out = [
            LeftOut(*genome.world.settled(np.linalg.eigh(total - rest.T @ each @ rest))) for each in parts
        ]

    def products(self, vectors: Array) -> Array:
        """With the local variants."""
        return self._genome.rows.sum(self._genome.block.adjoint(self.factor * vectors))

    def adjusted(self, vectors: Array) -> Array:
        """Less the covariates."""
        return np.asarray(vectors - self._genome.rows.sum(vectors @ self.fixed.T) @ self.fixed)

    def parted(self, vector: Array) -> tuple[Array, Array]:
        """Its coordinates in the basis, and what the basis and the covariates leave of it."""
        coordinates = self._genome.rows.total(self.basis @ vector)
        return coordinates, self.adjusted(vector) - coordinates @ self.basis

    def _span(self, shares: Array, rank: int) -> None:
        """Finds the basis and its loadings by block Lanczos, from a start that is the same for any split."""
        (block, rows, columns, world, _), random = self._genome, np.random.default_rng(0)
        height = -(-rank // _LANCZOS_STEPS)
        start = rows.gaussian(
            random, np.dtype(float), height // native.STACK_HEIGHT * native.STACK_HEIGHT or height
        )
        latest = self.products(self.adjusted(start))
        self.basis, self.loadings = start[:0], latest[:0]
        for _ in range(min(_LANCZOS_STEPS, rank)):
            vectors = self.factor * columns.sum(block.forward(shares * latest))
            vectors = orthonormal(vectors, rows, world, np.vstack([self.fixed, self.basis]))
            latest = self.products(vectors)
            self.basis, self.loadings = np.vstack([self.basis, vectors]), np.vstack([self.loadings, latest])


def _ancestral(values: Array, vectors: Array, parts: Array) -> Array:
    """Which of the rising eigenvalues stand apart and are shared by the chromosomes, whose `parts` those are.

    Populations differ in their environment too, by more than any genetic variance would allow. So these
    directions become covariates.
    """
    leading = values[::-1][: min(_MOST_AXES, len(values) // _LANCZOS_STEPS) + 1]
    count = np.flatnonzero(leading[:-1] > _GAP * leading[1:]).max(initial=-1) + 1
    top, ancestral = slice(len(values) - count, None), np.zeros(len(values), bool)
    ancestral[top] = (
        np.sum(vectors[:, top] * (parts @ vectors[:, top]), axis=1).max(axis=0) < _LOCAL * values[top]
    )
    return ancestral
