"""Common factors: directions that most columns share, so that no panel can hold their correlation.

The leading singular values of A are shrunk to the next one, and y alike. That is the model in which each
of their directions has a random effect of its own. Everything is collective.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.linalg.orthonormal import RESOLVED, orthonormal
from mpiamp.problem.problem import Problem

_LEAST_LEFT = 0.1
"""Of the energy of A. Beside this much, the compact copy is wrong by 5%."""
_PLAUSIBLE = 2.0
"""The squared residual along a few factors may by chance be this many times its expectation."""


@dataclass(frozen=True)
class Factors:
    """F^2 = I - U diag(removed) U^H, where U has orthonormal columns. Arrays hold this rank's part."""

    basis: Array
    """U^T."""
    loadings: Array
    """U^H A."""
    removed: Array

    @classmethod
    def none(cls, problem: Problem) -> Factors:
        rows, columns = problem.block.shape
        return cls(np.empty((0, rows), problem.y.dtype), np.empty((0, columns), problem.y.dtype), np.empty(0))

    def extended(self, problem: Problem, count: int) -> Factors:
        """With so many more, from one step of subspace iteration (Halko, Martinsson and Tropp)."""
        random = np.random.default_rng([len(self.basis), problem.columns.own.start])
        loadings = random.standard_normal((count, problem.block.shape[1])).astype(problem.y.dtype)
        rough = problem.roughly() if self.are_slight(problem) else problem
        for products in (rough, problem):
            problem.watch.check()
            basis = orthonormal(rough.forward(loadings.conj()), problem.rows, problem.world, self.basis)
            loadings = products.adjoint(basis).conj()
        basis, loadings = np.vstack([self.basis, basis]), np.vstack([self.loadings, loadings])
        values, vectors = problem.world.settled(
            np.linalg.eigh(problem.columns.total(loadings @ loadings.conj().T))
        )
        level = values[np.searchsorted(values, RESOLVED * values[-1])]
        removed = 1 - level / np.maximum(values, level)
        return Factors(vectors.T @ basis, vectors.conj().T @ loadings, removed)

    def with_free(self, basis: Array, removed: float) -> Factors:
        """With further directions, which are orthogonal to A. They come last. Not collective."""
        loadings = np.pad(self.loadings, ((0, len(basis)), (0, 0)))
        return Factors(
            np.vstack([self.basis, basis]), loadings, np.append(self.removed, [removed] * len(basis))
        )

    def along(self, problem: Problem, vectors: Array) -> Array:
        """U^H of each vector like y."""
        along = vectors @ self.basis.conj().T
        return problem.rows.total(along) if len(self.basis) else along

    def correction(self, index: Array, other: Array | slice) -> Array:
        """A^H (I - F^2) A between those local columns, or between each two rows of them. Not collective."""
        return np.asarray(self.loadings.T[index].conj() * self.removed @ self.loadings.T[other].mT)

    def norms(self, problem: Problem) -> Array:
        """Of the local columns of F A. Not collective."""
        return np.sqrt(np.maximum((problem.block.scale > 0) - self.removed @ squares(self.loadings), 0))

    def are_slight(self, problem: Problem) -> bool:
        """Whether they leave enough of A that the errors of its compact copy stay negligible."""
        if not len(self.basis):
            return True
        left, whole = problem.columns.total(
            [energy(self.norms(problem)), np.count_nonzero(problem.block.scale)]
        )
        return bool(left > _LEAST_LEFT * whole)

    def restored(self, problem: Problem, x: Array, variance: Array, residual: Array, noise: float) -> Array:
        """x after a Kalman step on the residual along the factors, which F has all but hidden from
        the fit."""
        if not len(self.basis):
            return x
        unexplained = self.removed * self.along(problem, residual)

        def step(variances: Array) -> tuple[Array, float]:
            """With the squared residual along a factor, over what those variances would expect."""
            weighted = self.loadings * variances
            covariance = problem.columns.total(weighted @ self.loadings.conj().T)
            solved = np.linalg.solve(covariance + noise * np.eye(len(weighted)), unexplained.T).T
            return solved @ weighted.conj(), np.vdot(unexplained, solved).real / unexplained.size

        # What a column's variance has beyond that given the others, it loses to its correlated neighbours.
        variance = variance / np.maximum(variance * self.norms(problem) ** 2 / noise, 1)
        # A larger residual has another cause, such as a population's environment, and is spread evenly.
        excess = max(step(variance)[1] - _PLAUSIBLE, 0) * problem.columns.total(variance.sum())
        return np.asarray(x + step(variance + excess / problem.shape[1])[0])
