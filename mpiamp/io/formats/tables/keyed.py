"""Where a table lies in its text, if its rows are told by known cells, such as ids, and not by numbers."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, takewhile

from mpiamp.io.formats.tables.cells import are_distinct_counts, is_number, is_row_count, is_word
from mpiamp.io.formats.tables.header import column_names
from mpiamp.io.formats.tables.labels import is_label_name
from mpiamp.io.formats.tables.lines import SAMPLE_ROWS, SEPARATORS, Row, is_comment, lines_of, rows_of
from mpiamp.io.formats.tables.shape import TableShape
from mpiamp.io.formats.tables.table import NoTable

LEAST_SHARE = 0.2
"""Of the most keys that a separator finds. A wrong one can find more, as decimals that equal small ids."""


def find_keyed_shape(
    text: str, separators: Sequence[str], label: str, keys: frozenset[str]
) -> tuple[str, TableShape]:
    """The separator that brings out the keys, and the shape. With no `keys`, repeated cells serve."""
    lines, above = lines_of(text), list[str]()
    while some := list(islice(lines, SAMPLE_ROWS)):
        cuts = {separator: _keyed_rows(some, separator, keys) for separator in separators}
        most = max(len(rows) for _, rows in cuts.values())
        likely = [each for each in cuts if len(cuts[each][1]) >= LEAST_SHARE * most]
        separator = min(likely, key=lambda each: _uncut(cuts[each][1], each))
        column, rows = cuts[separator]
        if rows:
            break
        above += some
    else:
        raise NoTable(f"{label} has no rows of data")
    above += some[: rows[0][0] - 1]
    sample = [cells for _, cells in rows]
    widths = Counter(map(len, sample))
    width = widths.most_common(1)[0][0] if separator == " " else max(widths)
    upper = list(rows_of((line.lstrip("#% ") if is_comment(line) else line for line in above), separator))
    header = _header(upper, above, separator, column, width, sample)
    if header and len(names := header[0][1]) == width - 1:
        # R's write.table leaves out the name of the column of row names.
        first_cells, from_r = [cells[0] for cells in sample], column > 0 or '"' in above[header[0][0] - 1]
        keyed = column == 0 and not is_label_name(names[0]) and not is_row_count(first_cells)
        if keyed or (from_r and are_distinct_counts(first_cells)):
            names.insert(0, "")
        elif (separator == " " or width == 2) and not any(map(is_label_name, names)):
            header = []  # It is a title.
    width = max((len(cells) for _, cells in header), default=width)
    headers = column_names([cells for _, cells in header], width) if header else []
    numbers = [number for number, _ in header]
    first = next((at for at, _ in upper if at > max([0, *numbers])), len(above) + 1)
    labels = [at for at in range(width) if at == column or not (keys or _is_measured(sample, at))]
    return separator, TableShape(headers, numbers, False, first, width, labels, 0, sample)


def _is_measured(sample: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in sample if column < len(row)]
    return any(map(is_number, cells)) and not are_distinct_counts(cells)


def _keyed_rows(lines: list[str], separator: str, keys: frozenset[str]) -> tuple[int, list[Row]]:
    """The column that holds most keys, and the rows in which it does."""
    rows = list(rows_of(("" if is_comment(line) else line for line in lines), separator))
    cells = Counter((column, cell.strip()) for _, row in rows for column, cell in enumerate(row))
    found = {each for each, count in cells.items() if (each[1] in keys if keys else each[1] and count > 1)}
    # Among ids that are small numbers, a column of codes has keys too, but few distinct ones.
    counts = Counter(column for column, _ in sorted(found))
    column = max(counts, key=counts.__getitem__, default=0)
    return column, [row for row in rows if (column, "".join(row[1][column : column + 1]).strip()) in found]


def _uncut(rows: list[Row], separator: str) -> tuple[float, float]:
    """For each row, the words that hold another separator, and all words. The right one leaves fewest."""
    words = [cell for _, cells in rows[:3] for cell in cells if is_word(cell)]
    others, count = set(SEPARATORS) - {" ", separator}, len(rows[:3]) or 1
    return sum(not others.isdisjoint(word) for word in words) / count, len(words) / count


def _header(
    rows: list[Row], above: list[str], separator: str, column: int, width: int, sample: list[list[str]]
) -> list[Row]:
    """The last row that names the keys as ids, else the last widest row of words; with units below it."""
    fitting = [row for row in rows if width - 1 <= len(row[1]) and (len(row[1]) <= width or separator != " ")]
    naming = [
        (number, cells)
        for number, cells in rows
        if len(cells) >= min(width, 2) and any(map(is_label_name, filter(None, cells[: column + 1])))
    ]
    data = {cell for cells in sample for cell in cells}
    words = [
        (number, cells)
        for number, cells in fitting
        if all(is_word(cell) and cell not in data for cell in cells if cell)
        and not is_comment(above[number - 1])
    ]
    naming = [row for row in naming if row in fitting] or [row for row in naming if "IID" in row[1]]
    if not (first := naming[-1] if naming else max(words[::-1], key=lambda row: len(row[1]), default=None)):
        return []
    return [first, *takewhile(lambda row: not any(row[1][: column + 1]), rows[rows.index(first) + 1 :])]
