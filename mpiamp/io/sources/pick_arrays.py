"""From the sources that the user typed to the arrays that one rank will read. Nothing here is collective."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats import columns
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.opening import open_file, split_source
from mpiamp.io.formats.stored import Stored, check_finite, describe
from mpiamp.io.sources import names
from mpiamp.machine import memory


class Selection(ExitStack):
    """A, and y unless the files lack it. Leaving it closes the files."""

    def __init__(self, a_source: str, y_source: str | None, target: str | None) -> None:
        super().__init__()
        self.files: list[Contents] = []
        self.notes: list[str] = []
        self.y: Stored | None = None
        try:
            self._choose(a_source, y_source, target)
        except BaseException:
            self.close()
            raise

    def _open(self, path: str) -> Contents:
        for contents in self.files:
            if os.path.exists(path) and os.path.samefile(contents.path, path):
                return contents
        self.files.append(self.enter_context(open_file(path)))
        self.notes += self.files[-1].notes
        return self.files[-1]

    def _choose(self, a_source: str, y_source: str | None, target: str | None) -> None:
        a_path, a_name = split_source(a_source)
        a_file = y_file = self._open(a_path)
        self.A = names.find_matrix(a_file) if a_name is None else a_file.named(a_name)
        names.check_matrix(self.A)
        y_name = None
        if y_source is not None:
            y_path, y_name = split_source(y_source)
            y_file = self._open(y_path)
        if target is not None and y_name is not None:
            raise InputError(f"y is named twice: by {y_source} and by --target {target}")
        y_name = y_name if target is None else target
        if y_file.is_table and y_file is a_file:
            if (y_name := columns.usual_target(self.A) if y_name is None else y_name) is not None:
                self.A, self.y = columns.split_off(self.A, y_name)
        elif y_file.is_table and y_name is None:
            y_name = columns.usual_target(y_file.only())
            self.y = y_file.only() if y_name is None else y_file.named(y_name)
        elif y_name is not None:
            self.y = y_file.named(y_name)
        else:
            self.y = names.find_measurements(y_file, self.A)
            if self.y is None and y_file is not a_file:
                raise y_file.refusal("no array is named y or b")
        self.notes += self.A.inspect()
        if self.y is not None:
            self.notes += self.y.inspect()
            self._check_row_names(self.y)

    def _check_row_names(self, y: Stored) -> None:
        ours, theirs = self.A.row_names, y.row_names
        if ours and theirs and ours != theirs and sorted(ours) == sorted(theirs):
            raise InputError(
                f"{self.A.path} and {y.path} name the same rows in different orders. Sort them alike"
            )

    def no_measurements(self) -> InputError:
        contents = self.files[0]
        if contents.is_table:
            return InputError(
                f"{contents.path}: which column is y? Name it with --target, or give y as a second file. "
                f"{columns.choices(self.A)}"
            )
        return contents.refusal("no array is named y or b. Give y as a second source")

    def orient(self) -> None:
        """Transposes an A of unknown orientation if y fits it only that way."""
        if self.y is None or self.A.orientation_known:
            return
        rows, width = self.A.shape
        if rows == width > 1:
            self.notes.append(
                f"{self.A.label} is square, and is taken as Python or C would write it. If it is from Julia, "
                f"R or MATLAB's h5write, give it as {self.A.label}.T."
            )
        elif rows not in self.y.shape and width in self.y.shape:
            self.A = self.A.transposed()
            if not self.y.orientation_known:
                self.y = self.y.transposed()
            self.notes.append(
                f"{self.A.label} is taken as stored by columns, as Julia, R and MATLAB write HDF5, because "
                "only then does y fit it."
            )
            for contents in self.files:
                for each in contents.arrays.values():
                    if not each.orientation_known:
                        contents.add(each.transposed())

    def misfit(self, y: Stored, shape: tuple[int, ...]) -> InputError:
        advice = ""
        if shape[1] in y.shape:
            advice = f". If A is stored transposed, give it as {self.A.path}:{self.A.name}.T"
        elif not names.is_vector(y) and shape[0] in y.shape:
            advice = f". If y is stored transposed, give it as {y.path}:{y.name}.T"
        return InputError(
            f"A has {shape[0]:,} rows ({self.A.label}, {describe(shape)}), but y has shape "
            f"{describe(y.shape)} ({y.label}){advice}"
        )

    def truth(self, shape: tuple[int, ...]) -> Array | None:
        """The true x, if there is one of that shape. It is only for reporting, so a bad one is left out."""
        stored = names.find_truth(self.files, self.A, self.y, shape)
        if stored is None:
            return None
        try:
            x = read_vectors(stored, shape[0])
        except InputError as error:
            self.notes.append(f"No error against the true x is reported, since {error}.")
            return None
        self.notes.append(f"The true x is {stored.label}; it is used only to report the error.")
        return x


def read_vectors(stored: Stored, rows: int) -> Array:
    """Dense floating-point values of shape (n,), or (n, K) for K > 1. `rows` decides what 1 x n means."""
    if len(stored.shape) > 2:
        raise InputError(
            f"{stored.label} has shape {describe(stored.shape)}, and must be a vector or a matrix"
        )
    array = stored.whole()
    if stored.sparse:
        memory.require(8 * math.prod(stored.shape), stored.label)
        array = array.toarray()
    if names.is_vector(stored) and not (rows == 1 and array.ndim == 2 and array.shape[0] == 1 < array.size):
        array = array.reshape(-1)
    check_finite(array, stored.label)
    return np.ascontiguousarray(array, floating(array.dtype))


def floating(dtype: np.dtype) -> np.dtype:
    """Single precision stays single. Everything else becomes double."""
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)
