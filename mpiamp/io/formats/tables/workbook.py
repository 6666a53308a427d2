"""Excel and OpenDocument workbooks, through calamine. A sheet is read as if it were saved as CSV."""

from __future__ import annotations

import csv
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum

from mpiamp.errors import InputError
from mpiamp.io.formats.tables.delimited import TextTable
from mpiamp.io.formats.tables.table import Sheets, Table, TableOptions
from mpiamp.io.formats.text import MEMORY_PER_TEXT_BYTE
from mpiamp.machine import memory


class Sheet(TextTable):
    heeds = ("drop", "header")
    line = "row"


def read_workbook(path: str) -> Sheets:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            memory.require(MEMORY_PER_TEXT_BYTE * size, f"reading the sheets of {path}")
            # calamine stops at the last cell, before the checksum.
            if (member := archive.testzip()) is not None:
                raise InputError(f"{path} is damaged: its part {member} fails its checksum")
    with _calamine(), open(path, "rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not names:
        raise InputError(f"{path} has no sheet of cells")
    return {name: partial(_open, path, book, name) for name in names}


def _open(path: str, book: CalamineWorkbook, name: str, options: TableOptions) -> Table:
    with _calamine():
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    text = io.StringIO()
    # Quoting all text keeps a name that starts with # from being taken for a comment.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        map(_as_shown, row) for row in rows
    )
    return Sheet(path, name, text.getvalue(), ",", options.header)


def _as_shown(cell: Any) -> Any:
    """A whole number has no decimals, and a cell stays on its line."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    return " ".join(cell.splitlines()) if isinstance(cell, str) else cell


@contextmanager
def _calamine() -> Iterator[None]:
    """Its panics, on some damaged files, are no `Exception`."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(error) from error
