"""A fit on some columns, which also scores every add, drop and swap. The search and the sampler share it.

With G = A_S^H A_S + ridge I:  H = G^-1,  T = H A_S^H A,  beta = H A_S^H Y,  R = Y - A_S beta, and for
column j

s_j = ||a_j||^2 + ridge - a_j^H A_S T_j   what is new in it
q_j = a_j^H R                             so that adding it lowers the misfit by ||q_j||^2 / s_j

Nothing here communicates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpiamp.arrays import Array, energy

_DEPENDENT = 1e-13
"""A column with less than this share of its energy outside the support's span is within it, to rounding."""
_PER_TERM, CANCELLED = 2e-15, 1e-8
"""The rounding of each term of A x, and the most of y that it may excuse when the terms nearly cancel."""


@dataclass(frozen=True)
class Dictionary:
    A: Array
    Y: Array
    """One column for each side."""
    precision: float = 1e-12
    """The relative residual that rounding explains, unless columns cancel."""

    def rounding(self, index: Array | None = None, values: Array | None = None) -> float:
        """The misfit that rounding explains, for those values on those columns."""
        size = energy(self.Y)
        terms = 0.0 if values is None else float(self.energies[index] @ row_energies(values))
        return max(self.precision**2 * max(size, self.Y.size), min(_PER_TERM**2 * terms, CANCELLED**2 * size))

    @cached_property
    def energies(self) -> Array:
        return row_energies(self.A.T)

    @property
    def parts(self) -> int:
        """Real numbers in a row of Y."""
        return self.Y.shape[1] * (2 if self.Y.dtype.kind == "c" else 1)

    def adjoint(self, Z: Array) -> Array:
        """A^H Z, without a conjugate copy of A."""
        return np.asarray(Z.conj().T @ self.A).conj().T


@dataclass(frozen=True)
class Support:
    dictionary: Dictionary
    index: Array
    ridge: float
    H: Array
    T: Array
    beta: Array
    s: Array
    q: Array
    misfit: float
    """||R||^2 + ridge ||beta||^2."""

    @classmethod
    def of(cls, dictionary: Dictionary, index: Array, ridge: float = 0.0) -> Support:
        """From a QR factorisation, which is accurate where updates would have drifted."""
        A, Y, k = dictionary.A, dictionary.Y, len(index)
        # The least ridge keeps the triangle invertible if columns repeat.
        Q, triangle = np.linalg.qr(np.vstack([A[:, index], max(math.sqrt(ridge), 1e-15) * np.eye(k)]))
        back, inverse = Q[: len(A)].conj().T, np.linalg.inv(triangle)
        W, z = back @ A, back @ Y
        beta, R = inverse @ z, Y - Q[: len(A)] @ z
        s, misfit = dictionary.energies + ridge - row_energies(W.T), energy(R) + ridge * energy(beta)
        H = inverse @ inverse.conj().T
        return cls(dictionary, index, ridge, H, inverse @ W, beta, s, dictionary.adjoint(R), misfit)

    def residual(self) -> Array:
        return np.asarray(self.dictionary.Y - self.dictionary.A[:, self.index] @ self.beta)

    def losses(self) -> Array:
        """How much the misfit rises if each member is dropped."""
        return np.asarray(row_energies(self.beta) / self.H.diagonal().real)

    def prospects(self, place: int | None = None) -> tuple[Array, Array]:
        """Each column's s, and its gain if it were added, once the member at that place is dropped.

        A column that cannot be added has an infinite s.
        """
        s, q, members = self.s.copy(), self.q, self.index
        if place is not None:
            row, pivot = self.T[place], self.H[place, place].real
            s, q = s + np.abs(row) ** 2 / pivot, q + np.outer(row.conj(), self.beta[place] / pivot)
            members = members[members != members[place]]
        s[s <= _DEPENDENT * self.dictionary.energies + 1e-300] = s[members] = np.inf
        return s, row_energies(q) / s

    def without(self, place: int) -> Support:
        pivot, kept = self.H[place, place].real, np.arange(len(self.index)) != place
        share, row, value = self.H[kept, place, np.newaxis] / pivot, self.T[place], self.beta[place]
        return replace(
            self,
            index=self.index[kept],
            H=(self.H[kept] - share * self.H[place])[:, kept],
            T=self.T[kept] - share * row,
            beta=self.beta[kept] - share * value,
            s=self.s + np.abs(row) ** 2 / pivot,
            q=self.q + np.outer(row.conj(), value / pivot),
            misfit=self.misfit + energy(value) / pivot,
        )

    def plus(self, column: int) -> Support:
        """It takes the last place."""
        pivot, t = self.s[column], np.append(self.T[:, column], -1)[:, np.newaxis]
        row, value = (
            self.novelties(np.array([column]))[:, 0].conj() @ self.dictionary.A,
            self.q[column] / pivot,
        )
        return replace(
            self,
            index=np.append(self.index, column),
            H=np.pad(self.H, (0, 1)) + t * t.conj().T / pivot,
            T=np.pad(self.T, ((0, 1), (0, 0))) - t * (row / pivot),
            beta=np.pad(self.beta, ((0, 1), (0, 0))) - t * value,
            s=self.s - np.abs(row) ** 2 / pivot,
            q=self.q - np.outer(row.conj(), value),
            misfit=self.misfit - energy(value) * pivot,
        )

    def novelties(self, columns: Array) -> Array:
        """Those columns, less their regressions on the members."""
        A = self.dictionary.A
        return np.asarray(A[:, columns] - A[:, self.index] @ self.T[:, columns])


def row_energies(rows: Array) -> Array:
    """The energy of each row."""
    return np.asarray(np.einsum("...j,...j->...", rows.conj(), rows).real)
