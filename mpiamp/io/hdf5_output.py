"""Writing HDF5 so that a full disk is an ordinary OSError."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

OLDEST_WITH_CHECKSUMS = ("v108", "v108")
"""HDF5 1.8 reads such a file, and notices a changed byte in a shape, a type or an attribute."""

MOST_CHECKED_BYTES = 8 << 20
"""Checking this much takes some milliseconds. On a large A it would make loading several times slower."""


class _Forgiving(io.FileIO):
    """Hides failures from HDF5, which cannot close a file after a failed write, and crashes at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._noting():
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._noting():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error


@contextmanager
def editing(path: Path, mode: str) -> Iterator[h5py.File]:
    """An existing file, emptied if `mode` is "w" and extended if it is "r+"."""
    with _Forgiving(path, "r+") as stream:
        try:
            with h5py.File(stream, mode, libver=OLDEST_WITH_CHECKSUMS) as file:
                yield file
        finally:
            if stream.failure is not None:
                raise stream.failure


def put_attributes(node: Any, values: Mapping[str, Any]) -> None:
    """Numbers and text as they are, anything else as JSON. None is left out."""
    for name, value in values.items():
        native = isinstance(value, str | float | complex | np.number | np.bool_ | np.ndarray)
        if native or (isinstance(value, int) and abs(value) < 2**63):
            node.attrs[name] = value
        elif value is not None:
            node.attrs[name] = as_json(value)


def put_arrays(group: Any, arrays: Mapping[str, Any]) -> None:
    """Small arrays get HDF5's own checksum, which every program that reads or edits them keeps up."""
    for name, array in arrays.items():
        checked = array.ndim > 0 and 0 < array.nbytes <= MOST_CHECKED_BYTES
        group.create_dataset(name, data=array, chunks=array.shape if checked else None, fletcher32=checked)


def put_text(group: Any, name: str, lines: list[str] | None) -> None:
    if lines is not None:
        group.create_dataset(name, (len(lines),), h5py.string_dtype(), np.array(lines, object))


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))
