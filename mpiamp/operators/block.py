"""What every kind of matrix offers to the solvers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.denoisers.base import Denoiser
from mpiamp.machine.products import inner_products
from mpiamp.operators.gram import GramTerms, Offset, Spans, as_run, panel_grams, pieces
from mpiamp.result import Split

MOST_FROM_DEVICE = 1 << 21
"""So few entries may be copied from a device to the host. Those of a larger A stay where they are."""
_PIECE_ENTRIES = 1 << 17
"""So many stay in cache."""
_GRAM_ENTRIES = 1 << 20
"""The entries that join a Gram matrix at a time: enough to keep all threads busy."""

Total = Callable[[Array], Array]
"""Completes a sum over this rank's rows."""


class Survey(NamedTuple):
    """What one pass learns about each column, over the block's own rows."""

    mean: Array
    spread: Array
    """The sum of |entry - mean|^2."""
    correlation: Array
    """A^H y."""


class ColumnStep(NamedTuple):
    """The outcome of `Block.column_sweep`."""

    f: Array
    x: Array
    product: Array
    statistics: Array


class Products(ABC):
    """A matrix that can be multiplied.

    Vectors are float64, or complex128 if A or y is complex. The products take one vector, or a stack of
    them of shape (K, length) that share one pass over A, and return new arrays.
    """

    shape: tuple[int, int]
    is_copy = False
    """Whether it is a `CompactCopy`."""
    in_file = False
    """Whether each product reads a file, which costs as much as many products with a copy in memory."""

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """A x."""

    @abstractmethod
    def adjoint(self, z: Array) -> Array:
        """A^H z."""

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        """z = target - A x, and A^H z: one iteration's work under a row split."""
        z = target - self.forward(x)
        return z, self.adjoint(z)

    def weighted_sweep(self, x: Array, target: Array, weights: Array) -> tuple[Array, Array]:
        """A x, and A^H (target - weights A x)."""
        product = self.forward(x)
        return product, self.adjoint(target - weights * product)

    def column_sweep(
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, scale: Array, origin: Array | None
    ) -> ColumnStep:
        """f = base + scale A^H z, x = eta(f), and A (scale x - origin): that under a column split."""
        f = base + scale * self.adjoint(z)
        x, statistics = denoiser.apply(f, tau2)
        return ColumnStep(f, x, self.forward(scale * x if origin is None else scale * x - origin), statistics)

    def rows(self, rows: slice) -> Products:
        """The matrix of just those rows."""
        return self if len(range(self.shape[0])[rows]) == self.shape[0] else RowSubset(self, rows)


class CompactCopy(Products):
    """A copy of A diag(gain) that is cheaper to read, and a little wrong."""

    is_copy = True
    gain: Array
    nbytes: int

    def joined(self, join: Callable[[Array], Array]) -> CompactCopy:
        """That of all ranks' rows, where `join` puts their arrays one below the other. For dense blocks."""
        raise NotImplementedError

    @abstractmethod
    def error(self, variance: Array) -> float:
        """The sum over entries of the squared error, relative to the variance of the entry's column."""


class Block(Products):
    """A rank's own rows or columns of A. A new kind needs only the two products, `survey` and `panel`."""

    dtype: np.dtype
    """Of the stored entries."""
    nbytes: int = 0
    """Memory that holds the entries, which is what one pass reads."""
    explicit: bool = True
    """False for an operator whose entries cost a product per column."""
    dense: bool = False
    """Whether `panel` gives a view of the entries, at no cost."""
    on_device: bool = False
    """Whether the entries lie outside the host's memory, so that `panel` is for a few of them only."""
    natural_split: Split = "rows"
    """The split whose sweep is the faster."""
    row_energy: float | None = None
    """c, if this block is known to satisfy A A^H = c I."""
    groups: Array | None = None
    """Natural groups of coefficients, such as wavelet subbands: one label per column."""
    context: Callable[[Array], Array] | None = None
    """From a size for each column to a weighted sum over its neighbours, if the operator knows them."""
    mismatch: float = 0.0
    """The relative error of an adjoint that is only approximate."""
    paired: bool = False
    """Whether columns 2j and 2j + 1 belong to the real and the imaginary part of one unknown."""
    paired_rows: bool = False
    """The same for the rows and one measurement."""

    @abstractmethod
    def survey(self, y: Array) -> Survey:
        """Column statistics and A^H y. A NaN or Inf among the entries shows as one in `spread`."""

    @abstractmethod
    def panel(self, rows: slice, columns: slice | Array) -> Array:
        """Those entries as a dense array, which may be a view and must not be changed."""

    def energies(self, weights: Array) -> Array:
        """Each column's sum of |entry|^2, with those weights on the rows."""
        by_rows, total = self.natural_split == "rows", np.zeros(self.shape[1])
        step = max(_PIECE_ENTRIES // max(self.shape[by_rows], 1), 1)
        for first in range(0, self.shape[not by_rows], step):
            rows, columns = run_of_lines(slice(first, first + step), by_rows)
            piece = self.panel(rows, columns)
            total[columns] += weights[rows] @ squares(np.asarray(piece, np.result_type(piece, float)))
        return total

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        """The rows `index` and the columns `other`, or else `index` again, of the Gram matrix.

        It is a new array in double precision.
        """
        index, other = as_run(index), None if other is None else as_run(other)
        weights, offset = terms.weights, terms.offset

        def factor(rows: slice, columns: slice | Array) -> Array:
            used = slice(None) if weights is None or weights[rows].all() else np.flatnonzero(weights[rows])
            entries = np.asarray(self.panel(rows, columns)[used], np.result_type(self.dtype, float))
            if offset is not None:
                entries = entries - np.dot(offset.basis[rows][used], offset.loadings[:, columns])
            return entries if weights is None else entries * np.sqrt(weights[rows][used, np.newaxis])

        def term(rows: slice) -> Array:
            left = factor(rows, index)
            return inner_products(left.T, (left if other is None else factor(rows, other)).T)

        width = self.width(index) + (0 if other is None else self.width(other))
        return reduce(iadd, map(term, pieces(self.shape[0], width, _GRAM_ENTRIES)))

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        """The blocks on the diagonal of the Gram matrix that `spans` asks for.

        That is for a caller that goes through all the columns, so a block may prepare for all at once.
        """
        index, weights, offset = as_run(spans.columns), terms.weights, terms.offset

        def term(rows: slice) -> Array:
            factor = np.ones(rows.stop - rows.start) if weights is None else np.sqrt(weights[rows])
            part = offset and Offset(offset.basis[rows], offset.loadings[:, index])
            return panel_grams(self.panel(rows, index), part, factor, spans)

        is_view = self.dense and isinstance(index, slice) and terms.result_type(self.dtype).kind != "c"
        return reduce(
            iadd, map(term, pieces(self.shape[0], 1 if is_view else len(spans.columns), _GRAM_ENTRIES))
        )

    def offset_factors(
        self, index: Array, other: Array, terms: GramTerms, prepare: bool
    ) -> tuple[Array, Array]:
        """L and R, where L^H R is what the offset takes from a Gram matrix of A. That is for a block that
        cannot take it from the entries.

        With `prepare`, the products that this needs are made once for all columns.
        """
        assert terms.offset
        basis, loadings, known = terms.offset

        def products(columns: slice | Array) -> Array:
            weighted = np.ascontiguousarray(basis.T if terms.weights is None else basis.T * terms.weights)
            if known is None:
                part = self if isinstance(columns, slice) else self.columns(columns)
                along = part.adjoint(weighted).conj()
            else:
                along = known[:, columns]
            return along - weighted.conj() @ basis @ loadings[:, columns] / 2

        if prepare:
            whole = terms.once(self, lambda: products(slice(None)))
            left, right = whole[:, index], whole[:, other]
        else:
            left = products(index)
            right = left if other is index else products(other)
        return np.vstack([loadings[:, index], left]), np.vstack([right, loadings[:, other]])

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None) -> Array:
        """B[rows] diag(weights) B[rows]^H, for B = A - offset."""

        def term(columns: slice) -> Array:
            entries = self.panel(slice(None), columns)[rows]
            if offset is not None:
                entries = entries - np.dot(offset.basis[rows], offset.loadings[:, columns])
            factor = (entries * np.sqrt(weights[columns])).conj().T
            return inner_products(factor.T, factor.T)

        return reduce(iadd, map(term, pieces(self.shape[1], self.shape[0], _GRAM_ENTRIES)))

    def width(self, columns: slice | Array) -> int:
        """The number of those columns."""
        return len(range(self.shape[1])[columns] if isinstance(columns, slice) else columns)

    def numbers(self, columns: slice | Array) -> Array:
        """Those columns as a contiguous array of int64."""
        given = np.arange(*columns.indices(self.shape[1])) if isinstance(columns, slice) else columns
        return np.ascontiguousarray(given, np.int64)

    def by_columns(self) -> Block:
        """This block, or a copy of it whose `columns` cost no pass over the others."""
        return self

    def within(self, row_energy: float | None, overdue: Callable[[], bool]) -> Block:
        """This block, told the `row_energy` of the whole A, and when a survey or a panel may be cut short."""
        return self

    def without_norms(self) -> Block:
        """This block, for a method that scales all columns alike. Its survey may give each one spread."""
        return self

    def compacts(self, neighbours: int) -> bool:
        """Whether it has a compact copy, and room for it with so many ranks on this node."""
        return False

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        """`survey`, and a compact copy from the same pass. y may be a stack."""
        raise NotImplementedError

    def columns(self, index: Array) -> Block:
        """The block of just those columns."""
        return ColumnSubset(self, index)

    def compressed(self, index: Array) -> Any:
        """Those columns as a new SciPy CSC array, if the block is sparse. Otherwise None."""
        return None

    def columns_again(self, index: Array, earlier: Block, kept: Array) -> Block:
        """As `columns`, where the first ones are at the positions `kept` in an earlier answer."""
        return self.columns(index)


class RowSubset(Products):
    """Some rows of a block, without a copy. Each product costs as much as the whole block's."""

    def __init__(self, whole: Products, rows: slice) -> None:
        self._whole, self._rows = whole, rows
        self.shape = (len(range(whole.shape[0])[rows]), whole.shape[1])

    def forward(self, x: Array) -> Array:
        return self._whole.forward(x)[..., self._rows]

    def adjoint(self, z: Array) -> Array:
        return self._whole.adjoint(_padded(z, self._rows, self._whole.shape[0]))


class ColumnSubset(Block):
    """The same for some columns."""

    def __init__(self, whole: Block, index: Array) -> None:
        self._whole, self._index = whole, index
        self.shape = (whole.shape[0], len(index))
        self.dtype, self.explicit, self.on_device = whole.dtype, whole.explicit, whole.on_device

    def forward(self, x: Array) -> Array:
        return self._whole.forward(_padded(x, self._index, self._whole.shape[1]))

    def adjoint(self, z: Array) -> Array:
        return self._whole.adjoint(z)[..., self._index]

    def survey(self, y: Array) -> Survey:
        return Survey(*(part[..., self._index] for part in self._whole.survey(y)))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return self._whole.panel(rows, self._index[columns])

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        others = None if other is None else self._index[other]
        return self._whole.gram(self._index[index], others, self._wide_terms(terms))

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        return self._whole.grams(spans._replace(columns=self._index[spans.columns]), self._wide_terms(terms))

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None) -> Array:
        padded = _padded(weights, self._index, self._whole.shape[1])
        return self._whole.row_gram(rows, padded, self._widened(offset))

    def _wide_terms(self, terms: GramTerms) -> GramTerms:
        return terms.once(self, lambda: GramTerms(terms.weights, self._widened(terms.offset)))

    def _widened(self, offset: Offset | None) -> Offset | None:
        return offset and Offset(offset.basis, _padded(offset.loadings, self._index, self._whole.shape[1]))


def run_of_lines(run: slice, by_rows: bool) -> tuple[slice, slice]:
    """The rows and the columns of some whole rows, or else of some whole columns."""
    return (run, slice(None)) if by_rows else (slice(None), run)


def _padded(values: Array, places: slice | Array, length: int) -> Array:
    padded = np.zeros((*values.shape[:-1], length), values.dtype)
    padded[..., places] = values
    return padded
