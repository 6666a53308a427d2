"""CSV, TSV and whitespace tables. The csv module cuts them into cells, and NumPy converts those."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from charset_normalizer import from_bytes

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.naming import folded
from mpiamp.io.formats.stored import Loaded
from mpiamp.io.formats.tables.cells import Mark, decimal_mark, is_missing, is_word, value
from mpiamp.io.formats.tables.shape import Row, TableShape, find_shape, is_comment, rows_of
from mpiamp.io.formats.text import unpacked

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
DRESSED_NUMBER = re.compile(r"\W*\d+([.,]\d{3})*([.,]\d+)?(\W*|\s+[^\W\d]{1,3}\W*)")
"""Like 12%, $3.50 or 5 kg: a column of these is data that we cannot read, and no names of rows."""


def read_table(contents: Contents) -> None:
    path = contents.path
    lines = _lines(path)
    try:
        shape = find_shape(lines, path)
        table = _Table(path, lines, shape)
        matrix = table.numbers()
    except csv.Error as error:
        raise InputError(
            f"{path} is no table, or has a quotation mark that is not closed: {error}"
        ) from error
    stored = Loaded.of(path, "", matrix)
    if shape.header is not None:
        stored.column_names = [shape.header[1][column] for column in table.columns]
    if shape.labels:
        stored.row_names = table.texts[shape.labels[0]]
    contents.add(stored)
    contents.is_table = True
    contents.notes.append(table.summary())


def _lines(path: str) -> list[str]:
    # The library judges and ranks text as prose, which columns of digits and signs are not.
    readings = from_bytes(unpacked(path), cp_isolation=ENCODINGS, threshold=np.inf)
    found = min(readings, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if found is None or "\0" in str(found):
        raise InputError(f"{path} is in no format that mpiamp reads. If it is a table, save it as UTF-8 CSV")
    return str(found).splitlines(keepends=True)


class _Table:
    def __init__(self, path: str, lines: list[str], shape: TableShape) -> None:
        self.path, self.lines, self.shape = path, lines, shape
        self.width = shape.width if shape.header is None else len(shape.header[1])
        self.columns = [column for column in range(self.width) if column not in shape.labels]
        self.texts: dict[int, list[str]] = {column: [] for column in shape.labels}
        self.totals_line: int | None = None
        self.mark = self._mark()

    def numbers(self) -> Array:
        if not self.shape.labels and self.mark == ".":
            # NumPy is several times faster on bare numbers, but would not say where a fault lies.
            with suppress(ValueError):
                separator = self.shape.separator.strip(" ") or None
                data = self.lines[self.shape.first_line - 1 :]
                matrix = np.loadtxt(data, delimiter=separator, comments=None, ndmin=2)
                if matrix.shape[1] == self.width and np.isfinite(matrix).all():
                    return matrix
        return self._row_by_row()

    def _row_by_row(self) -> Array:
        rows: list[Array] = []
        for number, cells in self._data():
            if len(cells) > self.width:
                raise InputError(
                    f"{self.path}, line {number} has {len(cells)} cells, and the table {self.width}"
                )
            if len(cells) == 1 < self.width and is_word(cells[0]):
                raise InputError(f"{self.path}, line {number}: {cells[0][:40]!r} is no row of the table")
            cells += [""] * (self.width - len(cells))
            for column in reversed(self.shape.labels):
                self.texts[column].append(cells.pop(column).strip())
            rows.append(self._convert(number, cells))
        if len(rows) > 1 and any(folded(each[-1]).rstrip(":") in TOTALS for each in self.texts.values()):
            self.totals_line = number
            del rows[-1]
            for each in self.texts.values():
                del each[-1]
        for column in self.texts:
            self._check_text(column)
        return np.array(rows)

    def summary(self) -> str:
        shape = self.shape
        parts = ["it has no header" if shape.header is None else f"line {shape.header[0]} is the header"]
        if shape.skipped:
            parts.append(f"the data start at line {shape.first_line}, below other text")
        if comments := sum(map(is_comment, self.lines[shape.first_line :])):
            parts.append(f"lines that start with # or % are left out ({comments} among the data)")
        if self.mark == ",":
            parts.append("commas are decimal marks")
        parts += [f"{self._name(column)} holds labels and is left out" for column in shape.labels]
        if self.totals_line is not None:
            parts.append(f"line {self.totals_line} holds totals and is left out")
        return f"In {self.path}, {'; '.join(parts)}."

    def _data(self) -> Iterator[Row]:
        first, width = self.shape.first_line, self.shape.width
        lines = ("" if at < first or is_comment(line) else line for at, line in enumerate(self.lines, 1))
        for number, cells in rows_of(lines, self.shape.separator):
            if len(cells) > width and is_comment(cells[width]):
                del cells[width:]
            yield number, cells

    def _mark(self) -> Mark:
        semicolons = self.shape.separator == ";" and self.shape.width > 1
        signs = ",." if semicolons else ","
        if not any(sign in line for line in self.lines[self.shape.first_line - 1 :] for sign in signs):
            return "."
        if self.shape.separator == "," and not any('"' in line for line in self.lines):
            return "."
        labels = self.shape.labels
        cells = (cell for _, row in self._data() for column, cell in enumerate(row) if column not in labels)
        mark, doubtful = decimal_mark(cells)
        if mark is not None or doubtful is None:
            return mark or "."
        # Semicolons between cells go with decimal commas, and anything else with decimal points.
        if ("," if semicolons else ".") in doubtful:
            return "," if semicolons else "."
        number = next(number for number, row in self._data() if doubtful in row)
        raise InputError(
            f"{self.path}, line {number}: {doubtful!r} could have a decimal mark or a thousands separator. "
            "Save the table without thousands separators, or with another number of decimals"
        )

    def _convert(self, number: int, cells: list[str]) -> Array:
        joined = "\0".join(cells)
        if ("," if self.mark == "." else ".") not in joined and "_" not in joined:
            with suppress(ValueError):
                row = np.array(joined.replace(",", ".").split("\0"), float)
                if np.isfinite(row).all():
                    return row
        values = [value(cell, self.mark) for cell in cells]
        for column, cell, each in zip(self.columns, cells, values, strict=True):
            if each is None or not np.isfinite(each):
                raise InputError(f"{self.path}, line {number}, {self._name(column)}: {self._fault(cell)}")
        return np.array(values)

    def _fault(self, cell: str) -> str:
        shown = repr(cell.strip()[:40])
        if is_missing(cell):
            return "the value is missing" + (f" ({shown})" if cell.strip() else "")
        if value(cell, self.mark) is not None:
            return f"{shown} is not a finite number"
        if value(cell, "," if self.mark == "." else ".") is not None:
            return f"{shown} does not use the decimal mark {self.mark!r} of the other cells"
        return f"{shown} is not a number"

    def _check_text(self, column: int) -> None:
        """Names and remarks may be left out, but a measured column may not."""
        cells = [cell for cell in self.texts[column] if cell]
        header = self.shape.header
        if column == 0 and header is not None and not header[1][0]:
            return
        where = f"{self.path}, {self._name(column)}"
        if not cells and header is not None and header[1][column]:
            raise InputError(f"{where}: every value is missing")
        if cells and all(DRESSED_NUMBER.fullmatch(cell) and not cell.isdigit() for cell in cells):
            raise InputError(
                f"{where}: {cells[0]!r} is not a number. Save the column without its sign or unit"
            )
        if 1 < len(kinds := set(cells)) <= len(cells) / 2:
            raise InputError(
                f"{where} holds categories, such as {min(kinds)!r} and {max(kinds)!r}, and not numbers. "
                "Code them as numbers, or remove the column"
            )

    def _name(self, column: int) -> str:
        header = self.shape.header
        return f"column {column + 1}" + (f" ({header[1][column]})" if header and header[1][column] else "")
