"""A block of 2 bits an entry, for columns that take at most four values, as genotypes do."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.store import Store

_COLUMNS_AT_A_TIME = 256


class PackedBlock(Block):
    """Entry i of column j is values[j, k], where k is bits 2i and 2i + 1 of the bytes codes[j]."""

    dtype = np.dtype(float)

    def __init__(self, codes: Array, values: Array, rows: int) -> None:
        self._codes, self._values = codes, values
        self._store = Store.of_codes(codes, values, rows)
        self.shape, self.nbytes = self._store.shape, codes.nbytes

    @classmethod
    def of(cls, block: Block) -> PackedBlock | None:
        """A copy of a real dense block, unless some column has more than four values."""
        rows, columns = block.shape
        codes, values = np.empty((columns, -(-rows // 4)), np.uint8), np.zeros((columns, 4))
        for first in range(0, columns, _COLUMNS_AT_A_TIME):
            part = slice(first, first + _COLUMNS_AT_A_TIME)
            if not native.pack(
                np.ascontiguousarray(block.panel(slice(None), part).T), codes[part], values[part]
            ):
                return None
        return cls(codes, values, rows)

    def forward(self, x: Array) -> Array:
        return _each(self._store.forward, x, self.shape[0])

    def adjoint(self, z: Array) -> Array:
        return _each(self._store.adjoint, z, self.shape[1])

    def survey(self, y: Array) -> Survey:
        ones = np.ones(self.shape[0])
        mean = self.adjoint(ones) / max(len(ones), 1)
        return Survey(
            mean, self.recoded((self._values - mean[:, np.newaxis]) ** 2).adjoint(ones), self.adjoint(y)
        )

    def energies(self, weights: Array) -> Array:
        return self.recoded(self._values**2).adjoint(weights)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        index = np.arange(*columns.indices(self.shape[1])) if isinstance(columns, slice) else columns
        return self._store.lines(np.arange(*rows.indices(self.shape[0])), np.asarray(index, np.int64)).T

    def columns(self, index: Array) -> Block:
        return PackedBlock(self._codes[index], self._values[index], self.shape[0])

    def store(self) -> Store:
        return self._store

    def recoded(self, values: Array) -> PackedBlock:
        """The same codes, standing for other values: four for each column, or four for all."""
        values = np.ascontiguousarray(np.broadcast_to(values, self._values.shape), float)
        return PackedBlock(self._codes, values, self.shape[0])


def _each(product: Callable[[Array], Array], vectors: Array, length: int) -> Array:
    """A product that takes one real vector, on complex ones and on stacks."""
    if vectors.dtype.kind == "c":
        return _each(product, vectors.real, length) + 1j * _each(product, vectors.imag, length)
    products = [product(np.asarray(vector, float)) for vector in np.atleast_2d(vectors)]
    return np.reshape(products, (*vectors.shape[:-1], length))
