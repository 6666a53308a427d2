"""A dense block on the native kernels."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.denoisers.base import Denoiser
from mpiamp.machine.kernels import native
from mpiamp.operators.block import Block, ColumnStep, ColumnSubset, Survey


class DenseBlock(Block):
    """A float64, float32, complex or int8 array with one contiguous axis, used in place.

    The kernels see only real lines, which are the rows or the columns, whichever are contiguous. A complex
    vector passes through them as two real ones. Sums are kept in double precision whatever the entries.
    """

    single = False
    """Whether sums are kept in single precision instead."""

    def __init__(self, entries: Array) -> None:
        self.entries = entries
        self.shape = (entries.shape[0], entries.shape[1])
        self.dtype, self.nbytes = entries.dtype, entries.nbytes
        self.by_rows = entries.size == 0 or entries.shape[1] == 1 or entries.strides[1] == entries.itemsize
        self.lines = as_reals(entries if self.by_rows else entries.T)
        self.spare_bytes = 0.17 * self.nbytes + 100e6
        """What copies may take, if a rank is to stay within 1.2 blocks and 200 MB."""

    def forward(self, x: Array) -> Array:
        return self._dots(x, conjugate=False) if self.by_rows else self._combination(x, conjugate=False)

    def adjoint(self, z: Array) -> Array:
        return self._combination(z, conjugate=True) if self.by_rows else self._dots(z, conjugate=True)

    def row_sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        if not self.by_rows:
            return super().row_sweep(x, target)
        x = self._promoted(x)
        vectors = self._encode(x, conjugate=False)
        z, out = np.array(target.T, x.dtype, order="C"), np.empty_like(vectors)
        native.residual_sweep(self.lines, len(vectors), self.single, vectors, as_reals(z), out)
        return z.T, self._decode(out, x, conjugate=True)

    def column_sweep(
        self,
        z: Array,
        base: Array,
        denoiser: Denoiser,
        tau2: float,
        scale: Array,
        origin: Array | None = None,
    ) -> ColumnStep:
        kernel = denoiser.kernel(tau2)
        if self.by_rows or kernel is None:
            return super().column_sweep(z, base, denoiser, tau2, scale, origin)
        z = self._promoted(z)
        vectors = self._encode(z, conjugate=True)
        f = np.array(base, z.dtype)
        x, out, statistics = np.empty_like(f), np.empty_like(vectors), np.zeros(kernel.statistics)
        origin = None if origin is None else as_reals(origin)
        arrays = (scale, origin, as_reals(f), as_reals(x), statistics, out)
        native.denoising_sweep(self.lines, len(vectors), self.single, vectors, kernel, *arrays)
        return ColumnStep(f, x, self._decode(out, z, conjugate=False), statistics)

    def survey(self, y: Array, copy: tuple[Array, Array, Array] | None = None) -> Survey:
        """With `copy` = (gain per column, int8 lines, peak per line), also fills the last two."""
        rows, columns = self.shape
        pairs = self.dtype.kind == "c"
        pivot = np.array(self.entries[0] if rows else np.zeros(columns), complex if pairs else float)
        fused = y.ndim == 1 and y.dtype.kind != "c" and not pairs
        weights = np.ascontiguousarray(y) if fused else np.zeros(self.lines.shape[not self.by_rows])
        totals = np.zeros((3, as_reals(pivot).size))
        gain, lines, peak = (np.repeat(copy[0], 1 + pairs), *copy[1:]) if copy else (None, None, None)
        native.survey(self.lines, self.by_rows, pairs, weights, as_reals(pivot), totals, gain, lines, peak)

        offset = totals[0] / max(rows, 1)
        spread = np.maximum(totals[1] - rows * offset**2, 0).reshape(columns, 1 + pairs).sum(axis=1)
        return Survey(pivot + offset.view(pivot.dtype), spread, totals[2] if fused else self.adjoint(y))

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        if isinstance(columns, slice):
            return self.entries[rows, columns]
        part = self.entries[rows]
        if not self.by_rows:
            return part.T[columns].T
        taken = np.empty((len(part), len(columns)), self.dtype)
        native.gather(part, np.ascontiguousarray(columns, np.int64), taken)
        return taken

    def columns(self, index: Array) -> Block:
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

    def _dots(self, vector: Array, conjugate: bool) -> Array:
        vector = self._promoted(vector)
        vectors = self._encode(vector, conjugate)
        negated = np.zeros((len(self.lines), *vector.shape[:-1]), vector.dtype)
        native.residual_sweep(self.lines, len(vectors), self.single, vectors, as_reals(negated), None)
        return np.negative(negated.T, order="C")

    def _combination(self, coefficients: Array, conjugate: bool) -> Array:
        coefficients = self._promoted(coefficients)
        width = (len(coefficients) if coefficients.ndim == 2 else 1) * coefficients.itemsize // 8
        out = np.empty((width, self.lines.shape[1]))
        values = as_reals(np.array(coefficients.T, order="C"))
        native.residual_sweep(self.lines, width, self.single, None, values, out)
        return self._decode(out, coefficients, conjugate)

    def _promoted(self, vector: Array) -> Array:
        return np.asarray(vector, complex if "c" in (self.dtype.kind, vector.dtype.kind) else float)

    def _encode(self, vector: Array, conjugate: bool) -> Array:
        """Real vectors whose dots with a line are the real and imaginary parts of its dot with `vector`."""
        if vector.dtype.kind != "c":
            return np.ascontiguousarray(np.atleast_2d(vector))
        if self.dtype.kind != "c":
            parts = [vector.real, vector.imag]
        else:
            parts = [vector, -1j * vector] if conjugate else [vector.conj(), 1j * vector.conj()]
        stacked = as_reals(np.ascontiguousarray(np.stack(parts, axis=-2)))
        return stacked.reshape(2 * len(np.atleast_2d(vector)), stacked.shape[-1])

    def _decode(self, out: Array, like: Array, conjugate: bool) -> Array:
        """The combination of lines, from those with the real and the imaginary parts of the coefficients."""
        if like.dtype.kind == "c":
            if self.dtype.kind == "c":
                out = out.view(complex).conj() if conjugate else out.view(complex)
            out = out[0::2] + 1j * out[1::2]
        return out if like.ndim == 2 else out[0]
