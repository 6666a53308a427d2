"""A dense block of any library that follows the array API. Its entries stay on their device."""

from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.devices import Device, numpy_type, to_host
from mpiamp.operators.block import Block, ColumnSubset, Products, Survey
from mpiamp.operators.gram import GramTerms, Offset, Spans, as_run

_PIECE_BYTES = 1 << 26
"""Entries are converted so many at a time: enough to hide the cost of a call, and little beside a block."""
_SPARE_SHARE = 0.02
"""The share of its block that a copy of some columns may take, beyond the size of one piece."""
_ALL = slice(None)


class ArrayBlock(Block):
    """Vectors come from the host and return to it. Sums are in double precision, if the device has it."""

    on_device = True

    def __init__(self, entries: Any, device: Device | None = None) -> None:
        self.entries, self.device = entries, device or Device(entries)
        self.shape, self.dtype = (int(entries.shape[0]), int(entries.shape[1])), numpy_type(entries.dtype)
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self._real = np.dtype(float if self.device.has_double else "float32")
        if self.dtype.kind not in "fc":
            self.dtype = self._real

    def forward(self, x: Array) -> Array:
        return self._products(x, None)[0]

    def adjoint(self, z: Array) -> Array:
        return self._products(None, z)[1]

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        return self._products(x, target)

    def survey(self, y: Array) -> Survey:
        (m, n), xp = self.shape, self.device.xp
        if not m * n:
            return Survey(np.zeros(n), np.zeros(n), self.adjoint(y))
        with self.device.active():
            # Sums about the first row lose no digits to a large mean.
            pivot, first, second = self._tile(slice(0, 1), _ALL), 0, 0
            for rows in self._pieces(m, n):
                centred = self._tile(rows, _ALL) - pivot
                ones = xp.ones(centred.shape[0], dtype=centred.dtype, device=self.device.place)
                first, second = first + ones @ centred, second + ones @ self._squares(centred)
            origin, sums, energies = self._get(pivot)[0], self._get(first), self._get(second).real
        return Survey(origin + sums / m, np.maximum(energies - np.abs(sums) ** 2 / m, 0), self.adjoint(y))

    def energies(self, weights: Array) -> Array:
        if 0 in self.shape:
            return np.zeros(self.shape[1])
        with self.device.active():
            terms = (
                self._put(weights[rows], self.dtype) @ self._squares(self._tile(rows, _ALL))
                for rows in self._pieces(*self.shape)
            )
            return self._get(reduce(iadd, terms)).real

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        if 0 in (shape := (len(range(self.shape[0])[rows]), self.width(columns))):
            return np.zeros(shape, self.dtype)
        with self.device.active():
            return np.array(to_host(self._part(rows, columns)), self.dtype)

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        weights, offset = terms.weights, terms.offset
        shape = self.width(index), self.width(index if other is None else other)
        if 0 in (self.shape[0], *shape):
            return np.zeros(shape, np.result_type(self.dtype, float))

        def term(rows: slice) -> Any:
            left = self._less(rows, index, offset)
            right = left if other is None else self._less(rows, other, offset)
            if weights is not None:
                right = right * self._put(weights[rows, np.newaxis])
            return self._conjugate(left).T @ right

        with self.device.active():
            return self._get(reduce(iadd, map(term, self._pieces(self.shape[0], sum(shape)))))

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        return spans.one_by_one(lambda index: self.gram(index, None, terms), terms.result_type(self.dtype))

    def row_gram(self, rows: Array, weights: Array, offset: Offset | None) -> Array:
        terms = GramTerms(weights, offset and Offset(offset.loadings.T, offset.basis.T))
        return ArrayBlock(self.entries.T, self.device).gram(as_run(rows), None, terms).conj()

    def rows(self, rows: slice) -> Products:
        with self.device.active():
            return type(self)(self._part(rows, _ALL), self.device)

    def columns(self, index: Array) -> Block:
        size = self.nbytes * len(index) / max(self.shape[1], 1)
        if not 0 < size <= _SPARE_SHARE * self.nbytes + _PIECE_BYTES:
            return ColumnSubset(self, index)
        with self.device.active():
            return type(self)(self._part(_ALL, index), self.device)

    def _products(self, x: Array | None, target: Array | None) -> tuple[Array, Array]:
        """z = target - A x and A^H z. Without a target only A x counts, and without x only A^H target."""
        given, (m, n) = [each for each in (x, target) if each is not None], self.shape
        stack, is_complex = given[0].shape[:-1], any(each.dtype.kind == "c" for each in given)
        height = stack[0] if stack else 1
        if not (m and n and height):
            dtype = np.result_type(self.dtype, float, *given)
            z = np.zeros((*stack, m), dtype) if target is None else np.array(target, dtype)
            return z, np.zeros((*stack, n), dtype)
        with self.device.active():
            if is_complex and self.dtype.kind != "c":
                # The real and the imaginary parts pass as vectors of their own.
                x, target = (v if v is None else np.vstack([v.real, v.imag]) for v in (x, target))
                z, back = (each[:height] + 1j * each[height:] for each in self._sweep(x, target, 2 * height))
            else:
                z, back = self._sweep(x, target, height)
        return (z, back) if stack else (z[0], back[0])

    def _sweep(self, x: Array | None, target: Array | None, height: int) -> tuple[Array, Array]:
        """`_products` as stacks, for so many vectors, which are real if A is."""
        vectors = None if x is None else self._put(np.atleast_2d(x), self.dtype)
        targets = None if target is None else self._put(np.atleast_2d(target), self.dtype)
        parts, back, nothing = [], 0, np.empty((height, 0))
        for rows in self._pieces(*self.shape):
            tile = self._tile(rows, _ALL)
            z = None if targets is None else targets[:, rows]
            if vectors is not None:
                parts.append(z := vectors @ tile.T if z is None else z - vectors @ tile.T)
            if targets is not None:
                back = back + self._conjugate(z) @ tile
        return (
            nothing if x is None else self._get(self.device.xp.concat(parts, axis=1)),
            nothing if target is None else self._get(back).conj(),
        )

    def _pieces(self, length: int, breadth: int) -> Iterator[slice]:
        step = max(_PIECE_BYTES // (breadth * (16 if self.dtype.kind == "c" else 8)), 1)
        return (slice(first, min(first + step, length)) for first in range(0, length, step))

    def _part(self, rows: slice, columns: slice | Array) -> Any:
        """Those entries, on the device and as they are stored."""
        rows = slice(*rows.indices(self.shape[0]))
        if isinstance(columns, slice):
            return self.entries[rows, slice(*columns.indices(self.shape[1]))]
        return self.device.xp.take(self.entries[rows, :], self.device.put(columns), axis=1)

    def _tile(self, rows: slice, columns: slice | Array) -> Any:
        """The same, in the type of the sums."""
        xp, name = self.device.xp, self._working_type(self.dtype).name
        return xp.astype(self._part(rows, columns), getattr(xp, name), copy=False)

    def _less(self, rows: slice, columns: slice | Array, offset: Offset | None) -> Any:
        """The same, less the offset."""
        if offset is None:
            return self._tile(rows, columns)
        dtype = np.result_type(offset.basis, offset.loadings)
        basis, loadings = self._put(offset.basis[rows], dtype), self._put(offset.loadings[:, columns], dtype)
        return self._tile(rows, columns) - basis @ loadings

    def _conjugate(self, array: Any) -> Any:
        return self.device.xp.conj(array) if numpy_type(array.dtype).kind == "c" else array

    def _squares(self, array: Any) -> Any:
        return self._conjugate(array) * array

    def _working_type(self, like: np.dtype) -> np.dtype:
        return np.result_type(self._real, "complex64") if like.kind == "c" else self._real

    def _put(self, values: Array, like: np.dtype | None = None) -> Any:
        return self.device.put(values, self._working_type(like or values.dtype))

    def _get(self, array: Any) -> Array:
        values = to_host(array)
        return np.array(values, np.result_type(values, float), order="C")
