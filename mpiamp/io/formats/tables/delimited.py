"""CSV, TSV and whitespace tables. The csv module cuts them into cells, and NumPy converts those."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.tables.cells import (
    DROP_ADVICE,
    Mark,
    decimal_mark,
    fault_in,
    is_word,
    value,
)
from mpiamp.io.formats.tables.keyed import find_keyed_shape
from mpiamp.io.formats.tables.lines import SEPARATORS, Row, find_separator, is_comment, lines_of, rows_of
from mpiamp.io.formats.tables.shape import SAMPLE_COLUMNS, find_shape
from mpiamp.io.formats.tables.table import Record, Sheets, Table, TableOptions, Texts
from mpiamp.io.formats.text import decoded
from mpiamp.labels import folded

TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
STATISTICS = {"sd", "std", "stdev", "std dev", "median", "min", "max", "count"}
"""These could be names too, so they are left out only below a row of totals."""

LEAST_BULK_BYTES, LEAST_BULK_LINES = 2 << 20, 10_000
"""A smaller table is read row by row sooner than Arrow is imported."""


def read_table(path: str) -> Sheets:
    return {"": partial(_open, path)}


def _open(path: str, options: TableOptions) -> Table:
    text, encoding = decoded(path, options.encoding)
    if "\0" in text:
        raise InputError(
            f"{path} is in no format that mpiamp reads. If it is a table, name its --encoding, or save it "
            "as UTF-8 CSV"
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    with _cutting(path):
        table = TextTable(path, "", text, None, options)
    if not encoding.startswith("utf") and options.encoding is None:
        table.remarks.append(f"the text is taken as {encoding} (--encoding names another code)")
    return table


@contextmanager
def _cutting(label: str) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{label} is no table, or a quotation mark is not closed: {error}") from error


class TextTable(Table):
    """Its text ends lines with a line feed alone."""

    heeds: tuple[str, ...] = ("drop", "header", "encoding")
    line = "line"
    """What the user's program calls one."""

    def __init__(
        self, path: str, sheet: str, text: str, separator: str | None, options: TableOptions
    ) -> None:
        label = f"{path}:{sheet}" if sheet else path
        if options.keys is None:
            separator = separator or find_separator(text, path)
            shape = find_shape(text, separator, label, options.header)
        else:
            separator, shape = find_keyed_shape(text, separator or SEPARATORS, label, options.keys)
        self._text, self._separator, self._shape = text, separator, shape
        super().__init__(path, sheet, shape.width, shape.headers, shape.labels)
        self._start = sum(map(len, islice(lines_of(text), shape.first_line - 1)))
        self._stop = self._end_of_data()
        # Semicolons between cells go with decimal commas, and anything else with decimal points.
        self._usual_mark: Mark = "," if separator == ";" and self.width > 1 else "."
        self._report_shape()

    def _report_shape(self) -> None:
        shape, lines = self._shape, self._shape.header_lines
        if len(lines) > 1:
            header = f"{self.line}s {lines[0]} to {lines[-1]} are the header"
        else:
            header = f"{self.line} {lines[0]} is the header" if lines else "it has no header"
        if shape.numeric_header:
            self.remarks.append(f"{header}, though numbers are among the names (see --header)")
        else:
            self.facts.append(header)
        if shape.skipped:
            self.remarks.append(f"the data start at {self.line} {shape.first_line}, below other text")

    def _end_of_data(self) -> int:
        """Where the last row of data ends, above empty rows and totals."""
        text, stop, end, totals = self._text, len(self._text), None, None
        labels = Counter(name for row in self._shape.sample for name in self._names_of(row))
        while (start := text.rfind("\n", 0, stop - 1) + 1) > self._start:
            if row := next(rows_of([text[start:stop]], self._separator), None):
                end, names = end or stop, self._names_of(row[1])
                # A class may be called "average" too.
                if not {name for name in names if labels[name] < 2} & (TOTALS | STATISTICS):
                    break
                totals = start if names & TOTALS else totals
            stop = start
        if totals is None:
            return end or stop
        number, below = text.count("\n", 0, totals) + 1, text[totals:end].rstrip().count("\n")
        several = f", with the {below} below it" * bool(below)
        self.remarks.append(f"{self.line} {number} holds totals and is left out{several}")
        return totals

    def _names_of(self, cells: list[str]) -> set[str]:
        return {folded(cells[at]).rstrip(":") for at in {0, *self.labels} if at < len(cells)}

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        found, comments = None, 0
        if any(self._text.find(sign, self._start) >= 0 for sign in "#%"):
            comments = sum(map(is_comment, lines_of(self._text, self._start)))
        if self._stop - self._start > LEAST_BULK_BYTES or self._text.count("\n") > LEAST_BULK_LINES:
            from mpiamp.io.formats.tables.bulk import read_plain

            some = numeric[:: len(numeric) // SAMPLE_COLUMNS + 1]
            cells = (row[at] for row in self._shape.sample for at in some if at < len(row))
            mark = decimal_mark(cells)[0] or self._usual_mark
            data, part = self._text, slice(self._start, self._stop)
            if comments:
                part = slice(0, len(data := "".join(self._lines())))
            found = read_plain(data, part, self._separator, mark, self.width, numeric, text)
        if found is None:
            mark = self.mark_of(row[column] for _, row in self._rows() for column in numeric)
            found = self._row_by_row(numeric, text, mark)
        if comments:
            self.remarks.append(f"lines that start with # or % are left out ({comments} among the data)")
        if mark == "," and self._text.find(",", self._start) >= 0:
            self.facts.append("commas are decimal marks")
        return found

    def _lines(self) -> Iterator[str]:
        return ("\n" if is_comment(line) else line for line in lines_of(self._text, self._start, self._stop))

    def _cut(self) -> Iterator[Row]:
        """The rows of data, without a remark after their last cell."""
        quoted = '"' in self._text
        with _cutting(self.label):
            for count, cells in rows_of(self._lines(), self._separator):
                number = self._shape.first_line - 1 + count
                if quoted and any(self._holds_row(cell) for cell in cells if "\n" in cell):
                    raise InputError(f"{self._at(number)} has a quotation mark that is not closed")
                yield number, cells[: self.width] if is_comment("".join(cells[self.width :])) else cells

    def _holds_row(self, cell: str) -> bool:
        return any(line.count(self._separator) >= self.width - 1 for line in cell.splitlines()[1:])

    def records(self) -> Iterator[Record]:
        for number, cells in self._cut():
            # Between spaces, an empty cell leaves no trace of its place.
            padding = [""] * (self.width - len(cells)) * (self._separator != " ")
            yield self._at(number), [*map(str.strip, cells), *padding]

    def _rows(self) -> Iterator[Row]:
        """With one cell for each column."""
        for number, cells in self._cut():
            if len(cells) > self.width:
                raise InputError(f"{self._at(number)} has {len(cells)} cells, and the table {self.width}")
            if len(cells) == 1 < self.width and is_word(cells[0]):
                raise InputError(f"{self._at(number)}: {cells[0][:40]!r} is no row of the table")
            yield number, cells + [""] * (self.width - len(cells))

    def _row_by_row(self, numeric: list[int], text: list[int], mark: Mark) -> tuple[Array, Texts]:
        rows: list[Array] = []
        texts: Texts = {column: [] for column in text}
        for number, cells in self._rows():
            for column, each in texts.items():
                each.append(cells[column].strip())
            rows.append(self._convert(number, numeric, [cells[column] for column in numeric], mark))
        return np.array(rows), texts

    def mark_of(self, cells: Iterable[str], others: Iterable[str] = ()) -> Mark:
        if self._text.find(",", self._start) < 0 and self._usual_mark == ".":
            return "."
        if self._separator == "," and '"' not in self._text:
            return "."
        mark, doubtful = decimal_mark(cells)
        if doubtful is None or (mark := decimal_mark(others)[0]):
            return mark or "."
        if self._usual_mark in doubtful:
            return self._usual_mark
        place = next(place for place, row in self.records() if doubtful.strip() in row)
        raise InputError(
            f"{place}: {doubtful!r} could have a decimal mark or a thousands separator. "
            "Save the table without thousands separators, or with another number of decimals"
        )

    def _convert(self, number: int, columns: list[int], cells: list[str], mark: Mark) -> Array:
        joined = "\0".join(cells)
        if ("," if mark == "." else ".") not in joined and "_" not in joined:
            with suppress(ValueError):
                row = np.array(joined.replace(",", ".").split("\0"), float)
                if np.isfinite(row).all():
                    return row
        values = [value(cell, mark) for cell in cells]
        for column, cell, each in zip(columns, cells, values, strict=True):
            if each is None or not np.isfinite(each):
                advice = DROP_ADVICE * (len(columns) > 1)
                if number == self._shape.first_line and 2 * sum(map(is_word, cells)) > len(cells):
                    advice = f". If the {self.line} belongs to the header, give --header {number}"
                raise InputError(
                    f"{self._at(number)}, {self.describe(column)}: {fault_in(cell, mark)}{advice}"
                )
        return np.array(values)

    def _at(self, number: int) -> str:
        return f"{self.label}, {self.line} {number}"
