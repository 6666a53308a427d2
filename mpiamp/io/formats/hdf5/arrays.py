"""Dense and sparse arrays in an HDF5 file, read by block."""

import itertools
import math
from functools import cache, cached_property, partial
from typing import Any

import h5py
import numpy as np

from mpiamp.arrays import Array, cut, length, within
from mpiamp.errors import InputError, reading
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.hdf5.backing import Backing, Broken, chunk_offsets
from mpiamp.io.formats.hdf5.packing import Packing
from mpiamp.io.formats.stored import PIECE_BYTES, Order, Stored, checked_sparse
from mpiamp.io.formats.tiled import Tiled

COMPLEX_FIELDS = {("real", "imag"), ("re", "im"), ("r", "i"), ("re_", "im_"), ("real", "imaginary")}
LEAST_DIRECT_CHUNK_BYTES = 64 << 10
"""For smaller chunks, a call from Python for each costs more than the copy that it saves."""

MOST_GAPS = 3
"""A virtual data set may have thousands of sources, each with its own note."""

MOST_CHUNKS = 512
"""HDF5 keeps some kilobytes for each chunk that one read touches."""


class Dataset(Tiled):
    """A dense array."""

    can_stream = True

    def __init__(self, contents: Contents, name: str, dataset: h5py.Dataset, column_major: bool) -> None:
        super().__init__(contents.path, name, dataset.shape, column_major)
        self._dataset, self._check = dataset, cache(partial(_gaps, contents, self.label, [dataset]))
        self.stored_dtype, self._memory_type = number_types(dataset.dtype)
        self._packing = packing = Packing(dataset, self.stored_dtype)
        if packing.dtype != self.stored_dtype:
            self.stored_dtype = self._memory_type = packing.dtype
        self.dtype = self.stored_dtype
        if packing.rescales:
            factors = f"scale_factor ({packing.scale:g}) and add_offset ({packing.offset:g})"
            self.notes = [f"{self.label} is unpacked by its {factors}."]

    def _tile(self, span: slice, transposing: bool) -> tuple[int, int]:
        chunks = self._dataset.chunks
        if chunks is None:
            return super()._tile(span, transposing)
        # Whole chunks, so that none is read or unpacked twice.
        count = min(MOST_CHUNKS, max(1, PIECE_BYTES // (chunks[0] * chunks[1] * self.stored_dtype.itemsize)))
        across = min(count, -(-self.stored_shape[1] // chunks[1]))
        return chunks[0] * (count // across), chunks[1] * across

    def _whole(self) -> Array:
        if len(self.stored_shape) == 2:
            return np.asarray(super()._whole())
        whole = np.empty(self.stored_shape, self.stored_dtype)
        if whole.size:
            self._dataset.read_direct(whole.view(self._memory_type))
        self._unpack(whole, (0,) * whole.ndim)
        return whole.astype(self.dtype, copy=False)

    def _fill(self, target: Array, place: tuple[slice, slice], lines: slice, span: slice) -> None:
        if self._chunk_offsets is None:
            self._dataset.read_direct(target.view(self._memory_type), (lines, span), place)
        else:
            self._read_chunks(self._chunk_offsets, target[place], lines, span)
        self._unpack(target[place], (lines.start, span.start))

    @cached_property
    def _chunk_offsets(self) -> dict[tuple[int, ...], int] | None:
        """Where each chunk lies, if the array is large and its bytes in the file are just its values."""
        dataset, itemsize = self._dataset, self.stored_dtype.itemsize
        chunks, file = dataset.chunks, dataset.file
        plain = (
            chunks is not None
            and hasattr(dataset.id, "chunk_iter")
            # HDF5 misplaces the chunks that it lists of an array whose later axes can grow.
            and dataset.maxshape[1:] == dataset.shape[1:]
            and self.entries * itemsize > PIECE_BYTES
            and LEAST_DIRECT_CHUNK_BYTES <= math.prod(chunks) * itemsize <= PIECE_BYTES
            and dataset.id.get_create_plist().get_nfilters() == 0
            and dataset.id.get_type() == h5py.h5t.py_create(self._memory_type, logical=True)
            # Releases of HDF5 disagree on whether offsets count a user block. A writer may not have flushed.
            and (file.userblock_size, file.mode, file.driver) == (0, "r", "sec2")
        )
        if not plain:
            return None
        offsets = chunk_offsets(dataset.id)
        starts = (range(0, whole, each) for whole, each in zip(self.stored_shape, chunks, strict=True))
        return offsets if all(start in offsets for start in itertools.product(*starts)) else None

    def _read_chunks(
        self, offsets: dict[tuple[int, ...], int], tile: Array, lines: slice, span: slice
    ) -> None:
        from mpiamp.machine.kernels import native

        height, width = self._dataset.chunks
        descriptor = self._dataset.file.id.get_vfd_handle()
        for band in cut(lines, height):
            for piece in cut(span, width):
                row, column = band.start % height, piece.start % width
                chunk = offsets[band.start - row, piece.start - column]
                start = chunk + (row * width + column) * tile.itemsize
                target = tile[within(band, lines), within(piece, span)]
                native.read_rows(descriptor, start, width * tile.itemsize, target)

    def _unpack(self, values: Array, origin: tuple[int, ...]) -> None:
        if (gap := self._packing.unpack(values)) is not None:
            entry = ", ".join(map(str, (gap + origin)[:: -1 if self.column_major else 1]))
            raise InputError(f"{self.label} has {self._packing.gap_name} at entry {entry} (counted from 0)")


class Compressed(Stored):
    """A sparse matrix as three data sets, which SciPy calls data, indices and indptr."""

    sparse = True

    def __init__(self, contents: Contents, name: str, parts: list[Any], width: int, by_columns: bool) -> None:
        self._values, self._indices, self._starts = parts
        super().__init__(contents.path, name, (len(self._starts) - 1, width), by_columns)
        self.dtype = number_types(self._values.dtype)[0]
        datasets = [part for part in parts if isinstance(part, h5py.Dataset)]
        self._check = cache(partial(_gaps, contents, self.label, datasets))

    @property
    def entries(self) -> int:
        return len(self._values)

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Any:
        from scipy import sparse

        starts = self._starts[lines.start : lines.stop + 1].astype(np.int64)
        if starts[0] < 0 or starts[-1] > self.entries or (np.diff(starts) < 0).any():
            raise ValueError("its index pointers are out of order")
        width = self.stored_shape[1]
        index_type = np.int32 if max(width, self.entries) < 2**31 else np.int64
        values, indices = [np.empty(0, dtype)], [np.empty(0, index_type)]
        own_starts: Array = np.zeros(len(starts), index_type)
        number_type, memory_type = number_types(self._values.dtype)
        for piece in cut(slice(int(starts[0]), int(starts[-1])), PIECE_BYTES // 8):
            found = self._indices[piece]
            if found.min() < 0 or found.max() >= width:
                raise ValueError("an index lies outside the matrix")
            kept = np.flatnonzero((found >= span.start) & (found < span.stop))
            indices.append((found[kept] - span.start).astype(index_type))
            values.append(self._values.astype(memory_type)[piece].view(number_type)[kept].astype(dtype))
            own_starts += np.searchsorted(kept, starts - piece.start)
        parts = np.concatenate(values), np.concatenate(indices), own_starts
        block = checked_sparse(sparse.csr_array(parts, shape=(length(lines), length(span))))
        return block if order == "C" else block.tocsc()


def _gaps(contents: Contents, label: str, datasets: list[h5py.Dataset]) -> list[str]:
    """Refuses an array whose values are not all there, and tells of parts that were never written."""
    backing = contents.enter_context(Backing(contents.paths))
    with reading(label):
        try:
            gaps = [gap for dataset in datasets for gap in backing.gaps(dataset)]
        except Broken as fault:
            raise InputError(f"{label} {fault}") from None
    return [f"{label} {gap}. The fill value, as a rule 0, is read there." for gap in gaps[:MOST_GAPS]]


def number_types(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The type of the numbers, and the same bytes as HDF5 must be told of them: complex is a record there."""
    names = dtype.names or ()
    for fields in (names, names[::-1]):
        if tuple(map(str.lower, fields)) in COMPLEX_FIELDS:
            part = np.dtype("f4" if dtype[0].kind == "f" and dtype[0].itemsize <= 4 else "f8")
            return np.dtype(f"c{2 * part.itemsize}"), np.dtype([(field, part) for field in fields])
    native = dtype.newbyteorder("=")
    return np.dtype(native.str), native
