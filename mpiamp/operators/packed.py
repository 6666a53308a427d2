"""A block of 2 bits an entry, for columns that take at most four values, as genotypes do."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block, CompactCopy, Survey, Total
from mpiamp.operators.gram import GramTerms, Offset, Spans, as_run

_FIRST_ROWS = 16
"""So many show of most int8 matrices that they cannot be packed."""
_MOST_MISSING = 0.1
"""With a larger share of entries that are no small integers, floating point gives a Gram matrix sooner."""
_INTEGER_GAIN = 16
"""Integers are about so many times faster, but give the products among all columns of both factors."""
_LEVELS = 252
"""The steps into which the rough kernel divides the range of a column's values."""


class PackedBlock(Block):
    """Entry i of column j is values[j, k], where k is bits 2i and 2i + 1 of the bytes codes[j]."""

    dtype = np.dtype(float)

    def __init__(self, codes: Array, values: Array, rows: int) -> None:
        self._codes, self._values = codes, values
        self._kernel = native.Columns.packed(codes, values, rows)
        self.shape, self.nbytes = (rows, len(codes)), codes.nbytes

    @classmethod
    def of_bytes(cls, entries: Array) -> PackedBlock | None:
        """A copy of an int8 array with one contiguous axis, if its entries differ by at most 3."""
        (rows, columns), by_rows = entries.shape, entries.strides[1] == 1
        if not entries.size or np.ptp(entries[:_FIRST_ROWS].astype(np.int16)) > 3:
            return None
        codes = np.empty((columns, -(-rows // 4)), np.uint8)
        least, largest = native.pack_bytes(entries if by_rows else entries.T, by_rows, codes)
        values = np.minimum(least + (np.arange(4.0) - least) % 4, largest)
        return cls(codes, np.tile(values, (columns, 1)), rows) if largest - least <= 3 else None

    def forward(self, x: Array) -> Array:
        return _each(self._forward, x, self.shape[0], native.STACK_HEIGHT)

    def _forward(self, x: Array) -> Array:
        """From just the columns that x uses."""
        index = np.flatnonzero(np.atleast_2d(x).any(axis=0))
        product = np.zeros((*x.shape[:-1], self.shape[0]))
        self._kernel.add(index, np.ascontiguousarray(x.T[index]), product)
        return product

    def adjoint(self, z: Array) -> Array:
        return _each(self._adjoint, z, self.shape[1], native.STACK_HEIGHT)

    def _adjoint(self, z: Array) -> Array:
        if z.ndim == 1 and len(z) and (z == z[0]).all():
            return np.asarray(z[0] * np.vecdot(self._counts, self._values))
        return _dots(self._kernel, self.shape[1], z)

    @cached_property
    def _counts(self) -> Array:
        """How often each code occurs in each column."""
        counts = np.empty(self._values.shape)
        native.count_codes(self._codes, self.shape[0], counts)
        return counts

    def survey(self, y: Array) -> Survey:
        ones = np.ones(self.shape[0])
        mean = self.adjoint(ones) / max(len(ones), 1)
        spread = self.recoded((self._values - mean[:, np.newaxis]) ** 2).adjoint(ones)
        return Survey(mean, spread, self.adjoint(y))

    def energies(self, weights: Array) -> Array:
        return self.recoded(self._values**2).adjoint(weights)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        numbers, index = np.arange(*rows.indices(self.shape[0])), self.numbers(columns)
        lines = np.empty((len(index), len(numbers)))
        self._kernel.expand(numbers, index, lines)
        return lines.T

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        left = self.numbers(index)
        right = left if other is None else self.numbers(other)
        both = left if other is None else np.concatenate([left, right])
        if len(both) ** 2 > 2 * _INTEGER_GAIN * len(left) * len(right) or not self._suits_integers(
            both, terms
        ):
            return super().gram(index, other, terms)
        gram = self._by_integers(Spans(both, np.array([[0, len(both)]]), np.ones(len(both))), terms, False)
        return gram.reshape(len(both), len(both))[: len(left), len(both) - len(right) :]

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        if not self._suits_integers(spans.columns, terms):
            return super().grams(spans, terms)
        return self._by_integers(spans, terms, True)

    def _suits_integers(self, index: Array, terms: GramTerms) -> bool:
        """Whether few entries are missing, and the rows that count all count alike."""
        weights = np.zeros(0) if terms.weights is None else terms.weights[terms.weights > 0]
        return bool(
            self._integers[2][index].sum() <= _MOST_MISSING * self.shape[0] * len(index)
            and (weights == weights[:1]).all()
            and terms.result_type(self.dtype).kind != "c"
        )

    def _by_integers(self, spans: Spans, terms: GramTerms, prepare: bool) -> Array:
        (kernel, lowest, _), index, weights = self._integers, self.numbers(spans.columns), terms.weights
        factors = np.zeros((2, 0, len(index)))
        if terms.offset:
            factors = np.array(self.offset_factors(index, index, terms, prepare))
        if lowest[index].any():
            floor = GramTerms(weights, Offset(np.ones((self.shape[0], 1)), lowest[np.newaxis]))
            left, right = self.offset_factors(index, index, floor, False)
            factors = np.hstack([factors, [-left, right]])
        used, grams = None if weights is None else np.ascontiguousarray(weights, float), spans.empty(float)
        weight = 1.0 if used is None else used.max(initial=0)
        kernel.grams(index, spans.bounds, used, weight, factors[0], factors[1], spans.scale, grams)
        return grams

    @cached_property
    def _integers(self) -> tuple[native.Columns, Array, Array]:
        """The columns less their lowest values, those values, and how many entries are then not 0, 1, 2 or 3.

        The last is infinite for a column in which such entries have more than one value.
        """
        lowest = np.floor(self._values.min(axis=1)).clip(-128, 0)
        values = self._values - lowest[:, np.newaxis]
        missing = ~np.isin(values, range(4))
        counts = np.where(missing.sum(axis=1) > 1, np.inf, np.vecdot(missing, self._counts))
        return native.Columns.packed(self._codes, values, self.shape[0]), lowest, counts

    def compacts(self, neighbours: int) -> bool:
        return True

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        survey = self.survey(y)
        return survey, RoughCodes(self, survey)

    def columns(self, index: Array) -> Block:
        run = as_run(index)
        return PackedBlock(self._codes[run], self._values[run], self.shape[0])

    def recoded(self, values: Array) -> PackedBlock:
        """The same codes, standing for other values: four for each column, or four for all."""
        values = np.ascontiguousarray(np.broadcast_to(values, self._values.shape), float)
        block = PackedBlock(self._codes, values, self.shape[0])
        block._counts = self._counts
        return block


class RoughCodes(CompactCopy):
    """A packed block's own codes, multiplied in 8-bit and 16-bit integers. The columns' means stay exact."""

    def __init__(self, exact: PackedBlock, survey: Survey) -> None:
        self.exact, self._mean = exact, survey.mean
        self.shape, self.gain, self.nbytes = exact.shape, np.ones(exact.shape[1]), exact.nbytes
        centred = exact._values - survey.mean[:, np.newaxis]
        self._kernel = native.Columns.packed(exact._codes, centred, exact.shape[0], rough=True)
        # Columns that are added together share a rounding step, which a rare variant would widen.
        rarity = np.abs(centred).max(axis=1) / np.sqrt(np.where(survey.spread > 0, survey.spread, np.inf))
        self._order = np.argsort(np.frexp(rarity)[1], kind="stable")

    def forward(self, x: Array) -> Array:
        return _each(self._forward, x, self.shape[0])

    def _forward(self, x: Array) -> Array:
        index, product = self._order[x[self._order] != 0], np.zeros(self.shape[0])
        self._kernel.add(index, x[index], product)
        return np.asarray(product + (x @ self._mean - product.sum() / max(len(product), 1)))

    def adjoint(self, z: Array) -> Array:
        dots = partial(_dots, self._kernel, self.shape[1])
        return _each(dots, z, self.shape[1]) + z.sum(axis=-1, keepdims=True) * self._mean

    def error(self, variance: Array) -> float:
        above = self.exact._values - self.exact._values.min(axis=1, keepdims=True)
        step = np.maximum(above.max(axis=1, keepdims=True) / _LEVELS, np.finfo(float).tiny)
        errors = np.vecdot(self.exact._counts, (above - step * np.rint(above / step)) ** 2)
        return float(np.sum(errors[variance > 0] / variance[variance > 0]))


def _dots(kernel: native.Columns, columns: int, z: Array) -> Array:
    products = np.empty((columns, *z.shape[:-1]))
    kernel.dots(np.arange(columns), np.ascontiguousarray(z, float), products)
    return products.T


def _each(product: Callable[[Array], Array], vectors: Array, length: int, height: int = 1) -> Array:
    """A product that takes one real vector or `height` of them, on complex ones and on any stack."""
    if vectors.dtype.kind == "c":
        real, imaginary = (_each(product, part, length, height) for part in (vectors.real, vectors.imag))
        return real + 1j * imaginary
    stack = np.atleast_2d(np.asarray(vectors, float))
    products, stacked = np.empty((len(stack), length)), len(stack) // height * height if height > 1 else 0
    for first in range(0, stacked, height):
        products[first : first + height] = product(stack[first : first + height])
    for row in range(stacked, len(stack)):
        products[row] = product(stack[row])
    return products.reshape(*vectors.shape[:-1], length)
