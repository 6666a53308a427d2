"""What the Gram matrices of all kinds of block have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native

_SHORTEST_PIECE = 256
"""With fewer terms in each inner product, adding up the pieces would cost more than making them."""
_FEWEST_PACKED = 4
"""For fewer vectors, the kernel's copy of the others costs more than the products."""


class Offset(NamedTuple):
    """The matrix `basis @ loadings` of low rank, such as the column means, to be taken from a block.

    It is subtracted from the entries and not from their Gram matrix, where a large mean would cancel all
    digits.
    """

    basis: Array
    loadings: Array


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
