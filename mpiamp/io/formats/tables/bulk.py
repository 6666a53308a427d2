"""Large tables of plain numbers, through Arrow, which is fast but does not say where a fault lies."""

import csv
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from mpiamp.arrays import Array
from mpiamp.io.formats.tables.cells import Mark
from mpiamp.io.formats.tables.lines import lines_of
from mpiamp.io.formats.tables.table import Texts

BLOCK_BYTES, BLOCK_LINES = (1 << 20, 32 << 20), 200
"""A small block stays in the cache, but Arrow pays for each column of each block."""

MOST_THREADS = 4
"""With more, reading and decoding the file take most of the time."""


def read_plain(
    data: str, part: slice, separator: str, mark: Mark, width: int, numeric: list[int], text: list[int]
) -> tuple[Array, Texts] | None:
    """Those columns of the lines in `data[part]`. None if a row is uneven, or a cell is no finite number."""
    first = next(lines_of(data, part.start)).rstrip("\n")
    aligned = separator == " " and first.split() != first.split(" ")
    options = _options(_single_spaced(first) if aligned else first, separator, mark, width, numeric, text)

    def convert(block: slice) -> tuple[Array, list[list[str]]]:
        content = (_single_spaced(data[block]) if aligned else data[block]).encode()
        (batch,) = read_csv(pa.py_buffer(content), *options).combine_chunks().to_batches()
        rows = batch.select(range(len(numeric))).to_tensor(null_to_nan=True, row_major=False).to_numpy()
        if not np.isfinite(rows).all():
            raise ValueError("a value is missing")
        return rows, [batch.column(at).to_pylist() for at in range(len(numeric), len(numeric) + len(text))]

    # Room that is not used takes no memory, and is cheaper than counting the lines.
    matrix, count = np.empty(((part.stop - part.start) // (width + len(numeric)) + 1, len(numeric))), 0
    texts: Texts = {column: [] for column in text}
    step = min(max(BLOCK_BYTES[0], BLOCK_LINES * len(first)), BLOCK_BYTES[1])
    with ThreadPoolExecutor(min(MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
        try:
            for rows, cells in pool.map(convert, _blocks(data, part, step)):
                matrix[count : count + len(rows)] = rows
                count += len(rows)
                for each, some in zip(texts.values(), cells, strict=True):
                    each += map(str.strip, some)
        except (pa.ArrowException, ValueError):
            return None
    return matrix[:count], texts


def _blocks(data: str, part: slice, step: int) -> Iterator[slice]:
    """Whole lines, about `step` characters at a time."""
    start = part.start
    while start < part.stop:
        stop = data.find("\n", start + step, part.stop) + 1 or part.stop
        yield slice(start, stop)
        start = stop


def _single_spaced(lines: str) -> str:
    return "\n".join(" ".join(line.split()) for line in lines.split("\n"))


def _options(
    line: str, separator: str, mark: Mark, width: int, numeric: list[int], text: list[int]
) -> tuple[ReadOptions, ParseOptions, ConvertOptions]:
    cells = max(width, len(next(csv.reader([line], delimiter=separator), ())))
    kinds = dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(text, pa.string())
    # Separators at the ends of lines make columns that must be empty.
    kinds |= dict.fromkeys(range(width, cells), pa.null())
    types = {str(column): kind for column, kind in kinds.items()}
    names = list(map(str, range(cells)))
    return (
        ReadOptions(use_threads=False, block_size=2 * BLOCK_BYTES[1], column_names=names),
        ParseOptions(delimiter=separator),
        ConvertOptions(column_types=types, include_columns=list(types), decimal_point=mark, null_values=[""]),
    )
