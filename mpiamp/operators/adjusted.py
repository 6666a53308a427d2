"""A block with its rows chosen and weighted, and covariates projected out, without a second copy of A."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.block import Block, CompactCopy, Survey
from mpiamp.operators.gram import Latest, Offset
from mpiamp.operators.standardised import Scaled

CANCELLED = 1e-6
"""A sum of squares that is below this share of the terms whose difference it is has lost too many digits,
and is computed from the entries."""
_PANEL_ENTRIES = 1 << 20
"""Entries that are written out at a time."""


@dataclass(frozen=True)
class Weighting:
    """The matrix R whose row i is factor[i] times row index[i] of the identity, so that R^T R holds the
    weights. The index never falls."""

    given_rows: int
    index: Array
    factor: Array

    @classmethod
    def none(cls, rows: int) -> Weighting:
        return cls.selecting(rows, np.arange(rows))

    @classmethod
    def selecting(cls, given_rows: int, index: Array) -> Weighting:
        return cls(given_rows, index, np.ones(len(index)))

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


class _Derived(Block):
    """A block whose rows are linear combinations of those of another."""

    def __init__(self, raw: Block, rows: int) -> None:
        self.raw, self.shape, self.dtype = raw, (rows, raw.shape[1]), raw.dtype
        self.nbytes, self.explicit, self.natural_split = raw.nbytes, raw.explicit, raw.natural_split
        self.groups, self.paired, self.context = raw.groups, raw.paired, raw.context
        self.on_device, self.in_file = raw.on_device, raw.in_file

    def by_columns(self) -> Block:
        derived = copy(self)
        derived.raw = self.raw.by_columns()
        return derived

    def compacts(self, neighbours: int) -> bool:
        return self.raw.compacts(neighbours)

    def compacted(
        self, y: Array, first_row: int, total: Callable[[Array], Array]
    ) -> tuple[Survey, CompactCopy]:
        return self.survey(y), _OnCopy(self, first_row, total)

    def _survey(self, y: Array, energy: Array) -> Survey:
        rows = self.shape[0]
        mean = self.adjoint(np.ones(rows, y.dtype)).conj() / max(rows, 1)
        spread = energy - rows * np.abs(mean) ** 2
        cancelled = np.flatnonzero(spread < CANCELLED * energy)
        spread[cancelled] = power_sums(self, cancelled, 2, mean)
        return Survey(mean, spread, self.adjoint(y))


class _OnCopy(CompactCopy):
    """A derived block's products, on the compact copy of the block that it is derived from."""

    def __init__(self, derived: _Derived, first_row: int, total: Callable[[Array], Array]) -> None:
        raw = derived.raw
        if isinstance(raw, _Derived):
            self._copy: CompactCopy = _OnCopy(raw, first_row, total)
        else:
            self._copy = raw.compacted(np.zeros(raw.shape[0]), first_row, total)[1]
        self._derived = copy(derived)
        self._derived.raw = cast(Block, Scaled(self._copy, 1 / self._copy.gain, None))
        self.shape, self.gain, self.nbytes = derived.shape, np.ones(derived.shape[1]), self._copy.nbytes
        weighted = isinstance(derived, Weighted) and raw.shape[0]
        self._mean_weight = float(cast(Weighted, derived).weighting.weights.mean()) if weighted else 1.0

    def forward(self, x: Array) -> Array:
        return self._derived.forward(x)

    def adjoint(self, z: Array) -> Array:
        return self._derived.adjoint(z)

    def error(self, variance: Array) -> float:
        return self._mean_weight * self._copy.error(variance)


class Weighted(_Derived):
    """R A. A block that is itself `Weighted` is replaced by its own `raw`."""

    def __init__(self, raw: Block, weighting: Weighting) -> None:
        if isinstance(raw, Weighted):
            inner, index = raw.weighting, weighting.index
            weighting = Weighting(inner.given_rows, inner.index[index], weighting.forward(inner.factor))
            raw = raw.raw
        super().__init__(raw, len(weighting.index))
        self.weighting: Weighting = weighting
        self._given_terms: Latest[tuple[Array, Offset | None] | None] = Latest()
        # Methods are chosen by the size of A, which is to be that of a matrix with these rows. The rows
        # that a sparse A loses may have held nothing.
        growth = self.shape[0] / max(raw.shape[0], 1)
        self.nbytes = round(raw.nbytes * (growth if raw.dense else max(growth, 1)))

    def forward(self, x: Array) -> Array:
        return self.weighting.forward(self.raw.forward(x))

    def adjoint(self, z: Array) -> Array:
        return self.raw.adjoint(self.weighting.adjoint(z))

    def survey(self, y: Array) -> Survey:
        return self._survey(y, self.energies(np.ones(self.shape[0])))

    def energies(self, weights: Array) -> Array:
        return self.raw.energies(self.weighting.adjoint(weights * self.weighting.factor))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        index = self.weighting.index[rows]
        first, last = index.min(initial=self.raw.shape[0]), index.max(initial=-1)
        entries = self.raw.panel(slice(first, last + 1), columns)[index - first]
        return entries * self.weighting.factor[rows, np.newaxis]

    def gram(
        self,
        index: slice | Array,
        other: slice | Array | None = None,
        weights: Array | None = None,
        offset: Offset | None = None,
        rough: bool = False,
    ) -> Array:
        def on_given_rows() -> tuple[Array, Offset | None] | None:
            factor = self.weighting.factor
            given = self.weighting.adjoint(factor if weights is None else factor * weights)
            return (given, self._on_given_rows(offset)) if self._alike_in_copies(offset) else None

        if terms := self._given_terms.of(weights, offset, on_given_rows):
            return self.raw.gram(index, other, *terms, rough)
        return super().gram(index, other, weights, offset, rough)

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None = None) -> Array:
        if not self._alike_in_copies(offset):
            return super().row_gram(rows, weights, offset)
        index, factor = self.weighting.index[rows], self.weighting.factor[rows]
        gram = self.raw.row_gram(index, weights, self._on_given_rows(offset))
        gram *= factor
        gram *= factor[:, np.newaxis]
        return gram

    def columns(self, index: Array) -> Block:
        return Weighted(self.raw.columns(index), self.weighting)

    def compressed(self, index: Array) -> Any:
        if (columns := self.raw.compressed(index)) is None:
            return None
        columns = columns[self.weighting.index].tocsc()
        columns.data *= self.weighting.factor[columns.indices]
        return columns

    def _alike_in_copies(self, offset: Offset | None) -> bool:
        copies = np.flatnonzero(np.diff(self.weighting.index) == 0)
        return offset is None or np.allclose(offset.basis[copies], offset.basis[copies + 1], 1e-10, 1e-14)

    def _on_given_rows(self, offset: Offset | None) -> Offset | None:
        """The matrix C with R (A - C) = R A - offset."""
        if offset is None:
            return None
        given = np.zeros((self.raw.shape[0], len(offset.loadings)), offset.basis.dtype)
        given[self.weighting.index] = offset.basis / self.weighting.factor[:, np.newaxis]
        return offset._replace(basis=given)


class Adjusted(_Derived):
    """A - U S, for a U of few columns.

    `basis` is this rank's rows of U, and `loadings` its columns of S. Columns that are not `alive` are
    exactly 0. `energy` is each column's sum of |entry|^2 over this rank's rows, and `along` is
    U^H A over them, if those are known.
    """

    def __init__(
        self,
        raw: Block,
        basis: Array,
        loadings: Array,
        alive: Array,
        energy: Array | None = None,
        along: Array | None = None,
    ) -> None:
        super().__init__(raw, raw.shape[0])
        self._basis, self._loadings, self._alive, self._energy = basis, loadings, alive, energy
        self._along = along
        self._joined_offset: Latest[Offset | None] = Latest()

    def forward(self, x: Array) -> Array:
        x = x * self._alive
        return self.raw.forward(x) - x @ self._loadings.T @ self._basis.T

    def adjoint(self, z: Array) -> Array:
        along = z @ self._basis.conj() @ self._loadings.conj()
        return (self.raw.adjoint(z) - along) * self._alive

    def survey(self, y: Array) -> Survey:
        energy = self.energies(np.ones(self.shape[0])) if self._energy is None else self._energy
        return self._survey(y, energy * self._alive)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        along = self._basis[rows] @ self._loadings[:, columns]
        return (self.raw.panel(rows, columns) - along) * self._alive[columns]

    def gram(
        self,
        index: slice | Array,
        other: slice | Array | None = None,
        weights: Array | None = None,
        offset: Offset | None = None,
        rough: bool = False,
    ) -> Array:
        def whole_offset() -> Offset | None:
            joined = self._joined(offset)
            return joined._replace(products=self._along) if joined and weights is offset is None else joined

        joined = self._joined_offset.of(weights, offset, whole_offset)
        gram = self.raw.gram(index, other, weights, joined, rough)
        gram[~self._alive[index]] = gram[:, ~self._alive[index if other is None else other]] = 0
        return gram

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None = None) -> Array:
        return self.raw.row_gram(rows, weights * self._alive, self._joined(offset))

    def columns(self, index: Array) -> Block:
        return Adjusted(self.raw.columns(index), self._basis, self._loadings[:, index], self._alive[index])

    def compressed(self, index: Array) -> Any:
        return None if len(self._loadings) or not self._alive.all() else self.raw.compressed(index)

    def _joined(self, offset: Offset | None) -> Offset | None:
        """U S + offset."""
        if offset is None:
            return Offset(self._basis, self._loadings) if len(self._loadings) else None
        return Offset(np.hstack([self._basis, offset.basis]), np.vstack([self._loadings, offset.loadings]))


def power_sums(block: Block, index: Array, power: int, centre: Array | None = None) -> Array:
    """The sum of |entry - centre|^power in each of those columns. `centre` has an entry for every column."""
    sums, step = np.zeros(len(index)), max(_PANEL_ENTRIES // max(block.shape[0], 1), 1)
    for first in range(0, len(index), step):
        some = index[first : first + step]
        entries = block.panel(slice(None), some) - (0.0 if centre is None else centre[some])
        sums[first : first + step] = np.sum(np.abs(entries) ** power, axis=0)
    return sums
