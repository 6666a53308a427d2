"""Where a table lies in its text: the header, the first row of data, the columns of labels."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from mpiamp.errors import InputError
from mpiamp.io.formats.tables.cells import are_distinct_counts, is_missing, is_number, is_word
from mpiamp.io.formats.tables.header import column_names, is_units, judge
from mpiamp.io.formats.tables.labels import is_label_name, named_labels
from mpiamp.io.formats.tables.lines import COMMENTS, SAMPLE_ROWS, Row, is_comment, lines_of, rows_of
from mpiamp.io.formats.tables.table import NoTable

LEAST_ROWS, SAMPLE_BYTES, SAMPLE_COLUMNS = 12, 1 << 20, 30
"""Enough to judge a table. Looking at every cell of a wide one would take longer than reading it."""

MOST_HEADER_ROWS = 4


@dataclass(frozen=True)
class TableShape:
    headers: list[list[str]]
    """As `column_names` gives them, or none."""
    header_lines: list[int]
    numeric_header: bool
    """Whether a row that could pass for data was found to be a header."""
    first_line: int
    width: int
    labels: list[int]
    """The columns that name rows, hold other text, or are empty and have no name."""
    skipped: int
    """Lines with content above the data, other than the header."""
    sample: list[list[str]]
    """The first rows of data."""


def find_shape(text: str, separator: str, path: str, above_data: int | None) -> TableShape:
    """`above_data` is the number of lines above the data, if the user has said so."""
    lines = _first_lines(text, above_data or 0)
    rows = list(rows_of(("" if is_comment(line) else line for line in lines), separator))
    full = _full_rows([row for row in rows if row[0] > (above_data or 0)])
    if not full:
        below = f" below line {above_data}" if above_data else ", and is in no other format that mpiamp reads"
        raise NoTable(f"{path} has no rows of numbers{below}")
    search = _Search(lines, separator, rows, full)
    if above_data is None:
        search.find_header(path)
    else:
        search.take_header(above_data)
    return search.shape()


def _first_lines(text: str, above_data: int) -> list[str]:
    lines, count, size = [], 0, 0
    for line in lines_of(text):
        lines.append(line)
        if len(lines) > above_data and re.search(r"\w", line) and not is_comment(line):
            count, size = count + 1, size + len(line)
        if count >= (LEAST_ROWS if size > SAMPLE_BYTES else SAMPLE_ROWS):
            break
    return lines


def _full_rows(rows: list[Row]) -> list[Row]:
    """The rows of numbers whose last number is in the usual column."""
    ends = (cells[:SAMPLE_COLUMNS] + cells[SAMPLE_COLUMNS:][-SAMPLE_COLUMNS:] for _, cells in rows)
    counts = [sum(map(is_number, cells)) for cells in ends]
    numeric = [row for row, count in zip(rows, counts, strict=True) if 0 < 2 * count >= max(counts)]
    lasts = [next(at for at in range(len(cells), 0, -1) if is_number(cells[at - 1])) for _, cells in numeric]
    usual = max(Counter(lasts).items(), key=lambda each: each[::-1], default=(0, 0))[0]
    # The last name of a header may be a word.
    return [row for row, last in zip(numeric, lasts, strict=True) if len(row[1]) >= usual >= last]


class _Search:
    """Sorts the first rows into titles, header and data."""

    def __init__(self, lines: list[str], separator: str, rows: list[Row], full: list[Row]) -> None:
        self.lines, self.separator, self.rows = lines, separator, rows
        self.width = max(Counter(len(cells) for _, cells in full).items(), key=lambda each: each[::-1])[0]
        self.full = [(number, _padded(cells, self.width)) for number, cells in full]
        self.labels = self._text_columns(self.width)
        self.header: list[Row] = []
        self.numeric_header = False
        self.first_line = 0

    def find_header(self, path: str) -> None:
        self.header = self._named_rows([row for row in self.rows if row[0] < self.full[0][0]])
        while len(self.full) > 1 and len(self.header) < MOST_HEADER_ROWS:
            (number, cells), body = self.full[0], [cells for _, cells in self.full[1:]]
            verdict = judge(cells[: self.width], body, self.labels, self._all_named())
            if verdict == "doubtful":
                raise InputError(
                    f"{path}, line {number} could be a header of numbers or a row of data. Give --header "
                    f"{number} if it is a header, and --header {number - 1} if not"
                )
            if verdict == "data":
                break
            self.header = [*(self.header or self._groups_above(number)), self.full.pop(0)]
            self.numeric_header = True
        if self.header:
            self._start_below(self.header[-1][0])
        else:
            first = self.full[0][0]
            data = (at for at, cells in self.rows if at == first or self._is_damaged_data(cells))
            self.first_line = next(data)
            self.header = self._commented_header()

    def take_header(self, above_data: int) -> None:
        above = [row for row in self.rows if row[0] <= above_data]
        below = [row for row in self.rows if above_data < row[0] < self.full[0][0]] if above_data else []
        # A row without a number cannot be data, so a title that the user did not count does no harm.
        for row in below:
            if any(map(is_number, row[1])) or self._is_damaged_data(row[1]):
                break
            above.append(row)
        wide = [row for row in above if 2 * sum(map(bool, row[1])) >= self.width - len(self.labels)]
        wide = [row for row in wide if len(row[1]) > 1 or self.width <= 2]
        self.header = self._named_rows(above)
        if not self.header and wide:
            self.header = self._groups_above(wide[0][0])
        self.header += [self._aligned(row) for row in wide if not self.header or row[0] > self.header[-1][0]]
        self.first_line = next(at for at, _ in self.rows if at > max([above_data, *(at for at, _ in above)]))
        if not self.header and above_data:
            self.header = self._commented_header()

    def shape(self) -> TableShape:
        # Without a header, remarks beside some of the rows make the table wider.
        remarks = [row for row in self.full if not is_comment("".join(row[1][self.width :]))]
        width = max([self.width, *(len(cells) for _, cells in self.header[-1:] or remarks)])
        headers = column_names([cells for _, cells in self.header], width) if self.header else []
        labels = sorted({*self._text_columns(width), *self._other_labels(headers, width)})
        lines, first = [number for number, _ in self.header], self.first_line
        skipped = sum(number < first and number not in lines for number, _ in self.rows)
        sample = [cells for number, cells in self.rows if number >= first]
        return TableShape(headers, lines, self.numeric_header, first, width, labels, skipped, sample)

    def _other_labels(self, headers: list[list[str]], width: int) -> list[int]:
        """Columns that are left out though they hold no words: empty ones, and those that number the rows."""
        top = _padded(self.full[0][1], width)
        empty = [at for at in range(width) if not top[at].strip() and not any(self._cells(at))]
        if not headers:
            return empty
        names, first = headers[0], next(at for at in range(width) if at not in empty)
        # An empty column that is named like data is kept, so that it is reported.
        labels = [at for at in empty if is_label_name(names[at])] + named_labels(names, self._cells, first)
        # The name of pandas' index is blank, though a row above may name the axis of the columns there.
        naming = [cells for _, cells in self.header if not is_units(cells, self.header[0][1])]
        blank = any(not _padded(cells, width)[first].strip() for cells in naming[-1:])
        is_index = blank and width - first > 1 and are_distinct_counts(self._cells(first))
        return labels + [first] * is_index

    def _cells(self, column: int) -> list[str]:
        return [cells[column].strip() if column < len(cells) else "" for _, cells in self.full]

    def _text_columns(self, width: int) -> list[int]:
        def is_text(column: int) -> bool:
            if any(column < len(cells) and is_number(cells[column]) for _, cells in self.full):
                return column == 0 and 2 * sum(map(is_word, self._cells(0))) > len(self.full)
            return not all(map(is_missing, self._cells(column)))

        return list(filter(is_text, range(width)))

    def _all_named(self) -> bool:
        """Whether the header so far ends in words that tell all the columns apart."""
        if not self.header or self.numeric_header:
            return False
        names = column_names([cells for _, cells in self.header], self.width)[0]
        return 2 * len(set(names) - {""}) > len(self._data_columns())

    def _data_columns(self) -> list[int]:
        return [at for at in range(self.width) if at not in self.labels and self.full[-1][1][at].strip()]

    def _named_rows(self, above: list[Row]) -> list[Row]:
        """The last row of words that fits the table, with the groups above it and whatever is below it."""
        columns = self._data_columns()
        aligned = [self._aligned(row) for row in above]

        def fits(number: int, cells: list[str]) -> bool:
            rows = [_padded(row, self.width) for _, row in [*self._groups_above(number), (number, cells)]]
            named = sum(bool(rows[-1][column].strip()) for column in columns)
            ends_blank = len(cells) > 1 and self.separator != " " and 2 * named >= len(columns)
            return (
                (any(row[columns[-1]].strip() for row in rows) or (ends_blank and self._is_padded(number)))
                and 2 * named >= min(len(columns), 3)
                and (len(cells) <= self.width or self.separator != " ")
                and 2 * sum(map(is_word, cells)) > len(cells) - cells.count("")
                and not self._is_damaged_data(cells, strictly=True)
            )

        found = [row for row in aligned if fits(*row)]
        if len(found) > 1 and is_units(found[-1][1], found[-2][1]):
            return [*self._groups_above(found[-2][0]), *found[-2:]]
        return [*self._groups_above(found[-1][0]), found[-1]] if found else []

    def _groups_above(self, number: int) -> list[Row]:
        """The row just above that line, unless it is a title, which is one cell at the left."""
        first = min([*self.labels[:1], *self._data_columns()[:1]])
        above = [row for row in self.rows if row[0] == number - 1 and self.separator != " "]
        return [(at, cells) for at, cells in above if len(cells) > first + 1 and any(map(is_word, cells))]

    def _aligned(self, row: Row) -> Row:
        """R's write.table leaves out the name of the column of row names, which may be numbers."""
        number, cells = row
        if len(cells) != self.width - 1 or (self.separator != " " and self._is_padded(number)):
            return row
        counted = self._cells(0)
        from_r = '"' in self.lines[number - 1] or (self.width > 2 and counted[0] == "1" and len(counted) > 1)
        has_row_names = 0 in self.labels or (from_r and are_distinct_counts(counted))
        return (number, ["", *cells]) if has_row_names else row

    def _is_padded(self, number: int) -> bool:
        """Whether that line has as many cells as the data, counting the empty ones at its end."""
        lines = self.lines[number - 1], self.lines[self.full[-1][0] - 1]
        own, data = (next(csv.reader([line], delimiter=self.separator)) for line in lines)
        return len(own) >= len(data)

    def _start_below(self, number: int) -> None:
        """A row of units belongs to the header, as does the one in which pandas names its index."""
        below = [row for row in self.rows if row[0] > number]
        cells, names = below[0][1], self.header[-1][1]
        names_index = len(cells) == 1 < min(len(self.header), self.width) and is_word(cells[0])
        if len(below) > 1 and names_index:
            self.header[-1] = number, [cells[0], *names[1:]]
            del below[0]
        elif len(below) > 1 and is_units(cells, names):
            self.header.append(below.pop(0))
        self.first_line = below[0][0]

    def _is_damaged_data(self, cells: list[str], strictly: bool = False) -> bool:
        """Whether a row above the first clean one is data with gaps, and so no title or header."""
        rest = [cell for column, cell in enumerate(cells) if column not in self.labels]
        if any(cell.strip() for cell in rest) and not any(map(is_word, rest)):
            return True
        if self.width == 1:
            return re.fullmatch(r"#.*|(\w+ )?\W*\d+\W\d+\S*", cells[0].strip()) is not None
        is_full = self.separator != " " and len(cells) == self.width
        return not strictly and is_full and any(map(is_number, rest))

    def _commented_header(self) -> list[Row]:
        """numpy.savetxt puts # before the header, which may use another separator than the data."""
        number = next((at for at in range(self.first_line - 1, 0, -1) if self.lines[at - 1].strip()), 0)
        if number and is_comment(line := self.lines[number - 1]):
            text = line.strip().lstrip("".join(COMMENTS)).lstrip(" ")
            for each in (",", self.separator, " "):
                for _, cells in rows_of([text], each):
                    if len(cells) == self.width and any(map(is_word, cells)):
                        return [(number, cells)]
        return []


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))
