"""A real matrix in a form whose columns the kernels can use one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native

_ROWS_AT_A_TIME = 1024
"""So many rows of a panel stay in cache between being decoded and being multiplied."""


class Store:
    """Vectors are float64, and an `index` is int64. Codes also take stacks of `native.STACK_HEIGHT`."""

    def __init__(self, kernel: native.Columns, shape: tuple[int, int]) -> None:
        self.kernel, self.shape = kernel, shape

    @classmethod
    def of_lines(cls, lines: Array, by_rows: bool) -> Store:
        """For an array whose last axis is contiguous, and which holds the rows or else the columns."""
        rows, columns = lines.shape if by_rows else lines.shape[::-1]
        return cls(native.Columns.dense(lines, by_rows), (rows, columns))

    @classmethod
    def of_codes(cls, codes: Array, values: Array, rows: int, rough: bool = False) -> Store:
        """Entry i of column j is values[j, k], where k is bits 2i and 2i + 1 of codes[j]."""
        return cls(native.Columns.packed(codes, values, rows, rough), (rows, len(codes)))

    def forward(self, x: Array) -> Array:
        """A x, from just the columns that it uses."""
        index, product = (
            np.flatnonzero(np.atleast_2d(x).any(axis=0)),
            np.zeros((*x.shape[:-1], self.shape[0])),
        )
        self.kernel.add(index, np.ascontiguousarray(x.T[index]), product)
        return product

    def adjoint(self, z: Array) -> Array:
        products = np.empty((self.shape[1], *z.shape[:-1]))
        self.kernel.dots(np.arange(self.shape[1]), np.ascontiguousarray(z, float), products)
        return products.T

    def lines(self, rows: Array, index: Array) -> Array:
        """The entries in those rows, as one line for each of those columns."""
        lines = np.empty((len(index), len(rows)))
        self.kernel.expand(np.ascontiguousarray(rows), np.ascontiguousarray(index), lines)
        return lines

    def gram(self, index: Array, weights: Array | None) -> Array:
        """A^T diag(weights) A for those columns."""
        gram = np.zeros((len(index), len(index)))
        for first in range(0, self.shape[0], _ROWS_AT_A_TIME):
            rows = np.arange(first, min(first + _ROWS_AT_A_TIME, self.shape[0]))
            lines = self.lines(rows, index)
            if weights is not None:
                lines *= np.sqrt(weights[rows])
            gram += lines @ lines.T
        return gram


class SparseStore(Store):
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix = matrix.tocsc()
        starts, places = (np.asarray(each, np.int64) for each in (matrix.indptr, matrix.indices))
        super().__init__(
            native.Columns.compressed(starts, places, matrix.data, matrix.shape[0]), matrix.shape
        )

    def lines(self, rows: Array, index: Array) -> Array:
        return np.asarray(self._matrix[:, index][rows].T.toarray())

    def gram(self, index: Array, weights: Array | None) -> Array:
        part = self._matrix[:, index]
        return np.asarray((part.T @ (part if weights is None else part * weights[:, np.newaxis])).toarray())
