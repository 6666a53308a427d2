"""NumPy's .npy and .npz, and the .npz of scipy.sparse. Pickled objects are never loaded."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mpiamp.arrays import Array, cut, length
from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import PIECE_BYTES, Loaded, checked_sparse
from mpiamp.io.formats.tiled import Tiled
from mpiamp.machine import memory

SHORT_LINE_BYTES = 8 << 10
"""Reading a whole line this short is cheaper than a system call for its part."""

SPARSE_MEMBERS = {
    "format",
    "shape",
    "data",
    "indices",
    "indptr",
    "row",
    "col",
    "coords",
    "offsets",
    "_is_array",
}


class Flat(Tiled):
    """Values that lie one after another in a stream. Plain reads, unlike a map, add no resident pages."""

    def __init__(
        self,
        path: str,
        name: str,
        stream: Any,
        stored_shape: tuple[int, ...],
        dtype: np.dtype[Any],
        column_major: bool,
        rewinds: bool,
    ) -> None:
        super().__init__(path, name, stored_shape, column_major)
        self.stored_dtype = dtype
        self._stream = stream
        self._start = stream.tell()
        self.can_stream = rewinds

    def _tile(self, span: slice, transposing: bool) -> tuple[int, int]:
        # Going back in a zip member means unpacking it again from its start.
        return super()._tile(span, transposing and self.can_stream)

    def _whole(self) -> Array:
        whole = np.empty(self.stored_shape, self.stored_dtype)
        self._read(whole, 0)
        return whole if whole.dtype.isnative else whole.byteswap(inplace=True).view(self.dtype)

    def _fill(self, target: Array, place: tuple[slice, slice], lines: slice, span: slice) -> None:
        tile, width = target[place], self.stored_shape[1]
        if length(span) == width and tile.flags.c_contiguous:
            self._read(tile, lines.start * width)
        elif width * tile.itemsize <= SHORT_LINE_BYTES:
            for some in cut(slice(0, len(tile)), PIECE_BYTES // SHORT_LINE_BYTES):
                whole_lines = np.empty((length(some), width), tile.dtype)
                self._read(whole_lines, (lines.start + some.start) * width)
                tile[some] = whole_lines[:, span]
        else:
            for number, line in enumerate(tile, lines.start):
                self._read(line, number * width + span.start)

    def _read(self, array: Array, first_entry: int) -> None:
        self._seek(self._start + first_entry * array.itemsize)
        rest = array.reshape(-1).view(np.uint8).data
        while rest:
            count = self._stream.readinto(rest[:PIECE_BYTES])
            if not count:
                raise InputError(f"{self.label} is truncated at byte {self._stream.tell():,}")
            rest = rest[count:]

    def _seek(self, offset: int) -> None:
        """A zip member is read all the way, so that whoever reads its last entry also checks its CRC."""
        if self.can_stream:
            self._stream.seek(offset)
            return
        if offset < self._stream.tell():
            self._stream.seek(0)
        for piece in cut(slice(self._stream.tell(), offset), PIECE_BYTES):
            self._stream.read(length(piece))


def read_npy(contents: Contents) -> None:
    stream = contents.keep(open(contents.path, "rb", buffering=0))  # noqa: SIM115
    _add(contents, "", stream, os.path.getsize(contents.path), rewinds=True)


def read_npz(contents: Contents) -> None:
    import zipfile

    archive = contents.keep(zipfile.ZipFile(contents.path))
    members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
    if not members:
        raise InputError(
            f"{contents.path} is a zip archive, and neither .npz nor a workbook. Unpack it first"
        )
    if {"format", "shape", "data"} <= members.keys():
        parts = [members.pop(name) for name in SPARSE_MEMBERS & members.keys()]
        memory.require(sum(part.file_size for part in parts), contents.path)
        for part in parts:
            with archive.open(part) as stream:
                _header(stream, part.file_size, f"{contents.path}:{part.filename}")
        _add_sparse(contents)
    for name, member in members.items():
        _add(contents, name, contents.keep(archive.open(member)), member.file_size, rewinds=False)


def _add(contents: Contents, name: str, stream: Any, size: int, rewinds: bool) -> None:
    shape, column_major, dtype = _header(stream, size, f"{contents.path}:{name}" if name else contents.path)
    if dtype.kind not in "biufc":
        contents.others[name] = (
            "pickled objects, which are never loaded" if dtype.hasobject else f"{dtype} values"
        )
        return
    stored_shape = shape[::-1] if column_major else shape
    contents.add(Flat(contents.path, name, stream, stored_shape, dtype, column_major, rewinds))


def _header(stream: Any, size: int, label: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is stored by columns, and the type. These must account for `size` bytes."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    needed = stream.tell() + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise InputError(f"{label} is truncated: it ends at byte {size:,} of {needed:,}")
    if size > needed and not dtype.hasobject and not _saved_again(stream, needed):
        raise InputError(f"{label} is damaged: it has {size:,} bytes, and its header accounts for {needed:,}")
    return shape, column_major, dtype


def _saved_again(stream: Any, end: int) -> bool:
    """Whether another array follows, as when `numpy.save` is called twice on one open file."""
    start = stream.tell()
    stream.seek(end)
    found = stream.read(len(npy.MAGIC_PREFIX))
    stream.seek(start)
    return bool(found == npy.MAGIC_PREFIX)


def _add_sparse(contents: Contents) -> None:
    from scipy import sparse

    matrix = sparse.load_npz(contents.path)
    memory.require(8 * max(matrix.shape), contents.path)
    matrix = checked_sparse(matrix)
    as_array = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
    contents.add(Loaded.of(contents.path, "A", as_array(matrix)))
