"""A dense block on the native kernels."""

import weakref
from collections.abc import Callable

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.machine import memory
from mpiamp.machine.kernels import native
from mpiamp.operators import compact
from mpiamp.operators.block import Block, ColumnSubset, CompactCopy, Products, Survey, Total
from mpiamp.operators.gram import GramTerms, Spans, as_run
from mpiamp.operators.lines import Lines
from mpiamp.operators.packed import PackedBlock

_SPARE_SHARE, _SPARE_BYTES = 0.17, 100e6
"""What copies may take, if a rank is to stay within 1.2 blocks and 200 MB."""
_LEFT_FOR_COLUMNS = 20e6
"""Of that, the finish needs this much."""


def stack_of_columns(entries: Array, index: Array) -> Array:
    """Those columns, each contiguous, as a new stack."""
    if entries.strides[1] != entries.itemsize:
        return np.ascontiguousarray(entries.T[index])
    stack = np.empty((len(index), len(entries)), entries.dtype)
    native.gather(entries, np.ascontiguousarray(index, np.int64), stack.T)
    return stack


def column_power(first_rows: Block, total: Total) -> Array:
    """Each column's mean square on the first rows of the whole A, of which this rank holds those given.

    They are the same however A is split, and so is the compact copy that is scaled by them.
    """
    count = first_rows.shape[0]
    sample = first_rows.survey(np.zeros(count))
    return total(sample.spread + count * np.abs(sample.mean) ** 2) / compact.SAMPLE_ROWS


class DenseBlock(Lines, Block):
    """A float64, float32, complex or int8 array with one contiguous axis, used in place."""

    dense = True

    def __init__(self, entries: Array) -> None:
        self.entries = entries
        self.shape = (entries.shape[0], entries.shape[1])
        self.dtype, self.nbytes = entries.dtype, entries.nbytes
        self.by_rows = entries.size == 0 or entries.shape[1] == 1 or entries.strides[1] == entries.itemsize
        self.lines = as_reals(entries if self.by_rows else entries.T)
        self.natural_split = "rows" if self.by_rows else "columns"
        self._copy: Callable[[], CompactCopy | None] = lambda: None

    @property
    def spare_bytes(self) -> float:
        """What further copies may take."""
        spare, copy = _SPARE_SHARE * self.nbytes + _SPARE_BYTES, self._copy()
        # A copy that leaves no room was made only because as much memory again was free.
        spare -= copy.nbytes if copy and copy.nbytes <= spare - _LEFT_FOR_COLUMNS else 0
        return min(spare, memory.spare())

    def compacts(self, neighbours: int) -> bool:
        size = self.lines.size / (4 if self.dtype == np.int8 else 1)
        return size <= memory.spare() and memory.fits(2 * neighbours * size)

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        power = column_power(DenseBlock(self.entries[: max(compact.SAMPLE_ROWS - first_row, 0)]), total)
        copy: CompactCopy
        if self.dtype != np.int8:
            copy = rounded = compact.Compact(self.shape, self.by_rows, self.dtype, power)
            survey = self.survey(y, (rounded.gain, rounded.lines, rounded.peak))
        elif packed := PackedBlock.of_bytes(self.entries):
            survey = packed.survey(y)
            copy = compact.PackedBytes(packed, self, survey)
        else:
            survey = self.survey(y)
            copy = compact.Bytes(self, survey.mean)
        self._copy = weakref.ref(copy)
        return survey, copy

    def survey(self, y: Array, copy: tuple[Array, Array, Array] | None = None) -> Survey:
        """With `copy` = (gain per column, int8 lines, peak per line), also fills the last two."""
        rows, columns = self.shape
        pairs = self.dtype.kind == "c"
        pivot = np.array(self.entries[0] if rows else np.zeros(columns), complex if pairs else float)
        fused = y.ndim == 1 and y.dtype.kind != "c" and not pairs
        weights = np.ascontiguousarray(y) if fused else np.zeros(self.lines.shape[not self.by_rows])
        totals = np.zeros((3, as_reals(pivot).size))
        gain, lines, peak = copy or (None, None, None)
        gain = np.repeat(gain, 2) if pairs and gain is not None else gain
        native.survey(self.lines, self.by_rows, pairs, weights, as_reals(pivot), totals, gain, lines, peak)

        offset = totals[0] / max(rows, 1)
        spread = np.maximum(totals[1] - totals[0] * offset, 0)
        spread = spread[0::2] + spread[1::2] if pairs else spread
        return Survey(pivot + offset.view(pivot.dtype), spread, totals[2] if fused else self.adjoint(y))

    def energies(self, weights: Array) -> Array:
        packed = self._packed(slice(None))
        return packed.energies(weights) if packed else super().energies(weights)

    def gram(self, index: slice | Array, other: slice | Array | None, terms: GramTerms) -> Array:
        if isinstance(copy := self._copy(), compact.PackedBytes):
            return copy.exact.gram(index, other, terms)
        return super().gram(index, other, terms)

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        if isinstance(copy := self._copy(), compact.PackedBytes):
            return copy.exact.grams(spans, terms)
        if packed := self._packed(spans.columns):
            return packed.grams(spans.renumbered(), terms.of(spans.columns))
        return super().grams(spans, terms)

    def by_columns(self) -> Block:
        return self._packed(slice(None)) or self

    def _packed(self, columns: slice | Array) -> PackedBlock | None:
        """Those columns, if they are genotypes in int8 and there is room for a copy."""
        columns = as_run(columns)
        size = self.shape[0] * self.width(columns) * (0.25 if isinstance(columns, slice) else 1.25)
        if self.dtype != np.int8 or size > self.spare_bytes:
            return None
        entries = self.panel(slice(None), columns)
        return PackedBlock.of_bytes(entries) if 1 in entries.strides else None

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        if isinstance(columns, slice):
            return self.entries[rows, columns]
        part = self.entries[rows]
        if not self.by_rows:
            return part.T[columns].T
        taken = np.empty((len(part), len(columns)), self.dtype)
        native.gather(part, np.ascontiguousarray(columns, np.int64), taken)
        return taken

    def rows(self, rows: slice) -> Products:
        return DenseBlock(self.entries[rows])

    def columns(self, index: Array) -> Block:
        if isinstance(run := as_run(index), slice):
            return DenseBlock(self.entries[:, run])
        if self.shape[0] * len(index) * self.dtype.itemsize > self.spare_bytes:
            return ColumnSubset(self, index)
        return DenseBlock(self.panel(slice(None), index))

    def columns_again(self, index: Array, earlier: Block, kept: Array) -> Block:
        if self.shape[0] * len(index) * self.dtype.itemsize + earlier.nbytes > self.spare_bytes:
            return ColumnSubset(self, index)
        if not (self.by_rows and isinstance(earlier, DenseBlock)):
            return self.columns(index)
        # Picking entries out of rows touches most of A, so only the new columns are fetched from there.
        taken = np.empty((self.shape[0], len(index)), self.dtype)
        native.gather(earlier.entries, kept, taken[:, : len(kept)])
        native.gather(self.entries, index[len(kept) :], taken[:, len(kept) :])
        return DenseBlock(taken)
