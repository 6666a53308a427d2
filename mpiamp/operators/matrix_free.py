"""An operator that is known only by its products, such as SciPy's LinearOperator or one of PyLops."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.devices import numpy_type, to_host
from mpiamp.errors import InputError
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.matrix_free_probes import column_statistics, gaussian, stack_height, unit_vectors
from mpiamp.operators.real_form import RealForm

_EXACT_ADJOINT = 1e-3
"""A mismatch that single precision explains, or an approximate transform such as a non-uniform FFT."""
_MOST_MISMATCH = 0.45
"""A back-projection that interpolates in its own way is off by up to a third, and a convolution that stands
for a correlation by more."""
_MISMATCH_PROBES = 6
"""So many vectors on each side give 36 products, and the mismatch to about a tenth of itself."""
_POWER_STEPS = 3
"""They lead to a vector that A measures well, which for a projector is a smooth one."""
_MOST_MISSCALING = 0.01
"""On that vector an approximate adjoint is all but exact, and one with a missing factor is not."""
_FEWEST_STACKED = 5
"""Fewer vectors do not repay the test of whether the operator takes stacks."""


class MatrixFreeBlock(Block):
    """Wraps anything with `shape`, `matvec` and `rmatvec`, once those have passed a dot test."""

    explicit, _wants_norms = False, True

    def __init__(self, operator: Any) -> None:
        shape = tuple(getattr(operator, "shape", ()))
        if len(shape) != 2:
            raise InputError(f"the operator A needs a shape (m, N), but has {shape or 'none'}")
        self._operator = operator
        self._overdue: Callable[[], bool] = lambda: False
        self.shape = (int(shape[0]), int(shape[1]))
        self.dtype = numpy_type(getattr(operator, "dtype", None))
        self.groups = getattr(operator, "groups", None)
        self.context = context if callable(context := getattr(operator, "context", None)) else None
        if 0 not in self.shape:
            self._settle_type()
            self.mismatch = self._adjoint_mismatch()
            self.row_energy = row_energy(self.forward, self.adjoint, self.shape, self.dtype)

    def forward(self, x: Array) -> Array:
        return self._product("mat", x, self.shape[0])

    def adjoint(self, z: Array) -> Array:
        return self._product("rmat", z, self.shape[1])

    def within(self, row_energy: float | None, overdue: Callable[[], bool]) -> Block:
        part = copy(self)
        part.row_energy, part._overdue = row_energy, overdue
        return part

    def survey(self, y: Array) -> Survey:
        """The means are exact. The spreads are estimates, unless the block is small."""
        back, (m, n) = self.adjoint(y), self.shape
        if self._wants_norms:
            return Survey(*column_statistics(self, self._overdue), back)
        probe = self.adjoint(gaussian(np.random.default_rng(3), (m,), self.dtype))
        mean = self.adjoint(np.ones(m)).conj() / max(m, 1)
        return Survey(mean, np.full(n, energy(probe) / max(n, 1)), back)

    def without_norms(self) -> Block:
        part = copy(self)
        part._wants_norms = False
        return part

    def panel(self, rows: slice, columns: slice | Array) -> Array:
        """Costs a product for each row or each column, whichever are fewer. Once overdue it is incomplete."""
        m, n = self.shape
        row_index, column_index = np.arange(m)[rows], np.arange(n)[columns]
        entries = np.zeros((len(row_index), len(column_index)), np.result_type(self.dtype, float))
        height = stack_height(self)
        for start in range(0, min(entries.shape), height):
            if start and self._overdue():
                break
            part = slice(start, start + height)
            if len(row_index) < len(column_index):
                entries[part] = self.adjoint(unit_vectors(row_index[part], m))[:, columns].conj()
            else:
                entries[:, part] = self.forward(unit_vectors(column_index[part], n))[:, rows].T
        return entries

    def by_columns(self) -> Block:
        return DenseBlock(np.asfortranarray(self.panel(slice(None), slice(None))))

    def _product(self, name: str, vectors: Array, length: int) -> Array:
        if vectors.dtype.kind == "c" and self.dtype.kind != "c":
            return self._product(name, vectors.real, length) + 1j * self._product(name, vectors.imag, length)
        out = np.empty((*vectors.shape[:-1], length), complex if self.dtype.kind == "c" else float)
        if 0 in self.shape:
            return np.zeros_like(out)
        # Copies both ways: an operator may work in place, or return a buffer that it will use again.
        vectors = np.array(vectors, out.dtype, order="C")
        if vectors.ndim == 2 and len(vectors) >= _FEWEST_STACKED and self._takes_stacks:
            out[:] = to_host(getattr(self._operator, name + "mat")(vectors.T)).T
        else:
            for vector, row in zip(np.atleast_2d(vectors), np.atleast_2d(out), strict=True):
                row[:] = np.ravel(to_host(getattr(self._operator, name + "vec")(vector)))
        return out

    @cached_property
    def _takes_stacks(self) -> bool:
        """Whether `matmat` and `rmatmat` work. SciPy's pass (N, 1) arrays, which many a `matvec` mistakes."""
        (m, n), random = self.shape, np.random.default_rng(0)
        for name, length, single in ("mat", n, self.forward), ("rmat", m, self.adjoint):
            probes = gaussian(random, (2, length), self.dtype)
            wanted = single(probes.sum(axis=0))
            try:
                stack = to_host(getattr(self._operator, name + "mat")(probes.T))
                if not energy(np.asarray(stack).sum(axis=1) - wanted) <= 1e-8 * energy(wanted):
                    return False
            except Exception:
                return False
        return True

    def _settle_type(self) -> None:
        """Go by what the products return: SciPy guesses a missing dtype from a product with integers."""
        m, n = self.shape
        random = np.random.default_rng(0)
        image = self._first_call("matvec", gaussian(random, (n,), self.dtype), m)
        like = np.dtype(complex if np.imag(image).any() else float)
        back = self._first_call("rmatvec", gaussian(random, (m,), like), n)
        # One side is complex and the other real, or the operator says that it conjugates.
        complex_x, complex_y = bool(np.imag(back).any()), bool(np.imag(image).any())
        if complex_x != complex_y or (complex_x and not getattr(self._operator, "clinear", True)):
            self._operator = RealForm(self._operator, complex_x, complex_y)
            self.shape, self.paired, self.paired_rows = self._operator.shape, complex_x, complex_y
            self.groups = self.groups if self.groups is None or not complex_x else np.repeat(self.groups, 2)
            self.context = None
            self.dtype, image, back = np.zeros(0, self.dtype).real.dtype, image.real, back.real
        single = any(dtype.char in "efF" for dtype in (self.dtype, image.dtype, back.dtype))
        is_complex = "c" in (self.dtype.kind, image.dtype.kind, back.dtype.kind)
        self.dtype = np.result_type("float32" if single else float, "complex64" if is_complex else "float32")

    def _first_call(self, name: str, vector: Array, length: int) -> Array:
        try:
            answer = np.ravel(to_host(getattr(self._operator, name)(vector)))
        except Exception as error:
            missing = isinstance(error, NotImplementedError) or not hasattr(self._operator, name)
            if missing and name == "rmatvec":
                raise InputError("the operator A has no adjoint: give it an rmatvec, for A^H z") from error
            raise InputError(
                f"A's {name} failed on a vector of length {len(vector)}: {type(error).__name__}: {error}. "
                "It is given arrays of the library and the device of y"
            ) from error
        if answer.size != length or answer.dtype.kind not in "biufc":
            raise InputError(
                f"A has shape {self.shape}, so its {name} must return {length} numbers, "
                f"not {answer.size} of type {answer.dtype}"
            )
        if not np.isfinite(answer).all():
            raise InputError(f"A's {name} returns NaN or Inf")
        return answer

    def _adjoint_mismatch(self) -> float:
        """||B - A^H|| / ||A|| for the given adjoint B, or 0 if it is exact. Refuses one that is wrong."""
        (m, n), random = self.shape, np.random.default_rng(1)
        for count in (2, _MISMATCH_PROBES):
            x, z = gaussian(random, (count, n), self.dtype), gaussian(random, (count, m), self.dtype)
            images, backs = np.array([*map(self.forward, x)]), np.array([*map(self.adjoint, z)])
            # With x and z of unit variance, ||A x|| is the typical size of either side.
            error, size = energy(z.conj() @ images.T - backs.conj() @ x.T), max(energy(images), energy(backs))
            mismatch = math.sqrt(error / count / (size or 1))
            if mismatch <= _EXACT_ADJOINT:
                return 0.0
        linear = energy(self.forward(x[0] + x[1]) - images[0] - images[1]) <= _EXACT_ADJOINT**2 * size
        back = backs[0]
        for _ in range(_POWER_STEPS):
            smooth = back / (np.linalg.norm(back) or 1)
            back = self.adjoint(image := self.forward(smooth))
        factor = np.vdot(smooth, back) / (energy(image) or 1)
        if not (linear and mismatch <= _MOST_MISMATCH and abs(factor - 1) <= _MOST_MISSCALING):
            raise InputError(
                f"A fails the dot test: <z, A x> and <A^H z, x> differ by {mismatch:.1%} of their size, "
                f"and on what A measures best rmatvec is {factor:.4g} times the adjoint. "
                "matvec must be linear, and rmatvec its conjugate transpose, not its inverse"
            )
        return mismatch


def row_energy(
    forward: Callable[[Array], Array],
    adjoint: Callable[[Array], Array],
    shape: tuple[int, int],
    dtype: np.dtype,
    rows: slice = slice(None),
    total: Callable[[list[float]], Array] = np.asarray,
) -> float | None:
    """c, if A A^H = c I. A random vector is an eigenvector of nothing else.

    For an A that is spread over ranks, the products are collective, `rows` are this rank's, and `total`
    completes sums over them.
    """
    if shape[0] > shape[1] or shape[0] == 1:
        return None
    z = gaussian(np.random.default_rng(2), (shape[0],), dtype)[rows]
    image = forward(adjoint(z))
    along, size = total([float(np.vdot(z, image).real), energy(z)])
    c = float(along / size)
    if not 0 < c < 1e150:
        return None
    tolerance = 1e-5 if dtype.char in "fF" else 1e-9
    return c if total([energy(image / c - z)])[0] <= tolerance**2 * size else None
