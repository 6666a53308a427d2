"""Columns that name the rows or hold other text, and so are no part of A."""

import re
from collections.abc import Callable, Mapping

from mpiamp.io.formats.tables.cells import are_distinct_counts, is_date, is_number, is_row_count, is_word
from mpiamp.labels import folded

PROGRAMS_NAME = re.compile(r"|unnamed: ?\d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__")
"""What R, pandas and the tidyverse call a column of row names."""

PLINK_NAMES = ("fid", "iid", "pat", "mat")
NUMBER = r"[ _.-]*(?:number|num|n[or]\.?|#|index)"
SAMPLE = r"(?:sample|subject|patient|participant|specimen|animal|record|obs|observation|row|serial)"
SAMPLE_NAME = re.compile(rf"{SAMPLE}(?:{NUMBER}|[ _.-]*id)")
"""Whole numbers under such a name are labels even if they repeat, as those of replicates do."""
ID_NAME = re.compile(rf"(.*[ _.]|e)?id|{SAMPLE_NAME.pattern}")
COUNTER_NAME = re.compile(r"index|row(.?names?)?|n[or]\.|#|name|sample|subject|patient|participant")
DOUBTFUL_NAME = re.compile(rf"(?!atomic).*{NUMBER}|{SAMPLE}|case|s/n")
"""Also nitric oxide, an observed value or a Mach number, so the cells must count the rows one by one."""

DATE_NAME = re.compile(r"day|(.*[ _.])?(date|datetime|timestamp)([ _.].*)?")
SERIAL_DATE = re.compile(r"[2-5]\d{4}([.,]\d+)?")
"""A day from 1954 to 2064, as a spreadsheet shows it when the cell has lost its format."""

DRESSED_NUMBER = re.compile(r"\W*\d+([.,]\d{3})*([.,]\d+)?(\W*|\s+[^\W\d]{1,3}\W*)")
"""Like 12%, $3.50 or 5 kg: a column of these is data that we cannot read, and no names of rows."""


def is_label_name(name: str) -> bool:
    name = bare(name)
    patterns = PROGRAMS_NAME, ID_NAME, COUNTER_NAME
    return name in PLINK_NAMES[:2] or any(each.fullmatch(name) for each in patterns)


def named_labels(names: list[str], cells_of: Callable[[int], list[str]], first: int = 0) -> list[int]:
    """The columns that name the rows although they hold numbers. The table starts at column `first`."""
    names = list(map(bare, names))
    plink = "iid" in names[: first + 3]

    def names_rows(column: int, name: str) -> bool:
        leads = column == first
        if (plink and name in PLINK_NAMES) or (leads and PROGRAMS_NAME.fullmatch(name)):
            return True
        if SAMPLE_NAME.fullmatch(name) and all(cell.isdecimal() for cell in cells_of(column) if cell):
            return True
        if DATE_NAME.fullmatch(name) and all(map(SERIAL_DATE.fullmatch, cells_of(column))):
            return True
        if leads and DOUBTFUL_NAME.fullmatch(name) and is_row_count(cells_of(column)):
            return True
        is_counter = PROGRAMS_NAME.fullmatch(name) or (leads and COUNTER_NAME.fullmatch(name))
        if is_counter or ID_NAME.fullmatch(name):
            filled = [cell for cell in cells_of(column) if cell.strip() and folded(cell) != name]
            if not leads and not ID_NAME.fullmatch(name):
                return is_row_count(filled)
            return are_distinct_counts(filled) or (leads and any(map(is_word, filled)))
        return False

    found = [column for column, name in enumerate(names) if names_rows(column, name)]
    return found if len(names) - first > 1 else []


def fault_in_labels(name: str | None, cells: list[str]) -> str | None:
    """Names, dates and remarks may be left out, but a measured column may not. It goes on from the column."""
    cells = [cell for cell in cells if cell]
    if name is not None and (is_label_name(name) or bare(name) in PLINK_NAMES):
        return None
    if not cells:
        return ": every value is missing. Fill it" if name else None
    # Only the first rows decide what a column is taken for.
    some = cells[:: len(cells) // 100 + 1]
    if not is_number(cells[0]) and 2 * sum(map(is_number, some)) > len(some):
        return f" holds numbers, but also {cells[0]!r}. Mend it"
    kinds = set(cells)
    if all(map(is_date, kinds)) or all(map(SERIAL_DATE.fullmatch, kinds)):
        return None
    if all(DRESSED_NUMBER.fullmatch(cell) and not cell.isdigit() for cell in kinds):
        return f": {cells[0]!r} is not a number. Save the column without its sign or unit"
    if 1 < len(kinds) <= len(cells) / 2:
        return f" holds categories, such as {min(kinds)!r} and {max(kinds)!r}. Code them as numbers"
    return None


def row_names(names: list[str] | None, texts: Mapping[int, list[str]]) -> list[str] | None:
    """PLINK's IID, else the first labels that do more than count the rows, else the first."""
    filled = {column: cells for column, cells in texts.items() if all(cells)}
    named = {bare(names[column]): cells for column, cells in filled.items()} if names else {}
    if "iid" in named:
        if "fid" in named and len(set(named["iid"])) < len(named["iid"]):
            return [" ".join(pair) for pair in zip(named["fid"], named["iid"], strict=True)]
        return named["iid"]
    distinct = (
        cells for cells in filled.values() if len(set(cells)) == len(cells) and not is_row_count(cells)
    )
    return next(distinct, None) or next(iter(filled.values()), None)


def bare(name: str) -> str:
    """PLINK 2 starts its header with #."""
    return folded(name).lstrip("#") or folded(name)
