"""A SciPy sparse block, kept sparse."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.operators.block import Block, Survey

_CHUNK = 1 << 20
"""Stored entries that the survey looks at in one go, which bounds its temporary arrays."""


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
        rows, columns = self.shape
        mean = self._transpose @ np.ones(rows) / max(rows, 1)
        spread, stored = np.zeros(columns), np.zeros(columns)
        for column, values in self._chunks():
            spread += np.bincount(column, np.abs(values - mean[column]) ** 2, columns)
            stored += np.bincount(column, minlength=columns)
        return Survey(mean, spread + (rows - stored) * np.abs(mean) ** 2, self.adjoint(y))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return np.asarray(self._part(rows, columns).toarray())

    def columns(self, index: Array) -> Block:
        return SparseBlock(self._part(slice(None), index))

    def _part(self, rows: slice, columns: slice | Array) -> Any:
        if isinstance(columns, slice):
            return self.matrix[rows, columns]
        if rows.indices(self.shape[0]) == (0, self.shape[0], 1):
            return self.matrix[:, columns]
        # Cutting along the compressed axis first leaves less to search.
        return self.matrix[rows][:, columns] if self.matrix.format == "csr" else self.matrix[:, columns][rows]

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        """The stored entries' columns and values."""
        matrix = self.matrix
        for start in range(0, matrix.nnz, _CHUNK):
            stop = min(start + _CHUNK, matrix.nnz)
            if matrix.format == "csr":
                column = matrix.indices[start:stop]
            else:
                column = np.repeat(np.arange(self.shape[1]), np.diff(matrix.indptr.clip(start, stop)))
            yield column, matrix.data[start:stop]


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
