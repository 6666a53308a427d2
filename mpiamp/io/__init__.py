"""Users' files: one reader per format, and the problem and result files that mpiamp writes."""

from __future__ import annotations

import os
import warnings
from typing import Any

from mpiamp.errors import FileWarning
from mpiamp.io.formats.opening import open_file, split_source
from mpiamp.io.formats.stored import check_finite

__all__ = ["read"]


def read(path: str | os.PathLike[str], name: str | None = None) -> Any:
    """One array, dense or SciPy sparse, as the program that saved it shows it. Not collective.

    `path` may also be "FILE:NAME". No name is needed if the file holds one array. In a table, a name
    picks a column.
    """
    file = os.fspath(path)
    if name is None:
        file, name = split_source(file)
    with open_file(file) as contents:
        stored = contents.only() if name is None else contents.named(name)
        array = stored.whole()
        for note in stored.inspect():
            warnings.warn(note, FileWarning, stacklevel=2)
    if contents.is_table and array.shape[1:] == (1,):
        array = array[:, 0]
    check_finite(array, stored.label)
    return array
