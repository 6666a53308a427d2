"""Writing CSV that a spreadsheet opens as it was meant."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_csv(path: Path, rows: Iterable[Iterable[Any]], texts: Iterable[str], quoted: bool = False) -> None:
    """`texts` are the user's words among the cells. With `quoted`, all text gets quotation marks."""
    # Without the byte-order mark, Excel would garble accented names.
    encoding = "utf-8" if all(text.isascii() for text in texts) else "utf-8-sig"
    with open(path, "w", newline="", encoding=encoding) as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC if quoted else csv.QUOTE_MINIMAL)
        writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r"))
    return f"'{name}" if is_formula else name
