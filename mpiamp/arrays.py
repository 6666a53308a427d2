"""The array type of every signature, and what treats real and complex arrays alike."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def energy(vector: Array) -> float:
    """The sum of squared magnitudes."""
    return float(np.vdot(vector, vector).real)


def squares(array: Array) -> Array:
    """The squared magnitudes, of real entries in one pass."""
    return array.real**2 + array.imag**2 if array.dtype.kind == "c" else array * array


def as_reals(array: Array) -> Array:
    """A view in which real and imaginary parts alternate along the last axis, which must be contiguous."""
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array


def as_records(*arrays: Array) -> Array:
    """Arrays of one length as the fields of one, which can travel in a single message."""
    records = np.empty(
        len(arrays[0]), [(f"f{k}", each.dtype, each.shape[1:]) for k, each in enumerate(arrays)]
    )
    for field, each in zip(fields(records), arrays, strict=True):
        field[...] = each
    return records


def fields(records: Array) -> list[Array]:
    """The inverse, as views."""
    return [records[name] for name in records.dtype.names or ()]


def in_parts(columns: Array) -> list[Array]:
    """Those columns, so few at a time that their entries can be written out."""
    return [columns[first : first + 16] for first in range(0, len(columns), 16)]


def length(part: slice) -> int:
    return int(part.stop - part.start)


def cut(part: slice, step: int) -> Iterator[slice]:
    """Pieces of `part` that end at multiples of `step`."""
    start = part.start
    while start < part.stop:
        stop = min((start // step + 1) * step, part.stop)
        yield slice(start, stop)
        start = stop


def within(piece: slice, part: slice) -> slice:
    """The place of `piece`, counted from the start of `part`."""
    return slice(piece.start - part.start, piece.stop - part.start)
