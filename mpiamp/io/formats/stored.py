"""An array in a file, whose values are read only when they are asked for."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from mpiamp.arrays import Array, length
from mpiamp.errors import InputError, reading
from mpiamp.machine import memory

Order = Literal["C", "F"]

PIECE_BYTES = 8 << 20
"""About the most that a reader holds beside the block that it fills."""


class Stored:
    """A subclass reads in the order of the file. This class turns that into the array that the user knows.

    A line is a row of the array as it lies in the file: a column of the user's, if `column_major`.
    """

    dtype: np.dtype[Any]
    """In this machine's byte order."""
    sparse = False
    can_stream = False
    """Whether any part of it can be read at any time, without reading the rest."""
    orientation_known = True
    """False where the file does not tell whether its writer stored rows or columns."""
    column_names: list[str] | None = None
    row_names: list[str] | None = None
    classes: tuple[str, str] | None = None
    """The words that its 0 and 1 stand for."""
    notes: Sequence[str] = ()
    """What its reader left out or guessed."""
    has_gaps = False
    """True where NaN stands for a missing value, as the format intends."""
    by_name_only = False
    """True for what goes with the data, such as an axis, and so is never taken unless it is named."""

    def __init__(self, path: str, name: str, stored_shape: tuple[int, ...], column_major: bool) -> None:
        self.path = path
        self.name = name
        self.stored_shape = tuple(map(int, stored_shape))
        self.column_major = column_major
        self._check: Callable[[], list[str]] = list
        """Refuses the array if some of its values are missing, and returns notes."""

    @property
    def label(self) -> str:
        return f"{self.path}:{self.name}" if self.name else self.path

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[::-1] if self.column_major else self.stored_shape

    @property
    def entries(self) -> int:
        """How many values are stored."""
        return math.prod(self.shape)

    def nbytes(self, dtype: np.dtype[Any]) -> int:
        """The memory that the whole array takes as `dtype`."""
        if not self.sparse:
            return self.entries * dtype.itemsize
        index_bytes = 4 if max(self.entries, *self.shape) < 2**31 else 8
        return self.entries * (dtype.itemsize + index_bytes) + index_bytes * max(self.shape)

    def inspect(self) -> list[str]:
        """What the user should know about the values. It refuses an array if some of them are missing."""
        return [*self._check(), *self.notes]

    def transposed(self) -> Stored:
        other = copy.copy(self)
        other.column_major = not self.column_major
        other.orientation_known = True
        other.column_names, other.row_names = self.row_names, self.column_names
        return other

    def whole(self) -> Any:
        """The array, of any number of dimensions."""
        with reading(self.label):
            memory.require(self.nbytes(self.dtype), f"{self.label} ({describe(self.shape)})")
            self.inspect()
            array = self._whole()
        return array.T if self.column_major else array

    def block(self, rows: slice, columns: slice, dtype: np.dtype[Any], order: Order) -> Any:
        """Part of a matrix. If it is sparse, order "C" gives CSR and "F" gives CSC."""
        lines, span = (columns, rows) if self.column_major else (rows, columns)
        along = (order == "F") == self.column_major
        with reading(self.label):
            self.inspect()
            part = self._block(lines, span, dtype, "C" if along else "F")
        return part.T if self.column_major else part

    def _whole(self) -> Any:
        lines, span = (slice(0, length) for length in self.stored_shape)
        return self._block(lines, span, self.dtype, "C")

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Any:
        raise NotImplementedError


class Loaded(Stored):
    """An array of a format that can only be read whole. `load` is called at most once."""

    def __init__(
        self, path: str, name: str, shape: tuple[int, ...], load: Callable[[], Any], sparse: bool = False
    ) -> None:
        super().__init__(path, name, shape, column_major=False)
        self.sparse = sparse
        self._load = cache(load)

    @classmethod
    def of(cls, path: str, name: str, array: Any) -> Loaded:
        return cls(path, name, array.shape, lambda: array, sparse=not isinstance(array, np.ndarray))

    @cached_property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return np.dtype(self._whole().dtype)

    @property
    def entries(self) -> int:
        return int(self._whole().size)

    def _whole(self) -> Any:
        with reading(self.label):
            array = self._load()
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Any:
        whole = self._whole()
        part = whole if (length(lines), length(span)) == whole.shape else whole[lines, span]
        if self.sparse:
            return part.asformat("csr" if order == "C" else "csc").astype(dtype, copy=False)
        # A view would keep the other ranks' share alive.
        return part.astype(dtype, order=order, copy=part is not whole)


def describe(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{each:,}" for each in shape) or "scalar"


def check_finite(array: Any, label: str, origin: tuple[int, int] = (0, 0)) -> None:
    """Refuses NaN and Inf. `origin` is the place of a block's first entry in the whole matrix."""
    dense = isinstance(array, np.ndarray)
    values: Array = array if dense else array.data
    with np.errstate(all="ignore"):
        # The sum is quick, but can overflow.
        if values.dtype.kind not in "fc" or np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    values = values if dense else (entries := array.tocoo()).data
    first = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
    place, value = first if dense else (entries.row[first], entries.col[first]), values[first]
    if len(place) == 2:
        where = f"row {place[0] + origin[0]}, column {place[1] + origin[1]}"
    else:
        where = "entry " + (", ".join(map(str, place)) or "0")
    raise InputError(f"{label} has {'NaN' if np.isnan(value) else 'Inf'} at {where} (counted from 0)")


def checked_sparse(matrix: Any) -> Any:
    """CSR or CSC with valid, sorted, distinct indices. SciPy trusts them, and would read out of bounds."""
    if matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format(full_check=True)
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsr()
    matrix.sum_duplicates()
    return matrix
