"""Rewriting the user's files as one HDF5 problem file."""

import os
from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any

from mpiamp.arrays import cut
from mpiamp.io.formats.stored import PIECE_BYTES, check_finite
from mpiamp.io.kinds import HDF5_SUFFIXES
from mpiamp.io.output import check_output
from mpiamp.io.problems import Tile, chunk_shape, write_problem, write_whole
from mpiamp.io.sources.problem_source import ProblemSource
from mpiamp.machine import memory
from mpiamp.parallel.world import World

TILE_BYTES = 4 * PIECE_BYTES


def convert(source: ProblemSource, path: str, world: World) -> None:
    """Collective. A dense A passes through in tiles, so it need not fit in memory. y may be absent."""
    with source.selection:
        if not path.lower().endswith(HDF5_SUFFIXES):
            world.refuse(f"cannot write {path}: its name must end in one of {', '.join(HDF5_SUFFIXES)}")
        check_output(path, "problem file", source.paths, world)
        others: dict[str, Any] = {"y": source.y, "x": source.x, "column_names": source.column_names}
        divided = "y" if source.forced_split == "rows" else "x"
        if source.forced_split and others[divided] is not None:
            others[divided] = world.concatenate(others[divided])
        # The copy is open to nobody to whom one of its inputs is closed.
        modes = world.share([os.stat(each).st_mode for each in source.paths if os.path.exists(each)])
        most = reduce(and_, (mode for some in modes for mode in some)) | 0o700
        if source.sparse:
            write_whole(path, _sparse_at_root(source, world), others, world, {}, most)
        else:
            tiles = _tiles(source, world.share(source.selection.A.shape)[: world.rank])
            write_problem(path, source.shape, source.dtype, tiles, lambda: others, world, {}, most)


def _tiles(source: ProblemSource, earlier_shapes: list[tuple[int, ...]]) -> Iterator[Tile]:
    """This rank's share, in the order of the input. A shard lies beyond those of the earlier ranks."""
    A = source.selection.A
    top = sum(height for height, _ in earlier_shapes) if source.forced_split == "rows" else 0
    left = sum(width for _, width in earlier_shapes) if source.forced_split == "columns" else 0
    rows, columns = source.place(source.natural_split)
    width = max(1, chunk_shape(source.shape, source.dtype)[1] if A.column_major else A.shape[1])
    for span in cut(columns, width):
        for band in cut(rows, max(1, TILE_BYTES // source.dtype.itemsize // width)):
            tile = A.block(band, span, source.dtype, "C")
            check_finite(tile, A.label, (band.start, span.start))
            yield top + band.start, left + span.start, tile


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
