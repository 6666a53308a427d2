"""Picking y out of a table."""

from __future__ import annotations

import re

import numpy as np

from mpiamp.errors import InputError
from mpiamp.io.formats.naming import MOST_LISTED, folded
from mpiamp.io.formats.stored import Loaded, Stored


def take_column(table: Stored, name: str) -> Stored:
    return _column(table, column_index(table, name))


def split_off(table: Stored, name: str) -> tuple[Stored, Stored]:
    """The table without that column, and the column."""
    index = column_index(table, name)
    rest = Loaded.of(table.path, table.name, np.delete(table.whole(), index, axis=1))
    if table.column_names is not None:
        rest.column_names = table.column_names[:index] + table.column_names[index + 1 :]
    return rest, _column(table, index)


def usual_target(table: Stored) -> str | None:
    """A column named y, or b unless the columns are simply lettered."""
    names = [folded(name) for name in table.column_names or ()]
    if "y" in names:
        return "y"
    return "b" if "b" in names and not {"a", "c"} & set(names) else None


def column_index(table: Stored, name: str) -> int:
    """By name, else in any letter case, else by number: 1 is the first column of numbers and -1 the last."""
    names, width = table.column_names or [], table.shape[1]
    for form in (str, folded, _words):
        found = [index for index, each in enumerate(names) if form(each) == form(name)]
        if len(found) == 1:
            return found[0]
        if found:
            numbers = " and ".join(str(index + 1) for index in found)
            raise InputError(f"{table.path}: columns {numbers} are both named {name!r}. Give the number")
    if re.fullmatch(r"-?\d+", name) and 1 <= abs(int(name)) <= width:
        return int(name) - 1 if int(name) > 0 else width + int(name)
    raise InputError(f"{table.path} has no column {name!r}. {choices(table)}")


def choices(table: Stored) -> str:
    names = table.column_names
    if names is None:
        return f"It has no header, so give a number from 1 to {table.shape[1]}, or -1 for the last column"
    if len(names) > MOST_LISTED:
        names = [*names[: MOST_LISTED // 2], "...", *names[-MOST_LISTED // 2 :]]
    return f"Its columns are {', '.join(names)}"


def _column(table: Stored, index: int) -> Stored:
    name = table.column_names[index] if table.column_names else str(index + 1)
    column = Loaded.of(table.path, name, table.whole()[:, index].copy())
    column.row_names = table.row_names
    return column


def _words(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", folded(name))
