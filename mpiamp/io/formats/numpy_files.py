"""NumPy's .npy and .npz, and the .npz of scipy.sparse. Pickled objects are never loaded."""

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

SPARSE_MEMBERS = {"format", "shape", "data"}
"""What every file from `scipy.sparse.save_npz` holds."""
SPARSE_INDICES = {"indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}


class Flat(Tiled):
    """The array that follows a .npy header in a stream. Plain reads, unlike a map, add no resident pages."""

    def __init__(self, path: str, name: str, stream: Any, size: int) -> None:
        """A file has no `name`, and a member of a zip archive has one. `size` is in bytes."""
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(stream)
        super().__init__(path, name, shape[::-1] if column_major else shape, column_major)
        self.stored_dtype, self.dtype = dtype, dtype.newbyteorder("=")
        self._stream, self._start, self.can_stream = stream, stream.tell(), not name
        end = size if dtype.hasobject else self._start + self.entries * dtype.itemsize
        if size < end:
            raise InputError(f"{self.label} is truncated: it ends at byte {size:,} of {end:,}")
        if size > end:
            self._seek(end)
            # Another array follows if `numpy.save` was called twice on one open file.
            if stream.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                raise InputError(f"{self.label} is damaged: it has {size:,} bytes, and should have {end:,}")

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
    stream = contents.enter_context(open(contents.path, "rb", buffering=0))  # noqa: SIM115
    _add(contents, Flat(contents.path, "", stream, os.path.getsize(contents.path)))


def read_npz(contents: Contents) -> None:
    from zipfile import ZipFile

    path, archive = contents.path, contents.enter_context(ZipFile(contents.path))
    members = {
        name: Flat(path, name, contents.enter_context(archive.open(member)), member.file_size)
        for member in archive.infolist()
        if (name := member.filename.removesuffix(".npy")) != member.filename
    }
    if not members:
        raise InputError(f"{path} is a zip archive, and neither .npz nor a workbook. Unpack it first")
    if members.keys() >= SPARSE_MEMBERS:
        from scipy import sparse

        parts = [members.pop(name) for name in (SPARSE_MEMBERS | SPARSE_INDICES) & members.keys()]
        memory.require(sum(part.nbytes(part.dtype) for part in parts), path)
        memory.require(8 * max((matrix := sparse.load_npz(path)).shape), path)
        matrix = checked_sparse(matrix)
        as_array = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
        contents.add(Loaded.of(path, "A", as_array(matrix)))
    for stored in members.values():
        _add(contents, stored)


def _add(contents: Contents, stored: Flat) -> None:
    if stored.dtype.kind in "biufc":
        contents.add(stored)
    elif stored.dtype.hasobject:
        contents.others[stored.name] = "pickled objects, which are never loaded"
    else:
        contents.others[stored.name] = f"{stored.dtype} values"
