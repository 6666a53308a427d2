"""What the Gram matrices of all kinds of block have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.machine.kernels import native

_SHORTEST_PIECE = 256
"""With fewer terms in each inner product, adding up the pieces would cost more than making them."""
_FEWEST_PACKED = 4
"""For fewer vectors, the kernel's copy of the others costs more than the products."""

T = TypeVar("T")


class Offset(NamedTuple):
    """The matrix `basis @ loadings` of low rank, such as the column means, to be taken from a block.

    It is subtracted from the entries and not from their Gram matrix, where a large mean would cancel all
    digits.
    """

    basis: Array
    loadings: Array
    products: Array | None = None
    """basis^H diag(weights) A for the weights that come with it, if that is known."""

    def of(self, columns: slice | Array) -> Offset:
        return Offset(self.basis, self.loadings[:, columns])


def joined(one: Offset | None, other: Offset | None) -> Offset | None:
    """Their sum."""
    if one is None or other is None:
        return one or other
    return Offset(np.hstack([one.basis, other.basis]), np.vstack([one.loadings, other.loadings]))


@dataclass(frozen=True)
class GramTerms:
    """Asks for the Gram matrix B^H diag(weights) B of B = A - offset. No weight is negative."""

    weights: Array | None = None
    offset: Offset | None = None
    _derived: dict[object, Any] = field(default_factory=dict)

    def of(self, columns: slice | Array) -> GramTerms:
        """For a block of just those columns."""
        return GramTerms(self.weights, self.offset and self.offset.of(columns))

    def once(self, block: object, derive: Callable[[], T]) -> T:
        """What that block derives from these terms, which all its panels have in common."""
        if block not in self._derived:
            self._derived[block] = derive()
        return cast(T, self._derived[block])


def as_run(columns: slice | Array) -> slice | Array:
    """A slice, if the columns are consecutive."""
    if isinstance(columns, slice) or not len(columns) or columns[0] < 0 or (np.diff(columns) != 1).any():
        return columns
    return slice(int(columns[0]), int(columns[-1]) + 1)


def pieces(length: int, breadth: int, entries: int) -> Iterator[slice]:
    """Cuts the terms of the inner products among `breadth` vectors into pieces of about so many entries."""
    step = max(entries // max(breadth, 1), _SHORTEST_PIECE)
    return (slice(first, min(first + step, length)) for first in range(0, max(length, 1), step))


def cross_products(left: Array, right: Array) -> Array:
    """left^H right, on the kernels' threads. With one and the same array it is half the work."""
    if not left.dtype == right.dtype == np.float64 or left.shape[1] < _FEWEST_PACKED:
        return left.conj().T @ right
    products = np.empty((left.shape[1], right.shape[1]))
    native.inner_products(left.T, right.T, products)
    return products


def in_single_precision(entries: Array, offset: Offset | None, factor: Array) -> Array:
    """diag(factor) (entries - offset), rounded only after the subtraction. One axis of it is contiguous."""
    height, width = entries.shape
    left, right = offset[:2] if offset else (np.zeros((height, 0)), np.zeros((0, width)))
    down, across, by_rows = factor, np.ones(width), entries.strides[1] == entries.itemsize
    if not by_rows:
        entries, left, right, down, across = entries.T, right.T, left.T, across, down
    is_complex = "c" in (entries.dtype.kind, left.dtype.kind, right.dtype.kind)
    if entries.strides[1] != entries.itemsize or entries.dtype.char not in ("FD" if is_complex else "bfd"):
        entries = np.array(entries, complex if is_complex else float, order="C")
    if is_complex:
        left, across = np.hstack([left.real, left.imag]), np.repeat(across, 2)
        right = as_reals(np.ascontiguousarray(np.vstack([right, 1j * right])))
    rounded = np.empty(entries.shape, np.complex64 if is_complex else np.float32)
    left, right, down, across = (np.ascontiguousarray(each, float) for each in (left, right, down, across))
    native.centre(as_reals(entries), left, right, down, across, as_reals(rounded))
    return rounded if by_rows else rounded.T


def own_products(entries: Array) -> Array:
    """entries^H entries, by the real and symmetric product of BLAS."""
    if entries.dtype.kind != "c":
        return entries.T @ entries
    products = own_products(as_reals(np.ascontiguousarray(entries))).view(entries.dtype)
    return products[0::2] - 1j * products[1::2]
