"""Large tables of plain numbers, through Arrow, which is fast but does not say where a fault lies."""

from __future__ import annotations

import csv
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from mpiamp.arrays import Array
from mpiamp.io.formats.tables.cells import Mark
from mpiamp.io.formats.tables.table import Texts

PIECES, LEAST_PIECE_BYTES = 4, 1 << 16
"""Of a block, which Arrow's threads share."""


def read_plain(
    blocks: Iterable[str],
    size: int,
    separator: str,
    mark: Mark,
    width: int,
    numeric: list[int],
    text: list[int],
) -> tuple[Array, Texts] | None:
    """Those columns of `blocks` of whole lines, which have `size` characters in all.

    None if a row is uneven, or a cell is no plain finite number.
    """
    # Room that is not used takes no memory, and is cheaper than counting the lines.
    matrix, count = np.empty((size // (width + len(numeric)) + 1, len(numeric))), 0
    texts: Texts = {column: [] for column in text}
    options = None
    try:
        for block in blocks:
            if separator == " " and _is_aligned(block[: block.find("\n")]):
                block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
            options = options or _options(block[: block.find("\n")], separator, mark, width, numeric, text)
            options[0].block_size = len(content := block.encode()) // PIECES + LEAST_PIECE_BYTES
            for batch in read_csv(pa.py_buffer(content), *options).to_batches():
                rows = (
                    batch.select(range(len(numeric))).to_tensor(null_to_nan=True, row_major=False).to_numpy()
                )
                if not np.isfinite(rows).all():
                    return None
                matrix[count : count + len(rows)] = rows
                count += len(rows)
                for at, each in enumerate(texts.values(), len(numeric)):
                    each += map(str.strip, batch.column(at).to_pylist())
    except pa.ArrowException:
        return None
    return matrix[:count], texts


def _is_aligned(line: str) -> bool:
    return line.split() != line.split(" ")


def _options(
    line: str, separator: str, mark: Mark, width: int, numeric: list[int], text: list[int]
) -> tuple[ReadOptions, ParseOptions, ConvertOptions]:
    cells = max(width, len(next(csv.reader([line], delimiter=separator), ())))
    kinds = dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(text, pa.string())
    # Separators at the ends of lines make columns that must be empty.
    kinds |= dict.fromkeys(range(width, cells), pa.null())
    types = {str(column): kind for column, kind in kinds.items()}
    return (
        ReadOptions(column_names=list(map(str, range(cells)))),
        ParseOptions(delimiter=separator),
        ConvertOptions(column_types=types, include_columns=list(types), decimal_point=mark, null_values=[""]),
    )
