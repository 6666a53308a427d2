"""What the cells of a table mean, in the ways that spreadsheets, R, MATLAB and NumPy write numbers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

Mark = Literal[".", ","]

DROP_ADVICE = ". Mend it, or leave the column out with --drop"
MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "."}
SHEET_ERROR = re.compile(r"#N/A|#NV|#[^\W\d][\w/]*[!?]|Err:\d{3}")
"""What a spreadsheet shows for a formula that has no value."""
TRUTH = {"true": 1.0, "false": 0.0}
SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
GROUPED = {
    ".": re.compile(rf"[-+]?[1-9]\d{{0,2}}((,|{SPACE})\d{{3}})+(\.\d*)?"),
    ",": re.compile(rf"[-+]?[1-9]\d{{0,2}}((\.|{SPACE})\d{{3}})+(,\d*)?"),
}
"""A number with its thousands set apart, by its decimal mark."""

PLAIN = re.compile(r" *[-+]?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)? *")

MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
DAY = (
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}\.?|\d{4}[-/ ]?[WQ]\d\d?|(?:19|20)\d\d[-/]\d\d|\d\d?/(?:19|20)\d\d"
    rf"|\d{{1,4}}\.?[-/ ]?{MONTH}(?:[-/, ]*\d{{2,4}})?|{MONTH}[-/ ]\d{{1,4}}(?:,? \d{{4}})?"
)
TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d:?\d\d)?"
DATE = rf"(?i)(?:[a-z]+day,? )?(?:{DAY})?[T, ]*(?:{TIME})?"


def value(cell: str, mark: Mark) -> float | complex | None:
    """The number in a cell, if `mark` is the decimal mark."""
    other = "," if mark == "." else "."
    # Python reads 1_2 as twelve, but in a table that is a sample's name.
    if "_" in cell:
        return None
    if other not in cell and PLAIN.fullmatch(plain := cell.replace(mark, ".")):
        return float(plain)
    text = cell.strip().replace("\N{MINUS SIGN}", "-").lower()
    if GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[{other}]|{SPACE}", "", text)
    if other in text:
        return None
    # Fortran writes 1.0d+00.
    text = re.sub(r"(?<=\d)d(?=[-+]\d)", "e", text.replace(mark, "."))
    with suppress(ValueError):
        return float(text)
    if re.search(r"\d[ij]\)?$", text):
        with suppress(ValueError):
            return complex(text.replace(" ", "").replace("+-", "-").replace("i", "j"))
    return TRUTH.get(text)


def is_number(cell: str) -> bool:
    if "," in cell:
        return value(cell, ",") is not None or value(cell, ".") is not None
    return value(cell, ".") is not None or ("." in cell and value(cell, ",") is not None)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING or SHEET_ERROR.fullmatch(cell.strip()) is not None


def is_gap(cell: str) -> bool:
    """As `is_missing`, among categories, where "none" is one of them. PLINK 2 writes NONE for a gap."""
    return cell.lower() == "nan" or (is_missing(cell) and cell not in ("none", "None"))


def is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def is_date(cell: str) -> bool:
    return re.fullmatch(DATE, cell.strip()) is not None and bool(cell.strip())


def are_distinct_counts(cells: list[str]) -> bool:
    """Whether they are distinct whole numbers, as row numbers are even after sorting or filtering."""
    return bool(cells) and all(cell.strip().isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def is_row_count(cells: list[str]) -> bool:
    """Whether they count one by one from 0 or 1."""
    first = int(cells[:1] == ["1"])
    return bool(cells) and all(cell.strip() == str(number) for number, cell in enumerate(cells, first))


def decimal_mark(cells: Iterable[str]) -> tuple[Mark | None, str | None]:
    """The mark of the first cell that has only one reading, else the first cell that has two, like 1,234."""
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            by_point, by_comma = value(cell, "."), value(cell, ",")
            if (by_point is None) != (by_comma is None):
                return ("," if by_point is None else "."), None
            if by_point is not None and doubtful is None:
                doubtful = cell
    return None, doubtful


def fault_in(cell: str, mark: Mark) -> str:
    """Why it gives no finite number."""
    shown = repr(cell.strip()[:40])
    if is_missing(cell):
        return "the value is missing" + (f" ({shown})" if cell.strip() else "")
    if value(cell, mark) is not None:
        return f"{shown} is not a finite number"
    if value(cell, "," if mark == "." else ".") is not None:
        return f"{shown} does not use the decimal mark of the other cells"
    return f"{shown} is not a number"
