"""Rewriting the user's files as one HDF5 problem file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any

from mpiamp.arrays import Array
from mpiamp.io.formats.stored import PIECE_BYTES, check_finite, cut
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.output import HDF5_SUFFIXES, suffix_among
from mpiamp.io.problems import check_problem_output, chunk_shape, write_tiles, write_whole
from mpiamp.io.sources.problem_source import ProblemSource, open_problem
from mpiamp.machine import memory
from mpiamp.parallel.world import World

TILE_BYTES = 4 * PIECE_BYTES


def convert(
    a_source: str,
    y_source: str | None,
    target: str | None,
    path: str,
    world: World,
    options: TableOptions | None = None,
) -> ProblemSource:
    """Collective. A dense A passes through in tiles, so it need not fit in memory. y may be absent."""
    with world.together():
        suffix_among(path, HDF5_SUFFIXES)
    source = open_problem(a_source, y_source, target, world, needs_y=False, options=options)
    with source.selection:
        check_problem_output(path, source.paths, world)
        y, x = source.y, source.x
        if source.forced_split == "rows" and y is not None:
            y = world.concatenate(y)
        if source.forced_split == "columns" and x is not None:
            x = world.concatenate(x)
        # The copy is open to nobody to whom one of its inputs is closed.
        modes = world.share([os.stat(each).st_mode for each in source.paths if os.path.exists(each)])
        names, most = source.column_names, reduce(and_, (mode for some in modes for mode in some)) | 0o700
        if source.sparse:
            write_whole(path, _sparse_at_root(source, world), (y, x), world, {}, names, most)
        else:
            tiles = _tiles(source, _origin(source, world))
            write_tiles(path, source.shape, source.dtype, tiles, lambda: (y, x), world, {}, names, most)
    return source


def _origin(source: ProblemSource, world: World) -> tuple[int, int]:
    """The place of this rank's file in the whole A. Collective."""
    before = world.share(source.selection.A.shape)[: world.rank]
    rows, columns = (sum(shape[axis] for shape in before) for axis in (0, 1))
    return rows * (source.forced_split == "rows"), columns * (source.forced_split == "columns")


def _tiles(source: ProblemSource, origin: tuple[int, int]) -> Iterator[tuple[int, int, Array]]:
    """This rank's share, in the order of the input."""
    A = source.selection.A
    rows, columns = source.place(source.natural_split)
    entries = TILE_BYTES // source.dtype.itemsize
    width = max(1, chunk_shape(source.shape, source.dtype)[1] if A.column_major else A.shape[1])
    for span in cut(columns, width):
        for band in cut(rows, max(1, entries // width)):
            tile = A.block(band, span, source.dtype, "C")
            check_finite(tile, A.label, (band.start, span.start))
            yield origin[0] + band.start, origin[1] + span.start, tile


def _sparse_at_root(source: ProblemSource, world: World) -> Any:
    """The whole A on rank 0, as CSR or CSC. Collective."""
    from scipy import sparse

    A, matrix = source.selection.A, None
    with world.together():
        if source.forced_split is not None or world.rank == 0:
            memory.require(2 * source.nbytes, f"converting the sparse {A.label}")
            rows, columns = (slice(0, each) for each in A.shape)
            matrix = source.read_block(rows, columns, source.natural_split)
    if source.forced_split == "rows":
        return sparse.vstack(world.share(matrix), format="csr")
    if source.forced_split == "columns":
        return sparse.hstack(world.share(matrix), format="csc")
    return matrix
