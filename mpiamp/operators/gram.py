"""What the Gram matrices of all kinds of block have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import side_by_side

_SHORTEST_PIECE = 256
"""With fewer terms in each inner product, adding up the pieces would cost more than making them."""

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

    def result_type(self, entries: np.dtype) -> np.dtype:
        return np.result_type(entries, float, *(self.offset or ())[:2])

    def once(self, block: object, derive: Callable[[], T]) -> T:
        """What that block derives from these terms, which all its panels have in common."""
        if block not in self._derived:
            self._derived[block] = derive()
        return cast(T, self._derived[block])


class Spans(NamedTuple):
    """Asks for the Gram matrices of runs of some scaled columns: flat, and one after another."""

    columns: Array
    bounds: Array
    """Where each run starts and ends among them. Runs may overlap."""
    scale: Array
    """For each of those columns."""
    rough: bool = False
    """Whether single precision will do."""

    @property
    def sizes(self) -> Array:
        return np.asarray((self.bounds[:, 1] - self.bounds[:, 0]) ** 2)

    def renumbered(self) -> Spans:
        """For a block of just those columns."""
        return self._replace(columns=np.arange(len(self.columns)))

    def empty(self, like: Any) -> Array:
        """For their entries, which are complex if `like` is."""
        single = np.complex64 if np.dtype(like).kind == "c" else np.float32
        return np.empty(self.sizes.sum(), single if self.rough else np.result_type(single, float))

    def stacks(self, grams: Array) -> Iterator[tuple[Array, Array]]:
        """For successive runs of one length: the places of their columns, and a view of their matrices."""
        start = 0
        for width, same in groupby(self.bounds.tolist(), lambda run: run[1] - run[0]):
            places = np.array(list(same))[:, :1] + np.arange(width)
            yield places, grams[start : start + places.size * width].reshape(*places.shape, width)
            start += places.size * width

    def one_by_one(self, gram: Callable[[Array], Array], like: Any) -> Array:
        """From a function that gives the Gram matrix of some columns, on the kernels' threads."""

        def fill(places: Array, matrix: Array) -> None:
            matrix[...] = gram(self.columns[places]) * self.scale[places] * self.scale[places, np.newaxis]

        grams = self.empty(like)
        runs = (run for stack in self.stacks(grams) for run in zip(*stack, strict=True))
        side_by_side(fill, runs, native.threads())
        return grams


def as_run(columns: slice | Array) -> slice | Array:
    """A slice, if the columns are consecutive."""
    if isinstance(columns, slice) or not len(columns) or columns[0] < 0 or (np.diff(columns) != 1).any():
        return columns
    return slice(int(columns[0]), int(columns[-1]) + 1)


def pieces(length: int, breadth: int, entries: int) -> Iterator[slice]:
    """Cuts the terms of the inner products among `breadth` vectors into pieces of about so many entries."""
    step = max(entries // max(breadth, 1), _SHORTEST_PIECE)
    return (slice(first, min(first + step, length)) for first in range(0, max(length, 1), step))


def panel_grams(entries: Array, offset: Offset | None, factor: Array, spans: Spans) -> Array:
    """Those of diag(factor) (entries - offset), which is rounded only after the subtraction."""
    height, width = entries.shape
    if not entries.size:
        return np.zeros_like(spans.empty(float))
    left, right = (
        (offset.basis.T, offset.loadings) if offset else (np.zeros((0, height)), np.zeros((0, width)))
    )
    if "c" in (entries.dtype.kind, left.dtype.kind, right.dtype.kind):
        parts = as_reals(np.ascontiguousarray(entries, np.result_type(entries, np.complex64)))
        right = as_reals(np.ascontiguousarray(np.vstack([right, 1j * right])))
        doubled = spans._replace(bounds=2 * spans.bounds, scale=np.repeat(spans.scale, 2))
        real = panel_grams(parts, Offset(np.vstack([left.real, left.imag]).T, right), factor, doubled)
        grams = spans.empty(complex)
        for (_, stack), (_, of_parts) in zip(spans.stacks(grams), doubled.stacks(real), strict=True):
            rows = of_parts.view(grams.dtype)
            stack[...] = rows[:, 0::2] - 1j * rows[:, 1::2]
        return grams
    if entries.itemsize not in entries.strides or entries.dtype.char not in "bfd":
        entries = np.array(entries, float, order="C")
    by_rows, grams = entries.strides[1] == entries.itemsize, spans.empty(float)
    terms = (left, right, factor, spans.scale) if by_rows else (right, left, spans.scale, factor)
    arrays: Any = *(np.ascontiguousarray(each, float) for each in terms), spans.bounds, grams
    native.panel_grams(entries if by_rows else entries.T, by_rows, *arrays)
    return grams
