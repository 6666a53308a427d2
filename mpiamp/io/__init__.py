"""Users' files: one reader per format, and the problem and result files that mpiamp writes."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from mpiamp.errors import FileWarning
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.sources.one_array import read_array

__all__ = ["read"]


def read(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    drop: str | Iterable[str] = (),
    header: int | None = None,
    encoding: str | None = None,
) -> Any:
    """One array, dense or SciPy sparse, as the program that saved it shows it. Not collective.

    Whatever is left out or filled in is reported by a `FileWarning`.

    Parameters
    ----------
    path : file name
        A file, or "FILE:NAME".
    name : str
        An array, a sheet, or a column of a table. It may be left out if the file holds one array.
    drop : str, or several
        Columns of a table to leave out.
    header : int
        How many lines of a table lie above its data. By default that is detected.
    encoding : str
        The encoding of a table's text, if it is none of UTF-8, UTF-16 and Windows-1252.
    """
    dropped = tuple(drop) if isinstance(drop, Iterable) and not isinstance(drop, str) else (drop,)
    array, _, notes = read_array(os.fspath(path), name, TableOptions(dropped, header, encoding))
    for note in notes:
        warnings.warn(note, FileWarning, stacklevel=2)
    return array
