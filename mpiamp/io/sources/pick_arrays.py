"""From the sources that the user typed to the arrays that one rank will read. Nothing here is collective."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiamp import labels
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.opening import open_file, split_source
from mpiamp.io.formats.stored import Stored, check_finite, describe
from mpiamp.io.formats.tables.table import Table, TableOptions, Transposed
from mpiamp.io.sources import names
from mpiamp.io.sources.row_names import check_row_names, check_unnamed_ids
from mpiamp.machine import memory
from mpiamp.result import Split


class Found(NamedTuple):
    """A problem, but for the entries of its A. y and x are whole, except the one that shards divide."""

    shape: tuple[int, int]
    y: Array | None
    x: Array | None
    column_names: list[str] | None
    forced_split: Split | None = None
    """Set by shards."""


class Selection(ExitStack):
    """A, and y unless the files lack it. Leaving it closes the files.

    `beside` are the sources of weights and the like, by role. The columns that they name leave A and y.
    """

    def __init__(self, options: TableOptions, beside: Mapping[str, str]) -> None:
        super().__init__()
        self.files: list[Contents] = []
        self.notes: list[str] = []
        self.y: Stored | None = None
        self._options, self._beside = options, beside
        self._tables: list[Table] = []
        self._to_drop = list(options.drop)
        """Names that no table has had so far."""

    def _open(self, path: str) -> Contents:
        for contents in self.files:
            if os.path.exists(path) and os.path.samefile(contents.path, path):
                return contents
        self.files.append(self.enter_context(open_file(path)))
        return self.files[-1]

    def choose(self, a_source: str, y_source: str | None, target: str | None) -> None:
        a_path, a_name = split_source(a_source)
        y_path, y_name = (a_path, None) if y_source is None else split_source(y_source)
        a_file, y_file = self._open(a_path), self._open(y_path)
        (a_sheet, a_name), (y_sheet, y_name) = a_file.sheet(a_name), y_file.sheet(y_name)
        if target is not None and y_name is not None:
            raise InputError(f"y is named twice: by {y_source} and by --target {target}")
        y_name = y_name if target is None else target
        table = self._a_table(a_file, a_sheet, a_name) if a_file.tables else None
        if table is not None and y_file is a_file and y_sheet in (None, table.sheet):
            self._check_options()
            y_name = table.usual_target() if y_name is None else y_name
            self.A, self.y = (table.matrix(), None) if y_name is None else table.split(y_name)
        else:
            if table is not None:
                self.A = table.matrix()
            else:
                self.A = names.find_matrix(a_file) if a_name is None else a_file.named(a_name)
            names.check_matrix(self.A)
            self.y = self._y_in_table(y_file, y_sheet, y_name) if y_file.tables else self._y(y_file, y_name)
            self._check_options()
        self.notes += [table.summary() for table in self._tables]
        self.notes += [] if a_file.tables else self.A.inspect()
        if self.y is not None:
            self.notes += [] if y_file.tables else self.y.inspect()
            self.notes += check_row_names(self.A, self.y)
            self.notes += [f"In {self.y.label}, {labels.coding(self.y.classes)}"] if self.y.classes else []

    def _a_table(self, contents: Contents, sheet: str | None, name: str | None) -> Table:
        table = contents.table(sheet, self._options)
        if name not in (None, ".T"):
            raise InputError(f"A must be a whole table, and {contents.path} has no sheet {name!r}")
        self._tables.append(table)
        self._to_drop = table.drop(self._to_drop)
        self._a_columns = Transposed(table) if name else table
        self._set_aside(contents, table)
        return self._a_columns

    def _set_aside(self, contents: Contents, table: Table) -> None:
        for role, source in self._beside.items():
            path, name = split_source(source)
            if name and os.path.exists(path) and os.path.samefile(path, contents.path):
                sheet, columns = contents.sheet(name)
                if columns and sheet in (None, table.sheet):
                    table.drop(table.listed(columns), f"taken as {role}")

    def _y(self, contents: Contents, name: str | None) -> Stored | None:
        y = names.find_measurements(contents, self.A) if name is None else contents.named(name)
        if y is None and contents is not self.files[0]:
            raise contents.refusal("no array is named y or b")
        return y

    def _y_in_table(self, contents: Contents, sheet: str | None, name: str | None) -> Stored:
        """--header is meant for A's table. It holds for y's too, unless y fits A without it."""

        def read(options: TableOptions) -> tuple[Table, Stored]:
            table = contents.table(sheet, options)
            table.drop(each for each in options.drop if each in self._to_drop or table.has(each))
            self._set_aside(contents, table)
            return table, table.measurements(table.usual_target() if name is None else name)

        found = None
        if self._tables and self._options.header is not None:
            with suppress(InputError):
                found = read(replace(self._options, header=None))
        try:
            table, y = found if found and self.A.shape[0] in found[1].shape else read(self._options)
        except InputError as error:
            # Classes in words may be all that the table holds, and its rows are then told by them.
            with suppress(InputError):
                found = read(replace(self._options, keys=frozenset()))
            if not (found and found[1].classes):
                raise error
            table, y = found
        check_unnamed_ids(y)
        self._tables.append(table)
        self._to_drop = table.drop(self._to_drop)
        return y

    def _check_options(self) -> None:
        self._options.check_use(self._tables)
        for name in self._to_drop:
            raise self._tables[0].lacks(name)

    def no_measurements(self) -> InputError:
        if self.files[0].tables:
            return InputError(
                f"{self.A.label}: which column is y? Name it with --target, or give y as a second file. "
                f"{self._a_columns.choices()}"
            )
        return self.files[0].refusal("no array is named y or b. Give y as a second source")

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

    def whole_problem(self) -> Found:
        """If the files are no shards."""
        self.orient()
        A, stored = self.A, self.y
        rows, columns = A.shape
        if stored is None:
            return Found((rows, columns), None, None, A.column_names)
        # A picture or a sinogram is read row by row, unless MATLAB's order may be meant.
        by_rows = stored.orientation_known and not stored.path.endswith(".mat")
        is_picture = by_rows and math.prod(stored.shape) == rows > 1
        if not (is_picture or rows in (stored.shape or (1,))):
            raise self._misfit(stored)
        y = read_vectors(stored, rows)
        if len(y := y.ravel() if is_picture else y) != rows:
            raise self._misfit(stored)
        self.notes.append(
            f"A is {A.label} ({describe(A.shape)}) and y is {stored.label} ({describe(stored.shape)})."
        )
        return Found((rows, columns), y, self.truth((columns, *y.shape[1:])), A.column_names)

    def _misfit(self, y: Stored) -> InputError:
        shape, advice = self.A.shape, ""
        if shape[1] in y.shape:
            advice = f". If A is stored transposed, give it as {self.A.path}:{self.A.name}.T"
        elif not names.is_vector(y) and shape[0] in y.shape:
            advice = f". If y is stored transposed, give it as {y.path}:{y.name}.T"
        elif self._tables and y.shape and abs(y.shape[0] - shape[0]) <= 2:
            advice = ". If a header was taken for data, or the reverse, give --header"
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
