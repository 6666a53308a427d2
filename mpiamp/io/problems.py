"""Writing a problem: A, y and perhaps the true x."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp import memory
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.atomic import writing
from mpiamp.io.layout import HDF5_SUFFIXES, STAMP, check_target, is_per_rank, replacing_together
from mpiamp.io.stored import cut, describe, length, within
from mpiamp.parallel.world import World

SUFFIXES = (*HDF5_SUFFIXES, ".npz")
CHUNK_SIDE = 256
"""Square chunks let a block of rows and a block of columns both be read in long runs."""

Panels = Iterable[tuple[int, Any]]
Vectors = Callable[[], tuple[Array | None, Array | None]]


def check_problem_output(path: str, inputs: Iterable[Any], world: World) -> None:
    """Refuses a problem file that could not be written, or that is one of `inputs`. Collective."""
    with world.together():
        if is_per_rank(path):
            raise InputError(f"cannot write {path}: a problem is written as one file, without {{rank}}")
    check_target(path, SUFFIXES, inputs, world)


def write_problem(
    path: str | os.PathLike[str],
    shape: tuple[int, int],
    dtype: Any,
    panels: Panels,
    vectors: Vectors,
    world: World,
    attributes: Mapping[str, Any],
    column_names: list[str] | None = None,
) -> None:
    """Writes a dense problem as HDF5, in bounded memory, or as .npz. Collective.

    `panels` gives (first row, C-ordered rows) for this rank's own rows, and must not communicate.
    `vectors` is collective, is called after the last panel, and gives the whole y and the true x or None.
    """
    path = os.fspath(path)
    check_problem_output(path, (), world)
    dtype = np.dtype(dtype)
    with replacing_together(path, world.rank == 0, world) as own:
        with world.together(), writing(path):
            needed = shape[0] * shape[1] * dtype.itemsize
            if own is not None and needed > (free := shutil.disk_usage(own).free):
                raise InputError(
                    f"cannot write {path}: it needs {needed:,} bytes, and the disk has {free:,} free"
                )
        write = _write_npz if path.lower().endswith(".npz") else _write_hdf5
        write(path, own, shape, dtype, panels, vectors, world, {**attributes, **STAMP}, column_names)


def _write_hdf5(
    path: str,
    own: Path | None,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    panels: Panels,
    vectors: Vectors,
    world: World,
    attributes: dict[str, Any],
    column_names: list[str] | None,
) -> None:
    """Serial HDF5 allows one writer, so rank 0 lays the chunks out and all fill them with plain writes."""
    from mpiamp.io.hdf5_output import editing, put_attributes, put_text

    chunk = _chunk_shape(shape)
    offsets = np.zeros((-(-shape[0] // chunk[0]), -(-shape[1] // chunk[1])), np.int64)
    with world.together(), writing(path):
        if own is not None:
            with editing(own, "w") as file:
                _lay_out(file, shape, dtype, chunk, offsets)
    offsets, temporary = world.broadcast(offsets), world.agree(own)
    assert temporary is not None
    with world.together(), writing(path), open(temporary, "rb+") as stream:
        for first_row, panel in panels:
            _fill_chunks(stream, offsets, chunk, first_row, np.asarray(panel, dtype))
        stream.flush()
        os.fsync(stream.fileno())
    y, x = vectors()
    with world.together(), writing(path):
        if own is not None:
            with editing(own, "r+") as file:
                file.update({name: each for name, each in (("y", y), ("x", x)) if each is not None})
                put_text(file, "column_names", column_names)
                put_attributes(file, attributes)


def _chunk_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """About CHUNK_SIDE squared entries, evened out so that the last chunks are nearly full."""
    rows, columns = shape
    height = min(rows, max(CHUNK_SIDE, CHUNK_SIDE**2 // columns))
    width = min(columns, CHUNK_SIDE**2 // height)
    return -(-rows // -(-rows // height)), -(-columns // -(-columns // width))


def _lay_out(
    file: Any, shape: tuple[int, int], dtype: np.dtype[Any], chunk: tuple[int, int], offsets: Array
) -> None:
    """Creates A with every chunk allocated and none written, and notes where each lies."""
    from h5py import h5d, h5p, h5s, h5t

    options = h5p.create(h5p.DATASET_CREATE)
    options.set_chunk(chunk)
    options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    options.set_fill_time(h5d.FILL_TIME_NEVER)
    options.set_obj_track_times(False)
    dataset = h5d.create(file.id, b"A", h5t.py_create(dtype, logical=True), h5s.create_simple(shape), options)

    def note(found: Any) -> None:
        offsets[found.chunk_offset[0] // chunk[0], found.chunk_offset[1] // chunk[1]] = found.byte_offset

    dataset.chunk_iter(note)


def _fill_chunks(stream: Any, offsets: Array, chunk: tuple[int, int], first_row: int, panel: Array) -> None:
    height, width = chunk
    rows = slice(first_row, first_row + len(panel))
    for band in cut(rows, height):
        skipped = band.start % height * width * panel.itemsize
        tile = np.empty((length(band), width), panel.dtype)
        for offset, span in zip(
            offsets[band.start // height], cut(slice(0, panel.shape[1]), width), strict=True
        ):
            tile[:, : length(span)] = panel[within(band, rows), span]
            tile[:, length(span) :] = 0
            stream.seek(offset + skipped)
            stream.write(tile.data)


def _write_npz(
    path: str,
    own: Path | None,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    panels: Panels,
    vectors: Vectors,
    world: World,
    attributes: dict[str, Any],
    column_names: list[str] | None,
) -> None:
    with world.together():
        what = f"writing A ({describe(shape)}) as .npz, which unlike .h5 holds it whole on every rank,"
        memory.require(2 * shape[0] * shape[1] * dtype.itemsize, what)
        A = np.zeros(shape, dtype)
        for first_row, panel in panels:
            A[first_row : first_row + len(panel)] = panel
    A = world.sum_at_root(A)
    y, x = vectors()
    with world.together(), writing(path):
        if own is not None:
            found = {"A": A, "y": y, "x": x, "column_names": column_names}
            arrays: dict[str, Any] = {name: each for name, each in found.items() if each is not None}
            # As text, so that the numeric arrays are the problem's alone.
            arrays["attributes"] = json.dumps(attributes, default=str)
            with open(own, "wb") as stream:
                np.savez(stream, **arrays)
