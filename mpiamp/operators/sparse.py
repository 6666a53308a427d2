"""A SciPy sparse block, kept sparse."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.gram import GramTerms, Spans

_FEW = 3
_CANCELLED = 1e-4
"""If an offset leaves less than this share of a column's energy, it is taken from the entries themselves."""


class SparseBlock(Block):
    """Any SciPy sparse matrix or array. CSR and CSC in double precision are used in place."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise InputError(f"A must have two dimensions, but its shape is {matrix.shape}")
        self.shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        self.dtype = matrix.dtype
        self.matrix = _compressed(matrix)
        self._parts, self._by_rows = parts_of(self.matrix), self.matrix.format == "csr"
        self.nbytes = self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    def forward(self, x: Array) -> Array:
        return self._on_lines(x, dots=self._by_rows) if self._is_native(x) else _product(self.matrix, x)

    def adjoint(self, z: Array) -> Array:
        if self._is_native(z):
            return self._on_lines(z, dots=not self._by_rows)
        if self.dtype.kind == "c":
            return _product(self.matrix.T, z.conj()).conj()
        return _product(self.matrix.T, z)

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        if not (self._by_rows and x.ndim == 1 and self._is_native(x)):
            return super().row_sweep(x, target)
        z, back = np.array(target, float), np.empty(len(x))
        native.sparse_sweep(*self._parts, len(x), np.ascontiguousarray(x, float), z, back)
        return z, back

    def _is_native(self, vectors: Array) -> bool:
        """SciPy reads the matrix once for a whole stack, but first makes a transposed copy of that."""
        few = 0 < len(vectors) <= (_FEW if self.matrix.nnz > vectors.shape[-1] else len(vectors))
        return "c" not in (self.dtype.kind, vectors.dtype.kind) and (vectors.ndim == 1 or few)

    def _on_lines(self, vectors: Array, dots: bool) -> Array:
        """The dot product of each vector with each line, or else its combination of the lines."""
        lines, length = self.shape if self._by_rows else self.shape[::-1]
        if vectors.ndim == 2:
            return np.array([self._on_lines(each, dots) for each in vectors])
        if dots:  # The sweep subtracts them.
            found = np.zeros(lines)
            native.sparse_sweep(*self._parts, length, np.negative(vectors, dtype=float), found, None)
        else:
            found = np.empty(length)
            native.sparse_sweep(*self._parts, length, None, np.array(vectors, float), found)
        return found

    def survey(self, y: Array) -> Survey:
        matrix = self.matrix
        mean, spread = np.empty(self.shape[1], matrix.dtype), np.empty(self.shape[1])
        native.sparse_survey(*self._parts, not self._by_rows, self.shape[0], mean, spread)
        return Survey(mean, spread, self.adjoint(y))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return np.asarray(self._part(rows, columns).toarray())

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        return self._gram(index, other, terms, prepare=False)

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        gram = partial(self._gram, other=None, terms=terms, prepare=True)
        return spans.one_by_one(gram, terms.result_type(self.dtype))

    def _gram(
        self, index: slice | Array, other: slice | Array | None, terms: GramTerms, prepare: bool
    ) -> Array:
        left = self.numbers(index)
        right = left if other is None else self.numbers(other)
        if self._by_rows and not prepare:
            both = np.union1d(left, right)
            parts, places = parts_of(self._picked(both)), (both.searchsorted(left), both.searchsorted(right))
        else:
            parts, places = self._by_columns, (left, right)
        gram = np.empty((len(left), len(right)), self.matrix.dtype)
        used = None if terms.weights is None else np.ascontiguousarray(terms.weights, float)
        native.sparse_gram(*parts, *places, self.shape[0], used, gram)
        if terms.offset is None:
            return gram
        first, second = self.offset_factors(left, right, terms, prepare)
        rest = gram - first.conj().T @ second
        before, after = (
            np.abs(each.diagonal()) if other is None else np.abs(each).max(initial=0) for each in (gram, rest)
        )
        return super().gram(index, other, terms) if np.any(after < _CANCELLED * before) else rest

    @cached_property
    def _by_columns(self) -> tuple[Array, Array, Array]:
        return parts_of(self.matrix.tocsc())

    def energies(self, weights: Array) -> Array:
        return np.asarray(abs(self.matrix.T).power(2) @ weights)

    def by_columns(self) -> Block:
        return SparseBlock(self.matrix.tocsc())

    def columns(self, index: Array) -> Block:
        return SparseBlock(self._part(slice(None), index))

    def compressed(self, index: Array) -> Any:
        return self._part(slice(None), index).tocsc()

    def _part(self, rows: slice, columns: slice | Array) -> Any:
        if isinstance(columns, slice):
            return self.matrix[rows, columns]
        if rows.indices(self.shape[0]) == (0, self.shape[0], 1):
            return self._picked(columns) if self._by_rows else self.matrix[:, columns]
        # Cutting along the compressed axis first leaves less to search.
        return self.matrix[rows][:, columns] if self.matrix.format == "csr" else self.matrix[:, columns][rows]

    def _picked(self, index: Array) -> Any:
        """Those columns of a CSR matrix, as a CSC array, from one threaded pass."""
        from scipy.sparse import csc_array

        (indptr, indices, entries), (distinct, numbers) = self._parts, np.unique(index, return_inverse=True)
        found, *structure = native.sparse_pick(indptr, indices, self.shape[1], distinct.astype(np.int64))
        part = csc_array((entries[found], *structure), (self.shape[0], len(distinct)))
        return part if np.array_equal(distinct, index) else part[:, numbers]


def parts_of(matrix: Any) -> tuple[Array, Array, Array]:
    """The indptr, indices and values of a CSR or CSC matrix, as the kernels take them."""
    indptr = np.ascontiguousarray(matrix.indptr, matrix.indices.dtype)
    return indptr, np.ascontiguousarray(matrix.indices), np.ascontiguousarray(matrix.data)


def _compressed(given: Any) -> Any:
    """CSR or CSC without repeated entries, sharing what memory it can with `given`, which is not changed."""
    from scipy.sparse import csc_array, csr_array

    # With narrower entries SciPy would convert them all again in every product.
    matrix = (csc_array if given.format == "csc" else csr_array)(given)
    matrix.data = matrix.data.astype(complex if given.dtype.kind == "c" else float, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _product(matrix: Any, vectors: Array) -> Array:
    if vectors.dtype.kind == "c" and matrix.dtype.kind != "c":
        return _product(matrix, vectors.real) + 1j * _product(matrix, vectors.imag)
    return np.ascontiguousarray((matrix @ vectors.T).T)
