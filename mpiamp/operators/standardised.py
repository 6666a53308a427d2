"""Column scaling and mean removal, without a second copy of A."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np

from mpiamp.arrays import Array, energy, in_parts, squares
from mpiamp.denoisers.base import Denoiser
from mpiamp.errors import LeakError
from mpiamp.machine import memory
from mpiamp.operators.block import Block, ColumnStep, CompactCopy, Products
from mpiamp.operators.gram import GramTerms, Offset, Spans

FEWEST_SECRET_ROWS = 3
"""The products with one row are multiples of it, and two rows follow from their columns' means and norms."""
_COSINES_AT_A_TIME = 96
"""The cosines of so many columns with all others of a sketch stay in cache."""


class Scaled:
    """(A - 1 shift^T) diag(scale), for a matrix A. The methods mean what they do on `Products`."""

    def __init__(self, raw: Products, scale: Array, shift: Array | None) -> None:
        self._raw, self.scale, self.shift = raw, scale, shift
        self.shape, self.is_copy = raw.shape, raw.is_copy

    def forward(self, x: Array) -> Array:
        scaled = self.scale * x
        product = self._raw.forward(scaled)
        return product if self.shift is None else product - self._shift_forward(scaled)

    def adjoint(self, z: Array) -> Array:
        back = self._raw.adjoint(z)
        return self.scale * (back if self.shift is None else back - self._shift_adjoint(z))

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        scaled = self.scale * x
        if self.shift is not None:
            target = target + self._shift_forward(scaled)
        z, back = self._raw.row_sweep(scaled, target)
        if self.shift is not None:
            back -= self._shift_adjoint(z)
        back *= self.scale
        return z, back

    def column_sweep(
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, origin: Array | None = None
    ) -> ColumnStep:
        """f = base + A^H z, x = eta(f), and A (x - origin)."""
        scaled_origin = None if origin is None else self.scale * origin
        if self.shift is None:
            return self._raw.column_sweep(z, base, denoiser, tau2, self.scale, scaled_origin)
        base = base - self.scale * self._shift_adjoint(z)
        step = self._raw.column_sweep(z, base, denoiser, tau2, self.scale, scaled_origin)
        moved = step.x if origin is None else step.x - origin
        return step._replace(product=step.product - self._shift_forward(self.scale * moved))

    def rows(self, rows: slice) -> Scaled:
        return Scaled(self._raw.rows(rows), self.scale, self.shift)

    def _shift_forward(self, scaled: Array) -> Array | float:
        return 0.0 if self.shift is None else (scaled @ self.shift)[..., np.newaxis]

    def _shift_adjoint(self, z: Array) -> Array | float:
        return 0.0 if self.shift is None else self.shift.conj() * z.sum(axis=-1, keepdims=True)


class Standardised(Scaled):
    """A rank's block as solvers see it, and their only way to A.

    A `sealed` block gives products and nothing else, so that no solver has entries that it could send.
    """

    _raw: Block

    def __init__(self, raw: Block, scale: Array, shift: Array | None, sealed: bool = False) -> None:
        super().__init__(raw, scale, shift)
        self.sealed, self.dense, self.groups, self.dtype = sealed, raw.dense, raw.groups, raw.dtype
        self.paired, self.context = raw.paired, raw.context

    def given_forward(self, x: Array) -> Array:
        """The product with the user's own block."""
        return self._raw.forward(x)

    def given_adjoint(self, z: Array) -> Array:
        """The product with the adjoint of the user's own block."""
        return self._raw.adjoint(z)

    def given_entries(self) -> Array:
        """The user's own block, as a dense array."""
        self._require_open()
        return self._raw.panel(slice(None), slice(None))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        """Those entries as a new dense array in double precision."""
        self._require_open()
        return self._panel(rows, columns)

    def gram(
        self, index: slice | Array, other: slice | Array | None = None, weights: Array | None = None
    ) -> Array:
        """A[:, index]^H diag(weights) A[:, other] over this rank's rows, as `Block.gram` defines it.

        It is real if the block is. A sealed block gives it too, since it involves no other rank's entries.
        """
        terms = self._terms if weights is None else GramTerms(weights, self._terms.offset)
        gram = self._raw.gram(index, other, terms)
        gram *= self.scale[index, np.newaxis]
        gram *= self.scale[index if other is None else other]
        return gram

    def grams(self, index: Array, bounds: Array, rough: bool = False) -> Array:
        """The same for each run of those columns, as `Spans` defines them."""
        return self._raw.grams(Spans(index, bounds, self.scale[index], rough), self._terms)

    def row_gram(self) -> Array:
        """A A^H for this rank's rows, over its columns."""
        self._require_open()
        return self._raw.row_gram(np.arange(self.shape[0]), self.scale**2, self._terms.offset)

    def entries_and_scale(self, dtype: np.dtype) -> tuple[Array, Array]:
        """All entries, before the factor on each column. They may be a view, which must not be changed."""
        entries = self.given_entries()
        return np.asarray(entries if self.shift is None else entries - self.shift, dtype), self.scale

    def compressed(self, index: Array) -> tuple[Any, Array] | None:
        """Those columns as a CSC array, and the constants to take from each. None unless A is sparse."""
        self._require_open()
        if (columns := self._raw.compressed(index)) is None:
            return None
        columns.data *= np.repeat(self.scale[index], np.diff(columns.indptr))
        return columns, np.zeros(len(index)) if self.shift is None else (self.shift * self.scale)[index]

    def by_columns(self) -> Standardised:
        """The same block, in a form whose `columns` cost no pass over the others."""
        return Standardised(self._raw.by_columns(), self.scale, self.shift, self.sealed)

    def sketch(self, index: Array, rows: int) -> tuple[int, int, float, float]:
        """Of about so many rows of those columns: the shape, the kurtosis, and the largest squared cosine."""
        entries = self._panel(slice(None, None, max(self.shape[0] // rows, 1)), index)
        sizes = squares(entries)
        energies = sizes.sum(axis=0)
        if not (total := float(energies.sum())):
            return len(entries), len(index), (math.inf if entries.size else 0.0), 0.0
        single, largest = np.complex64 if entries.dtype.kind == "c" else np.float32, 0.0
        units = (entries / np.sqrt(energies + 1e-300)).astype(single)
        for first in range(0, len(index), _COSINES_AT_A_TIME):
            cosines = units[:, first : first + _COSINES_AT_A_TIME].conj().T @ units[:, first:]
            np.fill_diagonal(cosines, 0)
            largest = max(largest, float(np.abs(cosines).max()))
        return len(entries), len(index), entries.size * energy(sizes) / total**2, largest**2

    def rows(self, rows: slice) -> Scaled:
        part = super().rows(rows)
        if 0 < part.shape[0] < FEWEST_SECRET_ROWS:
            self._require_open()
        return part

    def columns(self, index: Array) -> Standardised:
        """The block of just those columns."""
        return self._around(self._raw.columns(index), index)

    def column_stacks(self, index: Array) -> Iterator[tuple[Array, Array]]:
        """Those columns, a few at a time, each time with their entries as a stack. A file is read as rarely
        as memory permits."""
        parts, step = in_parts(index), 1
        if self._raw.in_file and parts:
            part_bytes = max(self.shape[0], 1) * len(parts[0]) * self.dtype.itemsize
            step = int(np.clip(memory.spare() / 2 / part_bytes, 1, len(parts)))
        for first in range(0, len(parts), step):
            held = self.columns(batch := np.concatenate(parts[first : first + step]))
            for places in in_parts(np.arange(len(batch))):
                yield batch[places], held.columns(places).forward(np.eye(len(places)))
            del held  # It goes before the next ones come.

    def columns_again(self, index: Array, earlier: Standardised, kept: Array) -> Standardised:
        """As `columns`, where the first ones are at the positions `kept` in an earlier answer."""
        return self._around(self._raw.columns_again(index, earlier._raw, kept), index)

    def restandardised(self, scale: Array, shift: Array | None) -> Standardised:
        """The same block with another scale and shift."""
        return Standardised(self._raw, scale, shift, self.sealed)

    def on_copy(self, copy: CompactCopy) -> Scaled:
        """What this would be on that copy of the block."""
        return Scaled(copy, self.scale / copy.gain, None if self.shift is None else self.shift * copy.gain)

    def joined_copy(self, own: Scaled, join: Callable[[Array], Array]) -> Scaled:
        """From this rank's `on_copy`, that of all ranks' rows."""
        self._require_open()
        return self.on_copy(cast(CompactCopy, own._raw).joined(join))

    def _require_open(self) -> None:
        if self.sealed:
            raise LeakError("this would give away entries of A, which is private")

    @cached_property
    def _terms(self) -> GramTerms:
        ones = np.ones((self.shape[0], 1))
        return GramTerms(None, None if self.shift is None else Offset(ones, self.shift[np.newaxis]))

    def _panel(self, rows: slice, columns: slice | Array) -> Array:
        entries = self._raw.panel(rows, columns)
        if self.shift is None:
            return entries * self.scale[columns]
        entries = entries - self.shift[columns]
        entries *= self.scale[columns]
        return entries

    def _around(self, raw: Block, index: Array) -> Standardised:
        shift = None if self.shift is None else self.shift[index]
        return Standardised(raw, self.scale[index], shift, self.sealed)
