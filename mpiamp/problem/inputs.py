"""Turns what the user passed into a Block and a vector, or says what is wrong with it."""

import math
import sys
from functools import cache
from typing import Any

import numpy as np

from mpiamp import devices
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine import budget, memory
from mpiamp.operators.block import Block
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.streamed import StreamedBlock, mapping_of

_KERNEL_TYPES = [np.dtype(name) for name in ("float64", "float32", "complex128", "complex64", "int8")]


def is_sparse(A: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(A)


def as_block(A: Any) -> Block:
    """A, in place wherever the kernels can read it as it is."""
    if isinstance(A, Block):
        return A
    if is_sparse(A):
        from mpiamp.operators.sparse import SparseBlock

        return SparseBlock(A)
    if hasattr(A, "matvec"):
        from mpiamp.operators.matrix_free import MatrixFreeBlock

        return MatrixFreeBlock(A)
    if devices.is_foreign(A) and A.ndim == 2 and not devices.on_host(A):
        from mpiamp.operators.cuda import block_on_device

        return block_on_device(A)
    if hasattr(A, "toarray") and hasattr(A, "get"):
        raise InputError("A is a sparse matrix of CuPy: pass cupyx.scipy.sparse.linalg.aslinearoperator(A)")
    entries = as_numbers(A, "A")
    if entries.ndim != 2:
        raise InputError(f"A must have two dimensions, but its shape is {entries.shape}")
    entries = entries.astype(_storage_type(entries), copy=False)
    size = entries.itemsize
    if size not in entries.strides or any(stride % size for stride in entries.strides):
        entries = np.ascontiguousarray(entries)
    return DenseBlock(entries)


def within_memory(A: Any, y: Any, size: str | float | None, neighbours: int) -> tuple[Any, memory.Limit]:
    """A, or a block that reads it from its file if it is mapped from one and does not fit. And the limit."""
    most_bytes, mapped = budget.in_bytes(size), mapping_of(A) is not None
    if most_bytes is None and not mapped:
        return A, memory.Limit()
    shape = getattr(A, "shape", None) or np.shape(A)
    # To look at all entries would take a pass, so one stands for them that only int8 and bool can narrow.
    dtype = _storage_type(np.full(1, 255).astype(A.dtype)) if mapped else np.dtype(float)
    vectors = budget.VECTORS * max(dtype.itemsize, 8) * sum(shape) * math.prod(np.shape(y)[1:])
    held, block = min(memory.rss(), budget.INTERPRETER_BYTES), mapped * math.prod(shape) * dtype.itemsize
    in_file, limit = budget.allow(most_bytes, held, block, dtype, vectors, mapped, neighbours)
    return StreamedBlock.of_map(A, dtype) if in_file else A, limit


def as_measurements(y: Any, rows: int) -> Array:
    """y with shape (rows,), or (rows, K) for several right-hand sides."""
    values = as_numbers(y.toarray() if hasattr(y, "toarray") else y, "y")
    if values.shape in ((rows, 1), (1, rows)) or (values.ndim == 0 and rows == 1):
        values = values.reshape(rows)
    if values.ndim not in (1, 2) or len(values) != rows or 0 in values.shape[1:]:
        raise InputError(f"A has {rows} rows, but y has shape {values.shape}")
    return values


def as_weights(weights: Any, rows: int, name: str = "weights") -> Array:
    """One for each row. None is all 1."""
    values = np.ones(rows) if weights is None else as_numbers(weights, name)
    if values.shape != (rows,) or values.dtype.kind == "c":
        raise InputError(
            f"{name} must be one real number for each of A's {rows} rows, but have shape {values.shape}"
        )
    values = values.astype(float)
    if (bad := np.flatnonzero(~((values >= 0) & (values < 1e100)))).size:
        raise InputError(
            f"{name} must be finite and not negative, but row {bad[0]} (counting from 0) has {values[bad[0]]}"
        )
    return values


def as_counts(counts: Any, rows: int) -> Array:
    """A whole number for each row, as a float. None is all 1."""
    values = as_weights(counts, rows, "counts")
    if (bad := np.flatnonzero(values % 1)).size:
        raise InputError(
            f"counts must be whole numbers, but row {bad[0]} (counting from 0) has {values[bad[0]]}. "
            "Precisions are given as weights"
        )
    return values


def as_background(background: Any, counts: Array, block: Block) -> Array:
    """One for each row, under the loss poisson. None is all 0."""
    if "c" in (counts.dtype.kind, block.dtype.kind):
        raise InputError("the loss poisson needs a real A and a real y")
    if (bad := np.argwhere(counts < 0)).size:
        raise InputError(
            f"under the loss poisson y holds counts, but row {bad[0, 0]} (counting from 0) is negative. "
            "If a background was subtracted, put it back and give it as background"
        )
    values = np.full(len(counts), background or 0) if np.ndim(background) == 0 else background
    return as_weights(values, len(counts), "the background's values")


def as_covariates(covariates: Any, rows: int) -> Array:
    """With shape (rows, k). None has no column."""
    dense = covariates.toarray() if hasattr(covariates, "toarray") else covariates
    values = np.empty((rows, 0)) if dense is None else as_numbers(dense, "covariates")
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(f"covariates must be one row for each of A's {rows}, but have shape {values.shape}")
    return np.column_stack([values]).astype(np.result_type(values, float))


@cache
def rounding_error(*dtypes: np.dtype) -> float:
    """The relative precision of the coarsest of these types."""
    return max(float(np.finfo(dtype if dtype.kind in "fc" else float).eps) for dtype in dtypes)


def as_numbers(given: Any, name: str) -> Array:
    if hasattr(given, "mask") and not callable(given.mask) and np.any(given.mask):
        raise InputError(f"{name} has masked entries; fill them in, or drop their rows")
    try:
        values = np.asarray(devices.to_host(given))
        if values.dtype.kind == "O":
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if values.dtype.kind not in "biufc":
        advice = ". Two classes in words need loss='logistic'" * (name == "y" and values.dtype.kind in "SU")
        raise InputError(f"{name} must hold numbers, not {values.dtype}{advice}")
    return values


def _storage_type(entries: Array) -> np.dtype:
    """The narrowest type of the kernels that holds the entries."""
    dtype = entries.dtype.newbyteorder("=")
    if dtype in _KERNEL_TYPES:
        return dtype
    if dtype.kind in "biu" and entries.min(initial=0) >= -128 and entries.max(initial=0) <= 127:
        return np.dtype("int8")
    return np.dtype(complex if dtype.kind == "c" else "float32" if dtype.itemsize <= 2 else float)
