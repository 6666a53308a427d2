"""Parquet, through Arrow. The file states its names and types, so no header is looked for."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.naming import naturally
from mpiamp.io.formats.tables.cells import DROP_ADVICE, fault_in, is_number, value
from mpiamp.io.formats.tables.header import column_names
from mpiamp.io.formats.tables.labels import named_labels
from mpiamp.io.formats.tables.lines import SAMPLE_ROWS
from mpiamp.io.formats.tables.table import Record, Sheets, Table, TableOptions, Texts
from mpiamp.machine import memory

PERIODS = {"Y": "12M", "A": "12M", "Q": "3M", "M": "M", "W": "7D", "D": "D", "B": "D", "h": "60m", "m": "m"}
"""NumPy's unit of time for each first letter of pandas' frequencies."""
RANGE_MARK = {b"mpiamp": b"range index"}
"""Of the column that is made from a pandas RangeIndex, which the file holds as three numbers."""


def read_parquet(path: str) -> Sheets:
    return {"": partial(Columns, path)}


class Columns(Table):
    def __init__(self, path: str, _: TableOptions) -> None:
        parts = [_part(each, os.path.relpath(each, path)) for each in _parts(path)]
        for part in parts:
            if odd := set(part.column_names) ^ set(parts[0].column_names):
                raise InputError(
                    f"the parts of {path} are no one table: only some have the column {min(odd)!r}"
                )
        table = pa.concat_tables(parts, promote_options="permissive") if parts[1:] else parts[0]
        if not table.num_rows:
            raise InputError(f"{path} has no rows")
        about = parts[0].schema.pandas_metadata or {}
        # pandas stores its index last, and writes it first in a CSV file.
        index = [at for at, name in enumerate(table.column_names) if name in about.get("index_columns", ())]
        table = table.select([*index, *(at for at in range(table.num_columns) if at not in index)])
        self._columns = [
            each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each
            for each in table.columns
        ]
        headers = _headers(table.column_names, len(about.get("column_indexes", ())))
        labels = {at for at in range(len(self._columns)) if at < len(index) or not self._holds_numbers(at)}
        labels.update(named_labels(headers[0], partial(self._cells, count=SAMPLE_ROWS)))
        if table.field(-1).metadata == RANGE_MARK:
            self._implicit_index = table.num_columns - 1
            labels.add(self._implicit_index)
        super().__init__(path, "", len(self._columns), headers, sorted(labels))
        self.facts.append("the columns have names")

    def records(self) -> Iterator[Record]:
        rows = zip(*map(self._cells, range(self.width)), strict=True)
        return ((f"{self.label}, row {number}", list(row)) for number, row in enumerate(rows, 1))

    def _holds_numbers(self, column: int) -> bool:
        """Numbers that were saved as text count, as they do in a CSV file."""
        kind = self._columns[column].type
        if pa.types.is_nested(kind) or pa.types.is_null(kind) or _is_numeric(kind):
            return True
        return 2 * sum(map(is_number, cells := self._cells(column, SAMPLE_ROWS))) > len(cells)

    def _cells(self, column: int, count: int | None = None) -> list[str]:
        values = self._columns[column][:count]
        values = values.cast(pa.string()) if pa.types.is_timestamp(values.type) else values
        return ["" if each is None else str(each).strip() for each in values.to_pylist()]

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        single = all(self._columns[column].type == pa.float32() for column in numeric)
        matrix = np.empty((len(self._columns[0]), len(numeric)), np.float32 if single else np.float64, "F")
        for at, column in enumerate(numeric):
            matrix[:, at] = self._numbers(column)
            for row in np.flatnonzero(~np.isfinite(matrix[:, at])):
                fault = fault_in(self._cells(column)[row], ".")
                raise InputError(
                    f"{self.label}, row {row + 1}, {self.describe(column)}: {fault}{DROP_ADVICE}"
                )
        return matrix, {column: self._cells(column) for column in text}

    def _numbers(self, column: int) -> Any:
        """NaN where there is none."""
        values = self._columns[column]
        if _is_numeric(values.type):
            whole = pa.record_batch([values.cast(pa.float64(), safe=False).combine_chunks()], ["values"])
            return whole.to_tensor(null_to_nan=True).to_numpy()[:, 0]
        numbers = (value(cell, ".") for cell in self._cells(column))
        return [each if isinstance(each, float) else np.nan for each in numbers]


def _parts(path: str) -> list[str]:
    """The file, or those in the folder. The names of Spark's and Dask's own records start with _ or a dot."""
    parts = []
    for each in Path(path).rglob("*"):
        if each.is_file() and not any(name.startswith(("_", ".")) for name in each.relative_to(path).parts):
            if each.suffix not in (".parquet", ".parq", ".pq"):
                raise InputError(f"cannot read {path}: it is a folder, and {each} is no Parquet part")
            parts.append(str(each))
    if os.path.isdir(path) and not parts:
        raise InputError(f"cannot read {path}: it is a folder, and holds no Parquet part")
    return sorted(parts, key=naturally) or [path]


def _part(path: str, name: str) -> Any:
    """One file, with its periods as dates, and the columns that its folders or its metadata stand for."""
    with pa.OSFile(path) as stream:
        file = ParquetFile(stream, page_checksum_verification=True)
        memory.require(16 * file.metadata.num_rows * file.metadata.num_columns, path)
        table = file.read(use_threads=False)
    about = table.schema.pandas_metadata or {}
    for column in about.get("columns", ()):
        kind, at = str(column.get("numpy_type")), table.schema.get_field_index(str(column.get("field_name")))
        if kind.startswith("period[") and at >= 0:
            periods = table.column(at).cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
            unit = PERIODS.get(kind.removeprefix("period[").lstrip("0123456789")[0], "s")
            dates = np.datetime_as_string(periods.view(f"M8[{unit}]"))
            table = table.set_column(at, table.column_names[at], pa.array(dates.tolist()))
    for key, _, level in (folder.partition("=") for folder in Path(name).parent.parts):
        if level and key not in table.column_names:
            table = table.append_column(key, pa.repeat(level, len(table)))
    for index in filter(lambda each: isinstance(each, dict), about.get("index_columns", ())):
        if len(rows := np.arange(index["start"], index["stop"], index["step"])) == len(table):
            name = "" if index["name"] in (None, *table.column_names) else str(index["name"])
            table = table.append_column(pa.field(name, pa.int64(), metadata=RANGE_MARK), pa.array(rows))
    return table


def _is_numeric(kind: Any) -> bool:
    return any(test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean))


def _headers(names: list[str], levels: int) -> list[list[str]]:
    """pandas writes a name of several levels as the text of a tuple."""

    def parts(name: str) -> list[str]:
        with suppress(ValueError, SyntaxError):
            if isinstance(found := ast.literal_eval(name), tuple) and len(found) == levels:
                return list(map(str, found))
        return [""] * (levels - 1) + [name]

    rows = zip(*map(parts, names), strict=True) if levels > 1 else [names]
    return column_names([list(row) for row in rows], len(names))
