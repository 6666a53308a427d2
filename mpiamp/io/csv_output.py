"""Writing CSV that a spreadsheet opens as it was meant."""

import csv
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, columns: Sequence[tuple[str, Any]], quoted: bool = True) -> None:
    """`columns` are the names and the cells. With `quoted`, all text gets quotation marks."""
    lists = [[name, *(cells.tolist() if isinstance(cells, np.ndarray) else cells)] for name, cells in columns]
    # Without the byte-order mark, Excel would garble accented names.
    is_ascii = all(cell.isascii() for cell in chain(*lists) if isinstance(cell, str))
    with open(path, "w", newline="", encoding="utf-8" if is_ascii else "utf-8-sig") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC if quoted else csv.QUOTE_MINIMAL)
        writer.writerows(map(_defused, row) for row in zip(*lists, strict=True))


def by_side(name: str, values: Any, sides: Sequence[Any] | None = None) -> list[tuple[str, Any]]:
    """A vector as one column, or a matrix as one for each right-hand side, whose name or number it gets."""
    if values.ndim == 1:
        return [(name, values)]
    return [(f"{name}_{sides[k] if sides else k + 1}", column) for k, column in enumerate(values.T)]


def _defused(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell
