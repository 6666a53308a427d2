"""Products and sweeps on the native kernels."""

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.denoisers.base import Denoiser
from mpiamp.machine.kernels import native
from mpiamp.operators.block import ColumnStep, Products


class Lines(Products):
    """A matrix as the kernels see it: real lines, which are its rows or its columns, whichever are
    contiguous.

    A complex vector passes through the kernels as two real ones.
    """

    lines: Array
    by_rows: bool
    dtype: np.dtype
    single = False
    """Whether sums are kept in single precision, and not in double."""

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
        self, z: Array, base: Array, denoiser: Denoiser, tau2: float, scale: Array, origin: Array | None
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
            return np.ascontiguousarray(vector if vector.ndim == 2 else vector[np.newaxis])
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
