"""Headers that have numbers among their names, or several rows."""

import re
from collections import Counter
from itertools import pairwise
from typing import Literal

import numpy as np

from mpiamp.io.formats.tables.cells import (
    are_distinct_counts,
    is_missing,
    is_number,
    is_row_count,
    is_word,
    value,
)
from mpiamp.io.formats.tables.labels import is_label_name
from mpiamp.labels import folded

LEAST_AXIS = 5
"""So many numbers seldom rise or fall by chance: one time in 60."""

LEAST_SURE_AXIS = 8
"""And so many hardly ever, least of all in even steps."""

ROWS_BELOW, MOST_COLUMNS = 10, 200
"""What a row is compared with."""

UNIT = re.compile(
    r"[(\[].*[)\]]|\W+|(?:[kMGdcmuµμn]?(?:m|g|s|l|L|mol|Hz|Pa|V|W|J)|°\w?|ppm|ppb|min|h|(?i:year|yr|day|hour)s?"
    r"|a\.?u\.?)[-^]?[\d²³]?(?:/\S+)?"
)

Verdict = Literal["header", "data", "doubtful"]


def is_units(cells: list[str], header: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if any(is_number(cell) or is_missing(cell) for cell in filled):
        return False
    are_letters = all(len(cell) == 1 and cell.isalpha() for cell in filled)
    if 2 * sum(UNIT.fullmatch(cell) is not None for cell in filled) > len(filled) and not are_letters:
        return True
    named = [cell for cell in header if cell.strip()]
    return len(set(filled)) < len(filled) <= len(named) + 1 and len(set(named)) == len(named)


def judge(cells: list[str], body: list[list[str]], labels: list[int], under_names: bool) -> Verdict:
    """Whether a row with numbers in it is a header: the 0, 1, 2 of pandas, wavelengths, years or codes.

    `body` are rows below it. Under a row that names every column, only an unmistakable axis is a header.
    """
    corner = cells[0]
    numbered = 0 not in labels and is_label_name(corner) and are_distinct_counts([row[0] for row in body])
    inner = [column for column in range(numbered, len(cells)) if column not in labels]
    columns = [column for column in inner if is_number(cells[column])]
    words = [cells[column] for column in inner if is_word(cells[column])]
    numbers = _numbers([cells[column] for column in columns])
    some = columns[:: len(columns) // MOST_COLUMNS + 1]
    texts = [[row[column] for column in some] for row in body[:ROWS_BELOW]]
    below = [each for row in texts if (each := _numbers(row))]
    if not below or not numbers:
        return "data"
    ordered, even = _is_ordered(numbers), _is_even(numbers)
    # The next two rows may belong to the header too, if they are ordered.
    data = [row for at, row in enumerate(below) if at > 1 or len(row) < LEAST_AXIS or not _is_ordered(row)]
    below = data or below[-1:]
    peculiar, apart = not any(map(_is_ordered, below)), _lies_apart(numbers, below)
    axis = ordered and len(numbers) >= LEAST_AXIS
    if axis and apart and (even or peculiar):
        return "header"
    if under_names:
        return "data"

    whole = all(cells[column].strip().isdigit() for column in columns) and len(set(numbers)) == len(numbers)
    # Numbers of columns stand out by having no decimals.
    codes = whole and not any(cell.strip().lstrip("-").isdigit() for row in texts for cell in row)
    counting = whole and numbers == list(np.arange(len(numbers)) + numbers[0])
    from_zero = counting and numbers[0] == 0
    if words:
        named = len(set(words)) > 1 or folded(words[0]) in ("y", "target")
        stands_out = (ordered and apart) or (counting and len(numbers) > 2) or from_zero
        sure = axis or (len(numbers) > 1 and (codes or stands_out)) or (named and (whole or apart))
        return "header" if sure and all(word.strip()[0].isalpha() for word in words) else "data"
    if (numbered or 0 in labels) and is_label_name(corner):
        row_count = len(body) > 1 and is_row_count([row[0] for row in body])
        if not numbered or corner.strip() or row_count or axis or from_zero:
            return "header" if any(row[0].strip() for row in body) or from_zero else "data"
    if len(columns) < len(inner):
        return "header" if axis and even and peculiar else "data"
    largest_below = max(abs(each) for row in below for each in row)
    outgrows = len(numbers) >= LEAST_SURE_AXIS and numbers[-1] > largest_below
    if counting and len(numbers) > 1 and (from_zero or axis) and (codes or outgrows):
        return "header"
    return "doubtful" if even and peculiar and len(numbers) >= LEAST_SURE_AXIS else "data"


def column_names(rows: list[list[str]], width: int) -> list[list[str]]:
    """One name for each column from the rows of a header, followed by those rows, whose names serve too."""
    rows = [[cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    naming = [row for at, row in enumerate(rows) if not at or not is_units(row, rows[at - 1])]
    # The row next to the data gives the names, unless it holds numbers and another tells the columns apart.
    if sum(map(is_number, naming[-1][:MOST_COLUMNS])) > 1 and len({*naming[0], ""}) >= len({*naming[-1], ""}):
        naming.reverse()
    *others, best = naming
    names = [name or next((row[at] for row in others[::-1] if row[at]), "") for at, name in enumerate(best)]
    if others and max(Counter(filter(None, names)).values(), default=0) > 1:
        names = _with_groups(names, others[-1])
    return [names, *(row for row in rows if row != names)]


def _with_groups(names: list[str], groups: list[str]) -> list[str]:
    """A name that is there twice is told apart by the cell above it, which may span several columns."""
    counts, group, joined = Counter(names), "", []
    for name, above in zip(names, groups, strict=True):
        group = above or group
        joined.append(f"{group} {name}".strip() if name and counts[name] > 1 else name)
    return joined


def _numbers(cells: list[str]) -> list[float]:
    found = (value(cell, "," if "," in cell else ".") for cell in cells)
    return [number.real for number in found if number is not None and np.isfinite(number)]


def _is_ordered(numbers: list[float]) -> bool:
    """Rising or falling, but for a few steps back where two detectors overlap."""
    signs = Counter(np.sign(np.diff(numbers)).tolist())
    return len(numbers) > 1 and max(signs[1], signs[-1]) >= 0.9 * (len(numbers) - 1)


def _is_even(numbers: list[float]) -> bool:
    """Whether the steps are alike, as they stand or as wavelengths made from wavenumbers."""
    for scale in (numbers, [1 / each for each in numbers if each]):
        steps = np.array([after - before for before, after in pairwise(scale)])
        if len(steps) > 1 and np.mean(abs(steps - (usual := np.median(steps))) < 0.3 * abs(usual)) >= 0.8:
            return True
    return False


def _lies_apart(numbers: list[float], below: list[list[float]]) -> bool:
    """Whether most of the numbers are further from the values below than those are from each other."""
    low, high = min(map(min, below)), max(map(max, below))
    reach = max(high - low, abs(low) / 2, abs(high) / 2)
    return sum(not low - reach <= each <= high + reach for each in numbers) >= 0.8 * len(numbers)
