"""Gram matrices and their factors, on this rank's threads. Nothing here communicates."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mpiamp.arrays import Array, as_reals, cut
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import blas_threads

_WORTH_THREADS = 5e9
"""Multiplications that repay BLAS threads, which spin for a while afterwards against the kernels' own."""
SINGLE_ROUNDING = 5e-7
"""Times the root of its width, this bounds what single precision does to the eigenvalues of a matrix of
correlations."""
_FEWEST_PACKED = 4
"""For fewer vectors, the kernel's copy of the others costs more than the products."""
_ADDED_AT_A_TIME = 256
"""Rows of products that are enough for BLAS."""


def inner_products(a: Array, b: Array, out: Array | None = None, rough: bool = False) -> Array:
    """conj(a) b^T, for two stacks. With one and the same stack it is half the work, and so it is if `rough`
    products in single precision will do."""
    if not _suit_the_kernel(a, b):
        with blas_threads_for(a.size * len(b)):
            return np.asarray(np.matmul(a.conj(), b.T, out=out))
    out = np.empty((len(a), len(b))) if out is None else out
    native.inner_products(a, b, out, rough)
    return out


def add_inner_products(a: Array, b: Array, total: Array) -> None:
    """Adds those to `total`, with no temporary of its size. If a is b, `total` must be Hermitian."""
    if _suit_the_kernel(a, b):
        native.inner_products(a, b, total, adds=True)
    else:
        for rows in cut(slice(0, len(a)), _ADDED_AT_A_TIME):
            total[rows] += inner_products(a[rows], b)


def _suit_the_kernel(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype == np.float64 and len(a) >= _FEWEST_PACKED and b.size > 0


def cholesky(gram: Array, ridge: float) -> Callable[[Array], Array]:
    """Gives the product of (gram + ridge I)^-1 with a vector. NumPy cannot reuse a factor, and SciPy takes
    longer to load than a small solve."""
    if gram.dtype.kind == "c":
        gram = np.kron(gram.real, np.eye(2)) + np.kron(gram.imag, [[0, -1], [1, 0]])
    factor = native.Cholesky(gram, ridge)

    def solve(vector: Array) -> Array:
        factor.solve(as_reals(solution := vector.copy()))
        return solution

    return solve


def blas_threads_for(multiplications: float) -> AbstractContextManager[None]:
    return blas_threads() if multiplications > _WORTH_THREADS else nullcontext()
