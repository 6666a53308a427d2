"""Writing a problem: A, y and perhaps the true x."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.atomic import replacing_together, writing
from mpiamp.io.formats.stored import cut, describe, length, within
from mpiamp.io.output import HDF5_SUFFIXES, check_target
from mpiamp.io.rank_names import is_per_rank
from mpiamp.io.stamp import STAMP
from mpiamp.machine import memory
from mpiamp.parallel.world import World

SUFFIXES = (*HDF5_SUFFIXES, ".npz")
CHUNK_BYTES = 1 << 20
RUN_BYTES = (2 << 10, 8 << 10)
"""Bounds on a chunk's row. Longer ones are copied faster, but a narrow block of columns reads in vain."""

Vectors = tuple[Array | None, Array | None]
"""The whole y and the true x."""


def check_problem_output(path: str | os.PathLike[str], inputs: Iterable[Any], world: World) -> None:
    """Refuses a problem file that breaks the rule for writing, or has {rank} in its name. Collective."""
    with world.together():
        if is_per_rank(os.fspath(path)):
            raise InputError(f"cannot write {path}: a problem is written as one file, without {{rank}}")
    check_target(os.fspath(path), SUFFIXES, inputs, world, "problem file")


def write_problem(
    path: str | os.PathLike[str],
    shape: tuple[int, int],
    dtype: Any,
    panels: Iterable[tuple[int, Array]],
    vectors: Callable[[], Vectors],
    world: World,
    attributes: Mapping[str, Any],
) -> None:
    """Writes a dense problem as HDF5, in bounded memory, or as .npz. Collective.

    `panels` gives (first row, C-ordered rows) for this rank's own rows, and must not communicate.
    `vectors` is collective, and is called after the last panel.
    """
    path = os.fspath(path)
    write = _write_npz if path.lower().endswith(".npz") else write_tiles
    tiles = ((first_row, 0, panel) for first_row, panel in panels)
    write(path, shape, np.dtype(dtype), tiles, vectors, world, attributes)


def write_tiles(
    path: str,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    tiles: Iterable[tuple[int, int, Array]],
    vectors: Callable[[], Vectors],
    world: World,
    attributes: Mapping[str, Any],
    column_names: list[str] | None = None,
    most: int = 0o777,
) -> None:
    """As `write_problem`, for HDF5, from (first row, first column, values). Collective.

    Serial HDF5 allows one writer, so rank 0 lays the chunks out, and all ranks fill them with plain writes.
    """
    from mpiamp.io.hdf5_output import MOST_CHECKED_BYTES, editing

    if shape[0] * shape[1] * dtype.itemsize <= MOST_CHECKED_BYTES:
        A = _assembled(shape, dtype, tiles, world)
        return write_whole(path, A, vectors(), world, attributes, column_names, most)
    with replacing_together(path, world.rank == 0, world, most) as own:
        with world.together(), writing(path):
            needed = shape[0] * shape[1] * dtype.itemsize
            if own is not None and needed > (free := shutil.disk_usage(own).free):
                raise InputError(f"cannot write {path}: it needs {needed:,} bytes, and {free:,} are free")
        chunks = _Chunks(shape, dtype)
        with world.together(), writing(path):
            if own is not None:
                with editing(own, "w") as file:
                    chunks.lay_out(file)
        chunks.offsets, temporary = world.broadcast(chunks.offsets), world.agree(own)
        assert temporary is not None
        try:
            with world.together(), writing(path), open(temporary, "rb+") as stream:
                for first_row, first_column, tile in tiles:
                    chunks.fill(stream, first_row, first_column, tile)
                stream.flush()
                os.fsync(stream.fileno())
            y_and_x = vectors()
        except BaseException:
            # A rank that fails alone aborts the job, and rank 0 would have no chance to clean up.
            temporary.unlink(missing_ok=True)
            raise
        with world.together(), writing(path):
            if own is not None:
                with editing(own, "r+") as file:
                    _put_rest(file, y_and_x, column_names, attributes)


def write_whole(
    path: str,
    A: Any,
    vectors: Vectors,
    world: World,
    attributes: Mapping[str, Any],
    column_names: list[str] | None,
    most: int,
) -> None:
    """Writes rank 0's A as HDF5: a dense array, or CSR or CSC in the layout of AnnData. Collective."""
    from mpiamp.io.hdf5_output import editing, put_arrays

    with replacing_together(path, world.rank == 0, world, most) as own, world.together(), writing(path):
        if own is not None:
            with editing(own, "w") as file:
                if isinstance(A, np.ndarray):
                    file.create_dataset("A", data=A, chunks=chunk_shape(A.shape, A.dtype), fletcher32=True)
                else:
                    group = file.create_group("A")
                    put_arrays(group, {"data": A.data, "indices": A.indices, "indptr": A.indptr})
                    group.attrs.update({"encoding-type": f"{A.format}_matrix", "encoding-version": "0.1.0"})
                    group.attrs["shape"] = A.shape
                _put_rest(file, vectors, column_names, attributes)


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
        self.offsets: Array = np.zeros(
            (_parts(shape[0], self.height), _parts(shape[1], self.width)), np.int64
        )

    def lay_out(self, file: Any) -> None:
        """Creates A with every chunk allocated and none written."""
        from h5py import h5d, h5p, h5s, h5t

        from mpiamp.io.formats.hdf5.backing import chunk_offsets

        options = h5p.create(h5p.DATASET_CREATE)
        options.set_chunk((self.height, self.width))
        options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        options.set_fill_time(h5d.FILL_TIME_NEVER)
        options.set_obj_track_times(False)
        space, kind = h5s.create_simple(self.shape), h5t.py_create(self.dtype, logical=True)
        for (row, column), offset in chunk_offsets(h5d.create(file.id, b"A", kind, space, options)).items():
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


def _named(vectors: Vectors) -> dict[str, Any]:
    return {name: each for name, each in zip("yx", vectors, strict=True) if each is not None}


def _put_rest(
    file: Any, vectors: Vectors, column_names: list[str] | None, attributes: Mapping[str, Any]
) -> None:
    from mpiamp.io.hdf5_output import put_arrays, put_attributes, put_text

    put_arrays(file, _named(vectors))
    put_text(file, "column_names", column_names)
    put_attributes(file, {**attributes, **STAMP})


def _assembled(
    shape: tuple[int, int], dtype: np.dtype[Any], tiles: Iterable[tuple[int, int, Array]], world: World
) -> Array:
    """The whole A, on rank 0. Collective."""
    with world.together():
        A = np.zeros(shape, dtype)
        for row, column, tile in tiles:
            A[row : row + tile.shape[0], column : column + tile.shape[1]] = tile
    return world.sum_at_root(A)


def _write_npz(
    path: str,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    tiles: Iterable[tuple[int, int, Array]],
    vectors: Callable[[], Vectors],
    world: World,
    attributes: Mapping[str, Any],
) -> None:
    with world.together():
        what = f"writing A ({describe(shape)}) as .npz, which unlike .h5 holds it whole on every rank,"
        memory.require(2 * shape[0] * shape[1] * dtype.itemsize, what)
    arrays = {"A": _assembled(shape, dtype, tiles, world), **_named(vectors())}
    # As text, so that the numeric arrays are the problem's alone.
    arrays["attributes"] = json.dumps({**attributes, **STAMP}, default=str)
    with replacing_together(path, world.rank == 0, world) as own, world.together(), writing(path):
        if own is not None:
            with open(own, "wb") as stream:
                np.savez(stream, **arrays)
