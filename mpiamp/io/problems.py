"""Writing a problem: A, y and perhaps the true x."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import numpy as np
from h5py import h5d, h5p

from mpiamp.arrays import Array, cut, length, within
from mpiamp.errors import InputError, writing
from mpiamp.io import hdf5_output
from mpiamp.io.atomic import replacing_together
from mpiamp.io.formats.hdf5.backing import chunk_offsets
from mpiamp.io.formats.stored import describe
from mpiamp.io.stamp import STAMP, as_json
from mpiamp.machine import memory
from mpiamp.parallel.world import World

CHUNK_BYTES = 1 << 20
RUN_BYTES = (2 << 10, 8 << 10)
"""Bounds on a chunk's row. Longer ones are copied faster, but a narrow block of columns reads in vain."""

Tile = tuple[int, int, Array]
"""Its first row, its first column, and its values."""


def write_problem(
    path: str,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    tiles: Iterable[Tile],
    others: Callable[[], dict[str, Any]],
    world: World,
    attributes: Mapping[str, Any],
    most: int = 0o777,
) -> None:
    """Writes a dense problem as HDF5, in bounded memory, or as .npz. Collective.

    `tiles` are this rank's share of A, and must not communicate. `others` gives y and the other arrays by
    name. It is collective, and is called after the last tile.
    """
    nbytes, as_npz = shape[0] * shape[1] * dtype.itemsize, path.lower().endswith(".npz")
    if as_npz or nbytes <= hdf5_output.MOST_CHECKED_BYTES:
        with world.together():
            what = f"writing A ({describe(shape)}) as .npz, which unlike .h5 holds it whole on every rank,"
            memory.require(2 * nbytes, what)
            A = np.zeros(shape, dtype)
            for row, column, values in tiles:
                A[row : row + values.shape[0], column : column + values.shape[1]] = values
        return write_whole(path, world.sum(A), others(), world, attributes, most)

    # Serial HDF5 allows one writer, so rank 0 lays the chunks out, and all ranks fill them with plain writes.
    chunks = _Chunks(shape, dtype)
    with replacing_together(path, world.rank == 0, world, most) as own:
        with world.together(), writing(path):
            if own is not None:
                if nbytes > (free := shutil.disk_usage(own).free):
                    raise InputError(f"cannot write {path}: it needs {nbytes:,} bytes, and {free:,} are free")
                with hdf5_output.editing(own, "w") as file:
                    chunks.lay_out(file)
        chunks.offsets, temporary = world.broadcast(chunks.offsets), world.agree(own)
        assert temporary is not None
        try:
            with world.together(), writing(path), open(temporary, "rb+") as stream:
                for tile in tiles:
                    chunks.fill(stream, *tile)
                stream.flush()
                os.fsync(stream.fileno())
            arrays = others()
        except BaseException:
            # A rank that fails alone aborts the job, and rank 0 would have no chance to clean up.
            temporary.unlink(missing_ok=True)
            raise
        with world.together(), writing(path):
            if own is not None:
                with hdf5_output.editing(own, "r+") as file:
                    hdf5_output.put(file, arrays, {**attributes, **STAMP})


def write_whole(
    path: str, A: Any, others: dict[str, Any], world: World, attributes: Mapping[str, Any], most: int
) -> None:
    """Writes rank 0's A: a dense array or, in the layout of AnnData, a CSR or CSC matrix. Collective."""
    attributes = {**attributes, **STAMP}
    with replacing_together(path, world.rank == 0, world, most) as own, world.together(), writing(path):
        if own is not None and path.lower().endswith(".npz"):
            with open(own, "wb") as stream:
                # The attributes are text, so that the numeric arrays are the problem's alone.
                np.savez(stream, A=A, **others, attributes=as_json(attributes))
        elif own is not None:
            with hdf5_output.editing(own, "w") as file:
                if isinstance(A, np.ndarray):
                    file.create_dataset("A", data=A, chunks=chunk_shape(A.shape, A.dtype), fletcher32=True)
                else:
                    parts = {"data": A.data, "indices": A.indices, "indptr": A.indptr}
                    layout = {"encoding-type": f"{A.format}_matrix", "encoding-version": "0.1.0"}
                    hdf5_output.put(file.create_group("A"), parts, layout | {"shape": np.array(A.shape)})
                hdf5_output.put(file, others, attributes)


def chunk_shape(shape: tuple[int, int], dtype: np.dtype[Any]) -> tuple[int, int]:
    """Chunks that blocks of rows and of columns both read in long runs, evened out so that all are full."""
    rows, columns = shape
    shortest, longest = (each // dtype.itemsize for each in RUN_BYTES)
    width = min(columns, longest, max(shortest, columns // 16))
    height = min(rows, CHUNK_BYTES // (width * dtype.itemsize))
    return _parts(rows, _parts(rows, height)), _parts(columns, _parts(columns, width))


def _parts(total: int, each: int) -> int:
    return -(-total // each)


class _Chunks:
    """The chunks of A, and the byte at which each lies in the file."""

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self.height, self.width = chunk_shape(shape, dtype)
        self.offsets: Array = np.zeros((_parts(shape[0], self.height), _parts(shape[1], self.width)), int)

    def lay_out(self, file: Any) -> None:
        """Creates A with every chunk allocated and none written."""
        options, chunks = h5p.create(h5p.DATASET_CREATE), (self.height, self.width)
        options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        A = file.create_dataset("A", self.shape, self.dtype, chunks=chunks, fill_time="never", dcpl=options)
        for (row, column), offset in chunk_offsets(A.id).items():
            self.offsets[row // self.height, column // self.width] = offset

    def fill(self, stream: IO[bytes], first_row: int, first_column: int, tile: Array) -> None:
        rows = slice(first_row, first_row + tile.shape[0])
        columns = slice(first_column, first_column + tile.shape[1])
        for band in cut(rows, self.height):
            for span in cut(columns, self.width):
                self._fill_one(stream, band, span, tile[within(band, rows), within(span, columns)])

    def _fill_one(self, stream: IO[bytes], band: slice, span: slice, values: Array) -> None:
        (down, row), (across, column) = divmod(band.start, self.height), divmod(span.start, self.width)
        start = int(self.offsets[down, across]) + (row * self.width + column) * self.dtype.itemsize
        if column == 0 and span.stop == self.shape[1]:
            values = np.pad(values, ((0, 0), (0, self.width - length(span))))
        values = np.ascontiguousarray(values, self.dtype)
        # Where a chunk's rows are shared with another tile, each row is a write of its own.
        for number, run in enumerate([values] if values.shape[1] == self.width else values):
            stream.seek(start + number * self.width * self.dtype.itemsize)
            stream.write(run.data)
