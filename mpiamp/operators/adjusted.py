"""A block with its rows weighted and covariates projected out, without a second copy of A."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.gram import Offset


@dataclass(frozen=True)
class Weighting:
    """The matrix R whose row i is factor[i] times row index[i] of the identity, so that R^T R holds the
    weights."""

    given_rows: int
    index: Array
    factor: Array

    @classmethod
    def none(cls, rows: int) -> Weighting:
        return cls(rows, np.arange(rows), np.ones(rows))

    @property
    def weights(self) -> Array:
        """Of the given rows."""
        return self.adjoint(self.factor)

    def forward(self, u: Array) -> Array:
        return u[..., self.index] * self.factor

    def adjoint(self, z: Array) -> Array:
        if z.ndim == 2:
            return np.array([self.adjoint(each) for each in z]).reshape(len(z), self.given_rows)
        if z.dtype.kind == "c":
            return self.adjoint(z.real) + 1j * self.adjoint(z.imag)
        return np.asarray(np.bincount(self.index, z * self.factor, self.given_rows), float)


class Adjusted(Block):
    """R A - U S, where U has orthonormal columns over all ranks' rows, and S = U^H R A.

    `basis` is this rank's rows of U, and `loadings` its columns of S. `energy` is each column's sum of
    |entry|^2 over this rank's rows. Columns that are not `alive` lie in the span of U, and are exactly 0.
    """

    def __init__(
        self, raw: Block, weighting: Weighting, basis: Array, loadings: Array, energy: Array, alive: Array
    ) -> None:
        self._raw, self._weighting, self._basis, self._loadings = raw, weighting, basis, loadings
        self._energy, self._alive = energy, alive
        self.shape, self.dtype = (len(basis), raw.shape[1]), raw.dtype
        self.nbytes, self.explicit, self.groups = raw.nbytes, raw.explicit, raw.groups
        self.paired, self.context, self.on_device = raw.paired, raw.context, raw.on_device

    def forward(self, x: Array) -> Array:
        x = x * self._alive
        return self._weighting.forward(self._raw.forward(x)) - x @ self._loadings.T @ self._basis.T

    def adjoint(self, z: Array) -> Array:
        along = z @ self._basis.conj() @ self._loadings.conj()
        return (self._raw.adjoint(self._weighting.adjoint(z)) - along) * self._alive

    def survey(self, y: Array) -> Survey:
        rows = self.shape[0]
        mean = self.adjoint(np.ones(rows, y.dtype)).conj() / max(rows, 1)
        spread = np.maximum(self._energy - rows * np.abs(mean) ** 2, 0) * self._alive
        return Survey(mean, spread, self.adjoint(y))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        index = self._weighting.index[rows]
        first, last = index.min(initial=self._raw.shape[0]), index.max(initial=-1)
        entries = self._raw.panel(slice(first, last + 1), columns)[index - first]
        weighted = entries * self._weighting.factor[rows, np.newaxis]
        return (weighted - self._basis[rows] @ self._loadings[:, columns]) * self._alive[columns]

    def gram(
        self,
        index: slice | Array,
        other: slice | Array | None = None,
        weights: Array | None = None,
        offset: Offset | None = None,
    ) -> Array:
        factor = self._weighting.factor
        given = self._weighting.adjoint(factor if weights is None else factor * weights)
        gram = self._raw.gram(index, other, given, self._on_given_rows(offset))
        gram[~self._alive[index]] = gram[:, ~self._alive[index if other is None else other]] = 0
        return gram

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None = None) -> Array:
        index, factor = self._weighting.index[rows], self._weighting.factor[rows]
        gram = self._raw.row_gram(index, weights * self._alive, self._on_given_rows(offset))
        gram *= factor
        gram *= factor[:, np.newaxis]
        return gram

    def _on_given_rows(self, offset: Offset | None) -> Offset | None:
        """The matrix C with R (A - C) = R A - U S - offset. It exists since copies of a row are alike."""
        basis, loadings = self._basis, self._loadings
        if offset is not None:
            basis, loadings = np.hstack([basis, offset.basis]), np.vstack([loadings, offset.loadings])
        given = np.zeros((self._raw.shape[0], len(loadings)), basis.dtype)
        given[self._weighting.index] = basis / self._weighting.factor[:, np.newaxis]
        return Offset(given, loadings) if len(loadings) else None

    def columns(self, index: Array) -> Block:
        own = (each[..., index] for each in (self._loadings, self._energy, self._alive))
        return Adjusted(self._raw.columns(index), self._weighting, self._basis, *own)

    def unadjusted(self) -> Block:
        return self._raw
