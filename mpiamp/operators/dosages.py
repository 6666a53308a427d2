"""A block of 8 bits an entry, for imputed counts of alleles."""

from collections.abc import Callable

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.block import Block, CompactCopy, Products, Survey, Total
from mpiamp.operators.compact import Bytes
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.gram import GramTerms, Offset, Spans, joined

STEPS = 127
"""Between two whole counts. So 0, 1 and 2 are exact, and one value of a byte is left to mark a gap."""


def as_bytes(dosages: Array) -> Array:
    """The bytes that stand for them, still in floating point."""
    return np.rint((dosages - 1) * STEPS)


def _in_pairs(product: Callable[[Array], Array], vectors: Array) -> Array:
    """The kernel for bytes takes two vectors at a time quickest."""
    if vectors.ndim == 1 or len(vectors) <= 2:
        return product(vectors)
    return np.vstack([product(vectors[first : first + 2]) for first in range(0, len(vectors), 2)])


class _OfBytes(Products):
    """1 + B / STEPS."""

    def __init__(self, steps: Products) -> None:
        self._steps, self.shape = steps, steps.shape

    def forward(self, x: Array) -> Array:
        return _in_pairs(self._steps.forward, x) / STEPS + x.sum(axis=-1, keepdims=True)

    def adjoint(self, z: Array) -> Array:
        return _in_pairs(self._steps.adjoint, z) / STEPS + z.sum(axis=-1, keepdims=True)


class DosageBlock(_OfBytes, Block):
    """The dosages that a block of int8 stands for."""

    dtype = np.dtype(float)
    natural_split = "columns"

    def __init__(self, steps: Block) -> None:
        super().__init__(steps)
        self._bytes, self.nbytes = steps, steps.nbytes

    def survey(self, y: Array) -> Survey:
        mean, spread, correlation = self._bytes.survey(y)
        correlation = correlation / STEPS + y.sum(axis=-1, keepdims=True)
        return Survey(1 + mean / STEPS, spread / STEPS**2, correlation)

    def energies(self, weights: Array) -> Array:
        if len(weights) and (weights == weights[0]).all():
            mean, spread, _ = self.survey(weights)
            return np.asarray(weights[0] * (spread + len(weights) * mean**2))
        return super().energies(weights)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        return 1 + self._bytes.panel(rows, columns) / STEPS

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        def in_steps() -> GramTerms:
            ones = Offset(np.ones((self.shape[0], 1)), np.full((1, self.shape[1]), -float(STEPS)))
            given = terms.offset and Offset(terms.offset.basis, STEPS * terms.offset.loadings)
            return GramTerms(terms.weights, joined(ones, given))

        return self._bytes.grams(spans._replace(scale=spans.scale / STEPS), terms.once(self, in_steps))

    def columns(self, index: Array) -> Block:
        return DosageBlock(self._bytes.columns(index))

    def compacts(self, neighbours: int) -> bool:
        return isinstance(self._bytes, DenseBlock)

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        assert isinstance(self._bytes, DenseBlock)
        survey = self.survey(y)
        return survey, _RoughDosages(Bytes(self._bytes, survey.mean - 1))


class _RoughDosages(_OfBytes, CompactCopy):
    """The same bytes, multiplied with rounded vectors."""

    def __init__(self, rough: Bytes) -> None:
        super().__init__(rough)
        self._rough, self.gain, self.nbytes = rough, rough.gain, 0

    def error(self, variance: Array) -> float:
        return self._rough.error(variance)
