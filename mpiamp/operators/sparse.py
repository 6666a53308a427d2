"""A SciPy sparse block, kept sparse."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.store import SparseStore, Store


class SparseBlock(Block):
    """Any SciPy sparse matrix or array. CSR and CSC in double precision are used in place."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise InputError(f"A must have two dimensions, but its shape is {matrix.shape}")
        self.shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        self.dtype = matrix.dtype
        self.matrix = _compressed(matrix)
        self._transpose = self.matrix.T
        self.nbytes = self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    def forward(self, x: Array) -> Array:
        return _product(self.matrix, x)

    def adjoint(self, z: Array) -> Array:
        if self.dtype.kind == "c":
            return _product(self._transpose, z.conj()).conj()
        return _product(self._transpose, z)

    def survey(self, y: Array) -> Survey:
        matrix = self.matrix
        mean, spread = np.empty(self.shape[1], matrix.dtype), np.empty(self.shape[1])
        native.sparse_survey(*parts_of(matrix), matrix.format == "csc", self.shape[0], mean, spread)
        return Survey(mean, spread, self.adjoint(y))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return np.asarray(self._part(rows, columns).toarray())

    def energies(self, weights: Array) -> Array:
        return np.asarray(abs(self._transpose).power(2) @ weights)

    def store(self) -> Store:
        return SparseStore(self.matrix)

    def columns(self, index: Array) -> Block:
        return SparseBlock(self._part(slice(None), index))

    def compressed(self, index: Array) -> Any:
        return self._part(slice(None), index).tocsc()

    def _part(self, rows: slice, columns: slice | Array) -> Any:
        if isinstance(columns, slice):
            return self.matrix[rows, columns]
        if rows.indices(self.shape[0]) == (0, self.shape[0], 1):
            return self.matrix[:, columns]
        # Cutting along the compressed axis first leaves less to search.
        return self.matrix[rows][:, columns] if self.matrix.format == "csr" else self.matrix[:, columns][rows]


def parts_of(matrix: Any) -> tuple[Array, Array, Array]:
    """The starts, places and values of a CSR or CSC matrix, as the kernels take them."""
    starts = np.ascontiguousarray(matrix.indptr, matrix.indices.dtype)
    return starts, np.ascontiguousarray(matrix.indices), np.ascontiguousarray(matrix.data)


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
