"""Labels: those of data frames, by which rows and columns are matched, and classes that are words.

pandas itself is not loaded.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError

_CONTROL = re.compile(
    r"controls?|ctrl|healthy|normal|benign|neg(ative)?|no?|none|false|absent|(un|non|not?[ _-]).+"
)
"""Words for the class that lacks the condition."""


def of_columns(table: Any) -> list[str] | None:
    """None for anything but a data frame or an Arrow table."""
    if hasattr(table, "column_names"):
        return list(map(str, table.column_names))
    is_frame = hasattr(table, "columns") and hasattr(table, "dtypes")
    return list(map(str, table.columns)) if is_frame else None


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


def in_order(table: Any, names: list[str] | None, what: str, one_row: bool = True) -> Any:
    """A table with just the columns of those names, in that order. A series of names may be `one_row`."""
    own = of_columns(table)
    if one_row and names and hasattr(table, "iloc") and table.ndim == 1:
        own = list(map(str, table.index))
        numbered = own == list(map(str, range(len(own)))) and set(own) != set(names)
        return (table if numbered else table.iloc[places(names, own, what)]).infer_objects().to_numpy()
    if own is None:
        return table
    order = list(range(len(own))) if names is None else places(names, own, what)
    if hasattr(table, "iloc"):
        return table.iloc[:, order]
    return np.asarray(table.select(order) if hasattr(table, "column_names") else table[:, order])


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


def folded(name: str) -> str:
    """One form for the ways to type a name: in any letter case, and with accents composed or not."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def words_of(y: Any) -> list[str]:
    """The entries of a y that is one column of words. There are none if it is anything else."""
    if str(getattr(y, "device", "cpu")) != "cpu":
        return []
    entries = np.asarray(y, None if hasattr(y, "dtype") else object)
    if entries.dtype.kind not in "OSUT" or entries.shape[1:] not in ((), (1,)):
        return []
    words = [each.decode() if isinstance(each, bytes) else each for each in entries.ravel().tolist()]
    gaps = [row for row, each in enumerate(words) if not (isinstance(each, str) and each.strip())]
    if 0 < len(gaps) < len(words):
        raise InputError(f"y holds words, but row {gaps[0]} (counting from 0) has none")
    return [] if gaps else words


def two_classes(words: Iterable[str], what: str) -> tuple[str, str]:
    """The control and the case, in any letter case. Unless their meaning tells, the case is sorted last."""
    kinds = {folded(word): word.strip() for word in sorted(set(words))}
    if len(kinds) != 2:
        shown = ", ".join(map(repr, list(kinds.values())[:3]))
        raise InputError(f"{what} must hold numbers or two classes, but has {len(kinds):,}: {shown}")
    control, case = sorted(
        kinds, key=lambda word: (word in ("case", "cases"), not _CONTROL.fullmatch(word), word)
    )
    return kinds[control], kinds[case]


def coded(words: list[str], classes: tuple[str, str]) -> Array:
    """1 for a case, and otherwise 0."""
    case = folded(classes[1])
    return np.array([folded(word) == case for word in words], float)


def coding(classes: tuple[str, str]) -> str:
    return f"{classes[1]!r} is the case, coded 1, and {classes[0]!r} is the control, coded 0."
