"""Excel and OpenDocument workbooks, through calamine. A sheet is read as if it were saved as CSV."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mpiamp.errors import InputError
from mpiamp.io.formats.tables.cells import Mark, decimal_mark, is_missing
from mpiamp.io.formats.tables.delimited import TextTable
from mpiamp.io.formats.tables.table import Hidden, Sheets, TableOptions
from mpiamp.io.formats.text import MEMORY_PER_TEXT_BYTE
from mpiamp.machine import memory

ODS_ERROR = re.compile(rb"(<table:table-cell [^>]*>)(?=\s*<text:p>(?:#[^#\d]|[A-Za-z]+:\d{3}<))")
"""A cell that shows an error, such as #DIV/0! or Err:502. Some programs store the number 0 with it."""
ODS_VALUE = re.compile(rb' office:[\w-]*value(?:-type)?="[^"]*"')


class Sheet(TextTable):
    """Numbers are written with the decimal mark of those that are stored as text, to keep their value."""

    heeds = ("drop", "header")
    line = "row"

    def __init__(self, path: str, book: CalamineWorkbook, name: str, options: TableOptions) -> None:
        with _calamine():
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        self._mark = decimal_mark(cell for row in rows for cell in row if isinstance(cell, str))[0]
        text = io.StringIO()
        # Quoting all text keeps a name that starts with # from being taken for a comment.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(self._as_shown, row) for row in rows)
        super().__init__(path, name, text.getvalue(), ",", options)

    def mark_of(self, cells: Iterable[str], others: Iterable[str] = ()) -> Mark:
        return self._mark or super().mark_of(cell for cell in cells if "," in cell)

    def _as_shown(self, cell: Any) -> Any:
        """A whole number has no decimals, and a cell stays on its line."""
        if isinstance(cell, float):
            number = int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
            return str(number).replace(".", ",") if self._mark == "," else number
        if isinstance(cell, CellError):
            return cell.value if is_missing(cell.value) else "#N/A"
        return " ".join(cell.splitlines()) if isinstance(cell, str) else cell


def read_workbook(path: str) -> Sheets:
    with _calamine(), _checked(path) as stream:
        book = CalamineWorkbook.from_filelike(stream)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not sheets:
        raise InputError(f"{path} has no sheet of cells")
    return {
        sheet.name: (partial if sheet.visible == SheetVisibleEnum.Visible else Hidden)(
            Sheet, path, book, sheet.name
        )
        for sheet in sheets
    }


def _checked(path: str) -> IO[bytes]:
    """The workbook, if it is whole and fits in memory. In an OpenDocument file, errors are made text."""
    if not zipfile.is_zipfile(path):
        return open(path, "rb")
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        memory.require(MEMORY_PER_TEXT_BYTE * size, f"reading the sheets of {path}")
        # calamine stops at the last cell, before the checksum.
        if (member := archive.testzip()) is not None:
            raise InputError(f"{path} is damaged: its part {member} fails its checksum")
        if "content.xml" not in archive.namelist():
            return open(path, "rb")
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, ODS_ERROR.sub(_as_text, archive.read(name)))
    return io.BytesIO(stream.getvalue())


def _as_text(cell: re.Match[bytes]) -> bytes:
    return ODS_VALUE.sub(b"", cell[1])[:-1] + b' office:value-type="string">'


@contextmanager
def _calamine() -> Iterator[None]:
    """Its panics, on some damaged files, are no `Exception`."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(error) from error
