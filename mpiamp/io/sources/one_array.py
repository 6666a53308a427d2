"""One array from one source."""

from typing import Any

from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.opening import open_file, split_source
from mpiamp.io.formats.stored import Stored, check_finite
from mpiamp.io.formats.tables.table import Table, TableOptions
from mpiamp.io.sources.row_names import check_row_names


def read_array(path: str, name: str | None, options: TableOptions) -> tuple[Any, Stored, list[str]]:
    """The array, what it was read from, and notes. With no name, `path` may be "FILE:NAME"."""
    if name is None:
        path, name = split_source(path)
    with open_file(path) as contents:
        table, rest = table_in(contents, name, options)
        if table is None:
            stored = contents.only() if name is None else contents.named(name)
        else:
            stored = table.named(rest)
        array, notes = stored.whole(), stored.inspect()
    if not stored.has_gaps:
        check_finite(array, stored.label)
    return array[:, 0] if table and array.shape[1:] == (1,) else array, stored, notes


def read_beside(source: str, A: Stored) -> tuple[Any, Stored, list[str]]:
    """An array that has a row for each of A's, what it was read from, and notes."""
    array, stored, notes = read_array(source, None, TableOptions())
    array = array.toarray() if stored.sparse else array
    array = array.ravel() if array.shape == (1, A.shape[0]) else array
    return array, stored, notes + check_row_names(A, stored)


def table_in(contents: Contents, name: str | None, options: TableOptions) -> tuple[Table | None, str | None]:
    """The file's table under those options, if it has any, and what the name says beyond its sheet."""
    sheet, rest = contents.sheet(name)
    table = contents.table(sheet, options) if contents.tables else None
    options.check_use([table] if table else [])
    if table is not None:
        for unknown in table.drop(options.drop):
            raise table.lacks(unknown)
    return table, rest
