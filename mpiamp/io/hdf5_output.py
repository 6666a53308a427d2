"""Writing HDF5 so that a full disk is an ordinary OSError."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpiamp.io.stamp import as_json

OLDEST_WITH_CHECKSUMS = ("v108", "v108")
"""HDF5 1.8 reads such a file, and notices a changed byte in a shape, a type or an attribute."""

MOST_CHECKED_BYTES = 8 << 20
"""Checking this much takes some milliseconds. On a large A it would make loading several times slower."""


class _Forgiving(io.FileIO):
    """Hides failures from HDF5, which cannot close a file after a failed write, and crashes at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
        return size or 0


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


def put(group: h5py.Group, arrays: Mapping[str, Any], attributes: Mapping[str, Any]) -> None:
    """An inner mapping becomes a group, and None is left out. An attribute that HDF5 lacks becomes JSON."""
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            put(group.create_group(name, track_order=True), value, {})
        elif value is not None and (array := np.asarray(value)).dtype.kind in "OU":
            group.create_dataset(name, array.shape, h5py.string_dtype(), array.astype(object))
        elif value is not None:
            # Small arrays get HDF5's own checksum, which every program that reads or edits them keeps up.
            checked = array.ndim > 0 and 0 < array.nbytes <= MOST_CHECKED_BYTES
            group.create_dataset(
                name, data=array, chunks=array.shape if checked else None, fletcher32=checked
            )
    for name, value in attributes.items():
        native = isinstance(value, str | float | complex | np.number | np.bool_ | np.ndarray)
        group.attrs[name] = (
            value if native or (isinstance(value, int) and abs(value) < 2**63) else as_json(value)
        )
