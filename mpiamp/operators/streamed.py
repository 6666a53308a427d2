"""A block that does not fit in memory, and is read from its file piece by piece."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.denoisers.base import Denoiser
from mpiamp.machine import memory
from mpiamp.machine.budget import VECTORS
from mpiamp.operators import compact
from mpiamp.operators.block import (
    Block,
    ColumnStep,
    ColumnSubset,
    CompactCopy,
    Products,
    Survey,
    Total,
    run_of_lines,
)
from mpiamp.operators.dense import DenseBlock, column_power
from mpiamp.operators.gram import GramTerms, Spans, as_run

Reader = Callable[[slice, slice], Block]
"""From a run of rows and a run of columns to their entries, as a block in memory."""


class StreamedBlock(Block):
    """Each product reads the file once. The next piece is read while the present one is multiplied.

    A piece is a run of rows if `by_rows`, and otherwise of columns. In memory the whole would take `nbytes`.
    """

    in_file = True

    def __init__(
        self, read: Reader, shape: tuple[int, int], dtype: np.dtype, by_rows: bool, nbytes: int
    ) -> None:
        self._reader, self._one_read = read, Lock()
        self.shape, self.dtype, self.by_rows, self.nbytes = shape, dtype, by_rows, nbytes
        self.natural_split = "rows" if by_rows else "columns"
        self._copy: Callable[[], _Copy | None] = lambda: None
        self._last_forward: tuple[Array, Array] | None = None

    @classmethod
    def of_map(cls, entries: Array, dtype: np.dtype) -> StreamedBlock:
        """For an array that `mapping_of` knows. Pages that have been read leave the process at once."""
        mapping, by_rows = mapping_of(entries), abs(entries.strides[0]) >= abs(entries.strides[1])
        assert mapping is not None

        def read(rows: slice, columns: slice) -> Block:
            piece = np.array(entries[rows, columns], dtype, order="C" if by_rows else "F")
            mapping.madvise(mmap.MADV_DONTNEED)
            return DenseBlock(piece)

        rows, columns = entries.shape
        return cls(read, (rows, columns), dtype, by_rows, entries.size * dtype.itemsize)

    def runs(self) -> Iterator[slice]:
        """The rows or the columns of each piece."""
        lines, height = self.shape[not self.by_rows], self._piece_lines(self.shape[self.by_rows])
        return (slice(first, min(first + height, lines)) for first in range(0, lines, height))

    def pieces(self, wanted: Array | None = None) -> Iterator[tuple[slice, slice, Block]]:
        """Each piece after its rows and columns. With a mask of lines, pieces that have none are skipped."""
        runs = [run for run in self.runs() if wanted is None or wanted[run].any()]
        for run, piece in zip(runs, self._read_ahead(runs, slice(0, self.shape[self.by_rows])), strict=True):
            yield *run_of_lines(run, self.by_rows), piece

    def forward(self, x: Array) -> Array:
        # The checks of an answer each ask for its residual.
        if (last := self._last_forward) is None or not np.array_equal(last[0], x):
            product, used = self._zeros(x, self.shape[0]), np.count_nonzero(np.atleast_2d(x), axis=0)
            for rows, columns, piece in self.pieces(None if self.by_rows else used):
                product[..., rows] += piece.forward(x[..., columns])
            last = self._last_forward = x.copy(), product
        return last[1].copy()

    def adjoint(self, z: Array) -> Array:
        back = self._zeros(z, self.shape[1])
        for rows, columns, piece in self.pieces():
            back[..., columns] += piece.adjoint(z[..., rows])
        return back

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        product, back = self.weighted_sweep(x, target, np.ones(self.shape[0]))
        return target - product, back

    def weighted_sweep(self, x: Array, target: Array, weights: Array) -> tuple[Array, Array]:
        if not self.by_rows:
            return super().weighted_sweep(x, target, weights)
        product, back = self._zeros(x, self.shape[0]), self._zeros(x, self.shape[1])
        for rows, _, piece in self.pieces():
            product[..., rows], own = piece.weighted_sweep(x, target[..., rows], weights[rows])
            back += own
        return product, back

    def column_sweep(
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, scale: Array, origin: Array | None
    ) -> ColumnStep:
        if self.by_rows or denoiser.kernel(tau2) is None:
            return super().column_sweep(z, base, denoiser, tau2, scale, origin)
        f, x, product = (self._zeros(z, length) for length in (len(base), len(base), len(z)))
        statistics: Any = 0.0
        for _, run, piece in self.pieces():
            own_origin = None if origin is None else origin[run]
            step = piece.column_sweep(z, base[run], denoiser, tau2, scale[run], own_origin)
            f[run], x[run], statistics = step.f, step.x, statistics + step.statistics
            product += step.product
        return ColumnStep(f, x, product, statistics)

    def survey(self, y: Array, copy: compact.Compact | None = None) -> Survey:
        """It also fills a `copy`."""
        n = self.shape[1]
        mean, spread = np.zeros(n, np.result_type(self.dtype, float)), np.zeros(n)
        correlation = self._zeros(y, n)
        for rows, columns, piece in self.pieces():
            if copy and isinstance(piece, DenseBlock):
                run = rows if self.by_rows else columns
                own = piece.survey(y[..., rows], (copy.gain[columns], copy.lines[run], copy.peak[run]))
            else:
                own = piece.survey(y[..., rows])
            # The update of Chan, Golub and LeVeque, by the piece's share of the rows so far.
            share, gap = piece.shape[0] / rows.stop if self.by_rows else 1.0, own.mean - mean[columns]
            mean[columns] += share * gap
            spread[columns] += own.spread + piece.shape[0] * (1 - share) * squares(gap)
            correlation[..., columns] += own.correlation
        return Survey(mean, spread, correlation)

    def energies(self, weights: Array) -> Array:
        total = np.zeros(self.shape[1])
        for rows, columns, piece in self.pieces():
            total[columns] += piece.energies(weights[rows])
        return total

    def compacts(self, neighbours: int) -> bool:
        size = self.shape[0] * self.shape[1] * (1 + (self.dtype.kind == "c"))
        return 2 * size < self.nbytes and size <= memory.spare()

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        copy = _Copy(self, column_power(self.rows(slice(max(compact.SAMPLE_ROWS - first_row, 0))), total))
        self._copy = weakref.ref(copy)
        return self.survey(y, copy), copy

    def rows(self, rows: slice) -> StreamedBlock:
        first, end, _ = rows.indices(self.shape[0])

        def read(some: slice, columns: slice) -> Block:
            return self._read(slice(first + some.start, first + some.stop), columns)

        nbytes = self.nbytes * (end - first) // self.shape[0]
        return StreamedBlock(read, (end - first, self.shape[1]), self.dtype, self.by_rows, nbytes)

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        down, across = np.arange(self.shape[0])[rows], self.numbers(columns)
        entries = np.empty((len(down), len(across)), self.dtype, "C" if self.by_rows else "F")
        if not entries.size:
            return entries
        lines, places = (down, across) if self.by_rows else (across, down)
        span, wanted = slice(int(places.min()), int(places.max()) + 1), np.unique(lines)
        # Runs end where a line is skipped, and wherever a piece of that span would.
        height = self._piece_lines(span.stop - span.start)
        ends = (np.diff(wanted) > 1) | (np.diff(wanted // height) > 0)
        runs = [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(wanted, np.flatnonzero(ends) + 1)]
        for run, piece in zip(runs, self._read_ahead(runs, span), strict=True):
            inside = np.flatnonzero((lines >= run.start) & (lines < run.stop))
            if self.by_rows:
                entries[inside] = piece.panel(slice(None), places - span.start)[lines[inside] - run.start]
            else:
                entries[:, inside] = piece.panel(slice(None), lines[inside] - run.start)[places - span.start]
        return entries

    def grams(self, spans: Spans, terms: GramTerms) -> Array:
        if part := self._in_memory(spans.columns):
            return part.grams(spans.renumbered(), terms.of(spans.columns))
        return super().grams(spans, terms)

    def columns(self, index: Array) -> Block:
        # Whoever wants these columns multiplies them many times, which matters more than the copy does.
        if (copy := self._copy()) and 0 < self._nbytes_of(index) - memory.spare() <= copy.nbytes:
            copy.release()
        return self._in_memory(index) or ColumnSubset(self, index)

    def _in_memory(self, index: Array) -> Block | None:
        if self._nbytes_of(index) > memory.spare():
            return None
        if isinstance(run := as_run(index), slice) and not self.by_rows:
            return self._read(slice(0, self.shape[0]), run)
        return DenseBlock(self.panel(slice(None), index))

    def _nbytes_of(self, index: Array) -> float:
        """What those columns take in memory. A run of them stays as it is stored."""
        if isinstance(as_run(index), slice):
            return self.nbytes * len(index) / self.shape[1]
        return self.shape[0] * len(index) * self.dtype.itemsize

    def _zeros(self, like: Array, length: int) -> Array:
        return np.zeros((*like.shape[:-1], length), np.result_type(like, self.dtype, float))

    def _piece_lines(self, length: int) -> int:
        """How many lines of that length make a piece."""
        entry_bytes = self.nbytes / max(self.shape[0] * self.shape[1], 1)
        return max(int(memory.piece_bytes() / max(entry_bytes * length, 1)), 1)

    def _read(self, rows: slice, columns: slice) -> Block:
        with self._one_read:
            return self._reader(rows, columns)

    def _read_ahead(self, runs: Iterable[slice], span: slice) -> Iterator[Block]:
        # An engine may have taken more than the budget set aside for it.
        if (copy := self._copy()) and copy.nbytes and -memory.spare() > VECTORS * 8 * sum(self.shape):
            copy.release()
        with ThreadPoolExecutor(1) as thread:
            present = None
            for run in runs:
                coming = thread.submit(self._read, *((run, span) if self.by_rows else (span, run)))
                if present:
                    yield present.result()
                present = coming
            if present:
                yield present.result()


class _Copy(compact.Compact):
    """A compact copy that can give up its memory. Its products then read the file."""

    def __init__(self, exact: StreamedBlock, power: Array) -> None:
        super().__init__(exact.shape, exact.by_rows, exact.dtype, power)
        self._exact, self._released = exact, False

    def release(self) -> None:
        self.lines, self.nbytes, self._released = np.empty((0, 0), np.int8), 0, True

    def forward(self, x: Array) -> Array:
        return self._exact.forward(self.gain * x) if self._released else super().forward(x)

    def adjoint(self, z: Array) -> Array:
        return self.gain * self._exact.adjoint(z) if self._released else super().adjoint(z)

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        return (Products if self._released else compact.Compact).row_sweep(self, x, target)

    def column_sweep(self, *arguments: Any, **named: Any) -> ColumnStep:
        return (Products if self._released else compact.Compact).column_sweep(self, *arguments, **named)

    def rows(self, rows: slice) -> Products:
        if self._released or len(range(self.shape[0])[rows]) == self.shape[0]:
            return Products.rows(self, rows)
        self.nbytes = 0  # The part keeps the memory, so that a release would free none.
        return super().rows(rows)


def mapping_of(A: Any) -> mmap.mmap | None:
    """The file that a matrix is mapped from, unless it may hold changes that only its pages have."""
    owner = A if isinstance(A, np.ndarray) and A.ndim == 2 and A.dtype.kind in "biufc" else None
    while isinstance(owner, np.ndarray) and not isinstance(owner.base, mmap.mmap):
        owner = owner.base
    return owner.base if isinstance(owner, np.memmap) and owner.mode != "c" else None
