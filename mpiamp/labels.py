"""The labels of data frames, by which rows and columns are matched. pandas itself is not loaded."""

from __future__ import annotations

from typing import Any

from mpiamp.errors import InputError


def of_columns(table: Any) -> list[str] | None:
    """None for anything but a data frame."""
    return [str(name) for name in table.columns] if hasattr(table, "iloc") and table.ndim == 2 else None


def aligned(A: Any, other: Any, name: str) -> Any:
    """`other` with its rows in the order of A's, if both have an index."""
    if not (hasattr(A, "iloc") and hasattr(other, "iloc")) or A.ndim < 2 or A.index.equals(other.index):
        return other
    shared = A.index.isin(other.index)
    if len(A) == len(other) and shared.all() and A.index.is_unique and other.index.is_unique:
        return other.loc[A.index]
    if not shared.any() and any(type(each.index).__name__ == "RangeIndex" for each in (A, other)):
        return other  # One has labels, and the other only positions.
    raise InputError(
        f"the rows of A and of {name} have different labels, or repeated ones in another order. Give both "
        f"the same index, or pass {name}.to_numpy() to match them by position"
    )


def in_order(table: Any, names: list[str] | None, what: str) -> Any:
    """A data frame with just the columns of those names, in that order."""
    own = of_columns(table)
    if own is None or names is None or own == names:
        return table
    return table.iloc[:, places(names, own, what)]


def places(wanted: list[str], found: list[str], what: str) -> list[int]:
    """Where each wanted name is among those found."""
    place = {name: position for position, name in enumerate(found)}
    if absent := [name for name in wanted if name not in place]:
        raise InputError(f"{what} lacks {len(absent)} of the fit's columns, such as {absent[0]!r}")
    if wanted != found and (len(place) < len(found) or len(set(wanted)) < len(wanted)):
        raise InputError(
            f"{what} has its columns in another order, and their names repeat, so they cannot be matched"
        )
    return list(range(len(found))) if wanted == found else [place[name] for name in wanted]
