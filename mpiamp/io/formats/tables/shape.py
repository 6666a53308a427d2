"""Where a table lies in its file: the separator, the header, the first row of data, the columns of text."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from mpiamp.errors import InputError
from mpiamp.io.formats.naming import folded
from mpiamp.io.formats.tables.cells import is_missing, is_number, is_word, value

Row = tuple[int, list[str]]
"""A line number, from 1, and the cells."""

SEPARATORS = ("\t", ";", ",", "|", " ")
COMMENTS = ("#", "%")
SAMPLE_ROWS = 100
SAMPLE_COLUMNS = 200
"""Enough to judge a row. Looking at every cell of a wide table would take longer than reading it."""

COUNTER_NAME = re.compile(
    r"(.*[ _.]|sample|subject)?id|index|row(.?names?)?|n[or]\.?|#|name|sample|subject|obs"
)
PROGRAMS_NAMES = {"", "unnamed: 0", "...1"}
"""What R, pandas and the tidyverse call a column of row names."""

ONE_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TableShape:
    separator: str
    header: Row | None
    """It has one cell for each column."""
    first_line: int
    width: int
    labels: list[int]
    """The columns that name rows or hold other text."""
    skipped: int
    """Lines with content above the data, other than the header."""


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that have content, without their empty last cells."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield reader.line_num, cells


def is_comment(line: str) -> bool:
    """#N/A and #DIV/0! are a spreadsheet's errors, and must not hide their row."""
    return line.lstrip().startswith(COMMENTS) and not re.match(r"\s*#(N/A|[A-Z/0]+[!?]|#+[,;\t])", line)


def find_shape(lines: list[str], path: str) -> TableShape:
    content = [line for line in lines if line.strip() and not is_comment(line)]
    separator = _separator(content, path)
    plain = ("" if is_comment(line) else line for line in lines)
    rows = list(islice(rows_of(plain, separator), SAMPLE_ROWS))
    counts = [sum(map(is_number, cells[:SAMPLE_COLUMNS])) for _, cells in rows]
    if not any(counts):
        raise InputError(f"{path} has no rows of numbers, and is in no other format that mpiamp reads")
    numeric = [row for row, count in zip(rows, counts, strict=True) if 2 * count >= max(counts)]
    width = max(Counter(len(cells) for _, cells in numeric).items(), key=lambda each: each[::-1])[0]
    full = [row for row in numeric if len(row[1]) == width]
    body = [cells for _, cells in full[1:] or full]
    labels = [column for column in range(width) if _is_text([cells[column] for _, cells in full])]
    if 0 not in labels and _is_mostly_names([cells[0] for _, cells in full]):
        labels = [0, *labels]
    above = [row for row in rows if row[0] < full[0][0]]
    header = _header_among(above, body, labels, separator, lines)
    if header is None and len(full) > 1 and _is_numeric_header(full[0][1], body, labels):
        header = full[0]
    if header is not None:
        below = [row for row in rows if row[0] > header[0]]
        first_line = below[1 if _is_units(below[0][1], header[1]) and len(below) > 1 else 0][0]
    else:
        first_line = next(
            number
            for number, cells in rows
            if number == full[0][0] or _is_damaged_data(cells, width, labels, separator)
        )
        header = _commented_header(lines, first_line, separator, width)
    if header is not None:
        header = header[0], [""] * (width - len(header[1])) + [name.strip() for name in header[1]]
        if 0 not in labels and width > 1 and _names_rows(header[1][0], [cells[0] for _, cells in full]):
            labels = [0, *labels]
    skipped = sum(number < first_line and (header is None or number != header[0]) for number, _ in rows)
    return TableShape(separator, header, first_line, width, labels, skipped)


def _separator(content: list[str], path: str) -> str:
    """The one that cuts most cleanly into numbers."""
    sample = [line[:4000].partition(" #")[0] for line in content[:SAMPLE_ROWS] if re.search(r"\d", line)]
    # Titles and the header are among the first lines.
    sample = sample[len(sample) // 2 :][-10:]
    scores, words = {}, {}
    for separator in SEPARATORS:
        cut = (cells for line in sample for _, cells in rows_of([line], separator))
        rows = [cells for cells in cut if any(map(is_number, cells))]
        cells = [cell for row in rows for cell in row if cell.strip()]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            numbers = sum(map(is_number, cells))
            scores[separator] = numbers / len(cells) * len(rows)
            words[separator] = len(cells) - numbers + len(sample) - len(rows)
    # Spaces also cut a name such as "sample 7", which finds one more number but no fewer words.
    if " " in scores and any(count <= words[" "] for each, count in words.items() if each != " "):
        del scores[" "]
    single = sum(is_number(line.strip('"\r\n;\t')) and " " not in line.strip() for line in sample)
    if not scores or single > max(scores.values()):
        return next(
            (each for each in ",\t" if any(line.rstrip("\r\n").endswith(each) for line in sample)), ";"
        )
    best = max(scores, key=scores.__getitem__)
    return ";" if best == "," and _is_one_column(content, path) else best


def _is_one_column(content: list[str], path: str) -> bool:
    """Lines such as 1,5 are two whole numbers, or one number with a decimal comma."""
    start = next((at for at, line in enumerate(content[:SAMPLE_ROWS]) if is_number(line)), 0)
    data = [line.strip() for line in content[start:]]
    if not all(map(ONE_DECIMAL_COMMA.fullmatch, data)):
        return False
    if start:
        return "," not in content[start - 1]
    if any("," not in line or re.match(r"-0,|.*,0\d", line) for line in data):
        return True
    raise InputError(
        f"{path}: {data[0]!r} could be two whole numbers, or one with a decimal comma. Add a header line "
        "that names the column or the two columns"
    )


def _is_text(column: list[str]) -> bool:
    return not any(map(is_number, column)) and not all(map(is_missing, column))


def _is_mostly_names(column: list[str]) -> bool:
    return 2 * sum(map(is_word, column)) > len(column) or not any(cell.strip() for cell in column)


def _header_among(
    above: list[Row], body: list[list[str]], labels: list[int], separator: str, lines: list[str]
) -> Row | None:
    width = len(body[0])

    def fits(number: int, cells: list[str]) -> bool:
        if len(cells) == width - 1:
            # R's write.table leaves out the name of the column of row names, which may be numbers.
            from_r = '"' in lines[number - 1] or (width > 2 and body[0][0] == "2")
            return 0 in labels or (from_r and _counts([row[0] for row in body]))
        # A longer header means empty columns, and is kept so that they are reported.
        return len(cells) == width or (len(cells) > width and separator != " ")

    found = [
        (number, cells)
        for number, cells in above
        if fits(number, cells)
        and 2 * sum(map(is_word, cells)) > len(cells) - cells.count("")
        and not _is_damaged_data(cells, width, labels, separator, strictly=True)
    ]
    if len(found) > 1 and _is_units(found[-1][1], found[-2][1]):
        return found[-2]
    return found[-1] if found else None


def _is_damaged_data(
    cells: list[str], width: int, labels: list[int], separator: str, strictly: bool = False
) -> bool:
    """Whether a row above the first clean one is data with gaps, and so no title or header."""
    rest = [cell for column, cell in enumerate(cells) if column not in labels]
    if rest and not any(map(is_word, rest)):
        return True
    if width == 1:
        return re.fullmatch(r"#.*|(\w+ )?\W*\d+\W\d+\S*", cells[0].strip()) is not None
    return not strictly and separator != " " and len(cells) == width and any(map(is_number, rest))


def _is_units(cells: list[str], header: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if any(is_number(cell) or is_missing(cell) for cell in filled):
        return False
    marked = all(re.fullmatch(r"[(\[].*[)\]]|\W+", cell) for cell in filled)
    return marked or (len(set(filled)) < len(filled) and len(set(header)) == len(header))


def _is_numeric_header(cells: list[str], body: list[list[str]], labels: list[int]) -> bool:
    """A header among whose names are numbers: the 0, 1, 2 of pandas, wavelengths, or years."""
    inner = [cell for column, cell in enumerate(cells) if column not in labels]
    numbers = _numbers(inner)
    steps = {after - before for before, after in pairwise(numbers)}
    if not steps or min(steps) <= 0 <= max(steps) or any(map(is_word, inner[1:-1])):
        return False
    counting = steps == {1} and (numbers[0] == 0 or len(numbers) >= 5)
    if any(map(is_word, inner)):
        return counting or len(numbers) >= 5
    if not cells[0].strip():
        return 0 in labels or ((counting or len(numbers) >= 5) and _counts([row[0] for row in body]))
    if not counting or not all(cell.strip().isdigit() for cell in inner):
        return False
    below = [cell for row in body[:10] for column, cell in enumerate(row) if column not in labels]
    # Column numbers stand out by having no decimals, or by outgrowing every value.
    outgrows = len(numbers) >= 8 and numbers[-1] > max(map(abs, _numbers(below)))
    return outgrows or not any(cell.strip().lstrip("-").isdigit() for cell in below)


def _numbers(cells: list[str]) -> list[float]:
    found = (value(cell, "," if "," in cell else ".") for cell in cells)
    return [number.real for number in found if number is not None]


def _commented_header(lines: list[str], first_line: int, separator: str, width: int) -> Row | None:
    """numpy.savetxt puts # before the header, which may use another separator than the data."""
    number = next((at for at in range(first_line - 1, 0, -1) if lines[at - 1].strip()), 0)
    if number and is_comment(lines[number - 1]):
        text = lines[number - 1].strip().lstrip("".join(COMMENTS)).strip()
        for each in (",", separator, " "):
            for _, cells in rows_of([text], each):
                if len(cells) == width and any(map(is_word, cells)):
                    return number, cells
    return None


def _counts(column: list[str]) -> bool:
    """Whether the cells are distinct whole numbers, as row numbers are even after sorting or filtering."""
    return all(cell.strip().isdigit() for cell in column) and len(set(column)) == len(column)


def _names_rows(name: str, column: list[str]) -> bool:
    """Whether a first column with numbers in it names the rows, and is no part of A."""
    if folded(name) in PROGRAMS_NAMES:
        return True
    filled = [cell for cell in column if cell.strip() and folded(cell) != folded(name)]
    return COUNTER_NAME.fullmatch(folded(name)) is not None and (_counts(filled) or any(map(is_word, filled)))
