"""A block with its rows chosen and weighted, and covariates projected out, without a second copy of A."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser
from mpiamp.operators.block import Block, ColumnStep, CompactCopy, Products, Survey, Total
from mpiamp.operators.gram import GramTerms, Offset, Spans, joined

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
    def selecting(cls, given_rows: int, index: Array) -> Weighting:
        return cls(given_rows, index, np.ones(len(index)))

    @cached_property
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


class _AdjustedProducts(Products):
    """R A - offset, in which the columns that are not `alive` are exactly 0."""

    def __init__(self, raw: Products, weighting: Weighting, offset: Offset | None, alive: Array) -> None:
        self.raw, self.weighting, self.offset, self.alive = raw, weighting, offset, alive
        self.shape = len(weighting.index), raw.shape[1]

    def forward(self, x: Array) -> Array:
        x = x * self.alive
        return self.weighting.forward(self.raw.forward(x)) - self._offset_forward(x)

    def adjoint(self, z: Array) -> Array:
        return self._completed(self.raw.adjoint(self.weighting.adjoint(z)), z)

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        x, weighting = x * self.alive, self.weighting
        target = target + self._offset_forward(x)
        product, back = self.raw.weighted_sweep(x, weighting.adjoint(target), weighting.weights)
        z = target - weighting.forward(product)
        return z, self._completed(back, z)

    def column_sweep(
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, scale: Array, origin: Array | None
    ) -> ColumnStep:
        scale, origin = scale * self.alive, None if origin is None else origin * self.alive
        base = base + scale * self._completed(np.zeros_like(base), z)
        step = self.raw.column_sweep(self.weighting.adjoint(z), base, denoiser, tau2, scale, origin)
        moved = scale * step.x - (0 if origin is None else origin)
        return step._replace(product=self.weighting.forward(step.product) - self._offset_forward(moved))

    def _offset_forward(self, x: Array) -> Array | float:
        return x @ self.offset.loadings.T @ self.offset.basis.T if self.offset else 0.0

    def _completed(self, back: Array, z: Array) -> Array:
        """The product of the adjoint with z, from A^H R^T z."""
        if self.offset:
            back = back - z @ self.offset.basis.conj() @ self.offset.loadings.conj()
        return back * self.alive


class Adjusted(_AdjustedProducts, Block):
    """One that is made from another takes over its `raw`, so that no entry is adjusted twice.

    `energy` is each column's sum of |entry|^2 over this rank's rows, if that is known.
    """

    raw: Block

    def __init__(
        self,
        raw: Block,
        weighting: Weighting | None = None,
        offset: Offset | None = None,
        alive: Array | None = None,
        energy: Array | None = None,
    ) -> None:
        weighting = weighting or Weighting.selecting(raw.shape[0], np.arange(raw.shape[0]))
        offset = offset if offset and len(offset.loadings) else None
        alive = np.ones(raw.shape[1], bool) if alive is None else alive
        if isinstance(raw, Adjusted):
            earlier = raw.offset and Offset(weighting.forward(raw.offset.basis.T).T, raw.offset.loadings)
            index, factor = raw.weighting.index[weighting.index], weighting.forward(raw.weighting.factor)
            offset, alive, raw = joined(earlier, offset), alive & raw.alive, raw.raw
            weighting = Weighting(raw.shape[0], index, factor)
        super().__init__(raw, weighting, offset, alive)
        self._energy, self.dtype, self.natural_split = energy, raw.dtype, raw.natural_split
        self.explicit, self.on_device, self.in_file = raw.explicit, raw.on_device, raw.in_file
        self.groups, self.paired, self.context = raw.groups, raw.paired, raw.context
        # Methods are chosen by the size of A, which is to be that of a matrix with these rows. The rows
        # that a sparse A loses may have held nothing.
        growth = self.shape[0] / max(raw.shape[0], 1)
        self.nbytes = round(raw.nbytes * (growth if raw.dense else max(growth, 1)))

    def survey(self, y: Array) -> Survey:
        return self._survey(self.adjoint(np.array([np.ones_like(y), y])))

    def compacts(self, neighbours: int) -> bool:
        return self.raw.compacts(neighbours)

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        sides = np.array([np.ones_like(y), y])
        given, rough = self.raw.compacted(self.weighting.adjoint(sides), first_row, total)
        return self._survey(self._completed(given.correlation, sides)), _AdjustedCopy(self, rough)

    def _survey(self, products: Array) -> Survey:
        """From the products of the adjoint with ones and with y."""
        rows = self.shape[0]
        energy = self.energies(np.ones(rows)) if self._energy is None else self._energy * self.alive
        mean = products[0].conj() / max(rows, 1)
        spread = energy - rows * np.abs(mean) ** 2
        cancelled = np.flatnonzero(spread < CANCELLED * energy)
        spread[cancelled] = energies_of(self, cancelled, mean)
        return Survey(mean, spread, products[1])

    def energies(self, weights: Array) -> Array:
        if self.offset:
            return super().energies(weights)
        return self.alive * self.raw.energies(self.weighting.adjoint(weights * self.weighting.factor))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        index = self.weighting.index[rows]
        first, last = index.min(initial=self.raw.shape[0]), index.max(initial=-1)
        if self.in_file and self.natural_split == "rows" and last - first > 2 * len(index):
            entries = np.vstack([self.raw.panel(slice(row, row + 1), columns) for row in index])
        else:
            entries = self.raw.panel(slice(first, last + 1), columns)[index - first]
        entries = entries * self.weighting.factor[rows, np.newaxis]
        if self.offset:
            entries = entries - self.offset.basis[rows] @ self.offset.loadings[:, columns]
        entries *= self.alive[columns]
        return entries

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        if (given := terms.once(self, lambda: self._on_given_rows(terms))) is None:
            return super().gram(index, other, terms)
        gram = self.raw.gram(index, other, given)
        gram[~self.alive[index]] = gram[:, ~self.alive[index if other is None else other]] = 0
        return gram

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        if (given := terms.once(self, lambda: self._on_given_rows(terms))) is None:
            return super().grams(spans, terms)
        return self.raw.grams(spans._replace(scale=spans.scale * self.alive[spans.columns]), given)

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None) -> Array:
        if (given := self._on_given_rows(GramTerms(None, offset))) is None:
            return super().row_gram(rows, weights, offset)
        gram = self.raw.row_gram(self.weighting.index[rows], weights * self.alive, given.offset)
        gram *= self.weighting.factor[rows]
        gram *= self.weighting.factor[rows, np.newaxis]
        return gram

    def _on_given_rows(self, terms: GramTerms) -> GramTerms | None:
        """Those that give the same Gram matrix from `raw`. None if the copies of a row differ in offset."""
        index, factor, offset = self.weighting.index, self.weighting.factor, joined(self.offset, terms.offset)
        weights = self.weighting.adjoint(factor if terms.weights is None else factor * terms.weights)
        if offset is None:
            return GramTerms(weights)
        copies = np.flatnonzero(np.diff(index) == 0)
        if not np.allclose(offset.basis[copies], offset.basis[copies + 1], 1e-10, 1e-14):
            return None
        basis = np.zeros((self.raw.shape[0], len(offset.loadings)), offset.basis.dtype)
        basis[index] = offset.basis / factor[:, np.newaxis]
        return GramTerms(
            weights, Offset(basis, offset.loadings, offset.products if terms.weights is None else None)
        )

    def columns(self, index: Array) -> Block:
        offset = self.offset and self.offset.of(index)
        return Adjusted(self.raw.columns(index), self.weighting, offset, self.alive[index])

    def by_columns(self) -> Block:
        return Adjusted(self.raw.by_columns(), self.weighting, self.offset, self.alive, self._energy)

    def compressed(self, index: Array) -> Any:
        if self.offset or not self.alive.all() or (columns := self.raw.compressed(index)) is None:
            return None
        columns = columns[self.weighting.index].tocsc()
        columns.data *= self.weighting.factor[columns.indices]
        return columns


class _AdjustedCopy(_AdjustedProducts, CompactCopy):
    """The same adjustment, of a compact copy of its `raw`."""

    raw: CompactCopy

    def __init__(self, exact: Adjusted, rough: CompactCopy) -> None:
        offset = exact.offset and Offset(exact.offset.basis, exact.offset.loadings * rough.gain)
        super().__init__(rough, exact.weighting, offset, exact.alive)
        self.gain, self.nbytes = rough.gain, rough.nbytes

    def error(self, variance: Array) -> float:
        return float(self.weighting.weights.sum()) / max(self.raw.shape[0], 1) * self.raw.error(variance)


def energies_of(block: Block, index: Array, centre: Array | None = None) -> Array:
    """The sum of |entry - centre|^2 in each of those columns. `centre` has an entry for every column."""
    sums, step = np.zeros(len(index)), max(_PANEL_ENTRIES // max(block.shape[0], 1), 1)
    for first in range(0, len(index), step):
        some = index[first : first + step]
        entries = block.panel(slice(None), some) - (0.0 if centre is None else centre[some])
        sums[first : first + step] = np.sum(np.abs(entries) ** 2, axis=0)
    return sums
